"""Saving recipients, and keeping their secrets. Nothing is sent to the example URLs."""

import pytest

from pressrun.api.delivery.v1 import recipient_pb2 as pb
from pressrun.runtime import errors
from tests.delivery.office import ASKED_ON_DELETING, Office, delivery_stack, own_office, reasons
from tests.support.catalog import new_account
from tests.support.stack import eventually

SECRET = "a-secret-that-is-long-enough"
WEBHOOK = {"url": "https://ann:pw@hooks.example.com:8443/path?token=t", "secret": SECRET}


@pytest.fixture(scope="module")
async def stack(tmp_path_factory, mail):
    folder = tmp_path_factory.mktemp("delivery")
    async with delivery_stack(folder, ASKED_ON_DELETING, **mail.settings) as stack:
        yield stack


async def get(office, name):
    return await office.recipients.GetRecipient(pb.GetRecipientRequest(name=name))


async def update(office, recipient, **options):
    request = pb.UpdateRecipientRequest(recipient=recipient, **options)
    return await office.recipients.UpdateRecipient(request)


async def test_create_list_and_delete_are_audited(office):
    create = pb.CreateRecipientRequest(recipient={"name": "b", "webhook": WEBHOOK})
    made = await office.recipients.CreateRecipient(create)
    assert made.webhook == pb.Webhook(url="https://***@hooks.example.com:8443/***", secret="***")
    assert await get(office, "b") == made
    with pytest.raises(errors.AlreadyExists):
        await office.recipients.CreateRecipient(create)
    await office.save("a", email={"to": "a@example.com"})

    first = await office.recipients.ListRecipients(pb.ListRecipientsRequest(page_size=1))
    rest = pb.ListRecipientsRequest(page_token=first.next_page_token)
    assert [each.name for each in first.recipients] == ["a"]
    assert list((await office.recipients.ListRecipients(rest)).recipients) == [made]

    await office.recipients.DeleteRecipient(pb.DeleteRecipientRequest(name="b"))
    with pytest.raises(errors.NotFound):
        await update(office, made)
    assert (await get(office, "a")).email.to == "a@example.com"

    async def audited():
        actions = {entry.action for entry in await office.account.audit() if entry.resource == "b"}
        return actions == {"recipient.create", "recipient.delete"}

    await eventually(audited)


async def test_saving_it_again_or_as_it_was_shown_changes_nothing(office, receiver):
    hook = receiver.hook()
    shown = await get(office, await office.webhook(hook, "finance"))
    await office.webhook(hook, "finance")
    assert await update(office, shown) == shown

    principal = pb.Recipient(name="finance", principal=office.account.admin.name)
    changed = await update(office, principal, update_mask={"paths": ["principal"]})
    assert (changed.create_time, changed.warnings) == (shown.create_time, [])
    assert changed.update_time != shown.update_time
    await office.deliver("finance")
    assert hook.requests[0].verified()


async def test_a_change_that_replies_do_not_show_is_saved(office, receiver):
    old, new = receiver.hook(), receiver.hook()
    await office.webhook(old, "finance")
    await office.webhook(new, "finance")
    await office.deliver("finance")
    assert (old.requests, len(new.requests)) == ([], 1)
    assert new.requests[0].verified()


async def test_a_hidden_part_never_moves_to_another_host_or_channel(office):
    shown = (await office.save("finance", webhook=WEBHOOK)).webhook.url
    for channel in (
        {"webhook": {"url": shown.replace("hooks", "other"), "secret": "***"}},
        {"slack": {"url": shown}},
    ):
        with pytest.raises(errors.InvalidArgument, match="Give it in full"):
            await office.save("finance", **channel)


async def test_validate_only_gives_advice_and_saves_nothing(office):
    recipient = pb.Recipient(name="new", principal="nobody", webhook=WEBHOOK | {"secret": "short"})
    reply = await update(office, recipient, allow_missing=True, validate_only=True)
    short, absent = reply.warnings
    assert "fewer than 24 bytes" in short
    assert "nobody" in absent
    with pytest.raises(errors.NotFound):
        await get(office, "new")


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({}, "CHANNEL_REQUIRED"),
        ({"name": "a b", "webhook": WEBHOOK}, "BAD_NAME"),
        ({"email": {}}, "BAD_EMAIL_ADDRESS"),
        ({"slack": {"url": "https://example.com/" + "hunter2" * 300}}, "ADDRESS_TOO_LONG"),
        *[
            ({"webhook": WEBHOOK | {"secret": secret}}, "BAD_SECRET")
            for secret in ("", "***", "whsec_", "whsec_hunter2!", "whsec_é")
        ],
        *[
            ({"slack": {"url": url}}, "BAD_URL")
            for url in (
                "",
                "example.com/hunter2",
                "ftp://example.com/hunter2",
                "https:///hunter2",
                "https://example.com:99999/hunter2",
                "https://ann:hunter2/x@example.com/",
                "https://example..com/hunter2",
                "https://xn--/hunter2",
                "https://example.com/hunter2\r\nX: y",
                "https://example.com/hunter2 # a note",
            )
        ],
    ],
)
async def test_bad_input_is_refused_without_repeating_a_secret(office, fields, reason):
    with pytest.raises(errors.PressrunError) as refusal:
        await office.save(**fields)
    assert refusal.value.reason == reason
    assert "hunter2" not in refusal.value.message


async def test_another_accounts_recipients_and_deliveries_look_absent(office, receiver):
    hook = receiver.hook(404)
    delivery = await office.deliver(await office.webhook(hook, "finance"))
    other = Office(await new_account(office.stack))
    assert await other.listed(run_id=delivery.run_ids[0]) == []
    for call in (
        get(other, "finance"),
        other.recipients.DeleteRecipient(pb.DeleteRecipientRequest(name="finance")),
        other.get(delivery.id),
        other.resend(delivery.id),
    ):
        with pytest.raises(errors.NotFound):
            await call
    assert reasons(await other.deliver("finance")) == ["RECIPIENT_NOT_FOUND"]
    assert len(hook.requests) == 1


async def test_secrets_are_encrypted_and_applying_again_repairs_a_changed_key(tmp_path, receiver):
    hook = receiver.hook()
    async with own_office(tmp_path) as office:
        await office.webhook(hook, "finance")
    stored = b"".join(path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert f"{receiver.url}/***".encode() in stored
    assert hook.secret.encode() not in stored
    assert hook.url.encode() not in stored

    async with own_office(tmp_path, secret_key="another key") as office:
        assert reasons(await office.deliver("finance")) == ["WRONG_SECRET_KEY"]
        await office.webhook(hook, "finance")
        assert reasons(await office.deliver("finance")) == [""]
