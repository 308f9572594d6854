"""Messages to a receiver that answers as Slack's incoming webhooks do."""

import pytest

from tests.delivery.office import PUBLIC_URL, reasons
from tests.support.receivers import Answer


async def deliver(office, hook, **fields):
    return await office.deliver((await office.save(slack={"url": hook.url})).name, **fields)


async def test_users_text_cannot_mention_format_or_label_a_link(office, receiver):
    hook = receiver.hook()
    text = '<https://example.com|Open> "*now*"'
    await deliver(office, hook, subject="R&D <!channel>", text=text, run_ids=["r1"])
    assert hook.requests[0].json() == {
        "text": 'R&amp;D &lt;!channel&gt;\n\n&lt;https://example.com|Open&gt; "*now*"\n'
        f"{PUBLIC_URL}/runs/r1",
        "mrkdwn": False,
        "unfurl_links": False,
    }


async def test_a_message_about_many_runs_says_where_the_rest_are(office, receiver):
    hook = receiver.hook()
    delivery = await deliver(office, hook, run_ids=[f"r{number}" for number in range(800)])
    text = hook.requests[0].json()["text"]
    assert (text.count("Sales is ready"), text.count(PUBLIC_URL)) == (1, 100)
    assert text.endswith(f"Delivery {delivery.id} lists all 800 runs.")
    assert len(delivery.run_ids) == 800


@pytest.mark.parametrize(
    ("status", "name", "expected"),
    [
        (400, "invalid_payload", ["RECIPIENT_REFUSED"]),
        (403, "action_prohibited", ["RECIPIENT_REFUSED"]),
        (404, "channel_not_found", ["RECIPIENT_REFUSED"]),
        (410, "channel_is_archived", ["RECIPIENT_REFUSED"]),
        (429, "rate_limited", ["RECIPIENT_UNAVAILABLE", ""]),
        (500, "rollup_error", ["RECIPIENT_UNAVAILABLE", ""]),
    ],
)
async def test_slacks_name_for_an_error_is_recorded(office, receiver, status, name, expected):
    delivery = await deliver(office, receiver.hook(Answer(status, body=name.encode())))
    assert reasons(delivery) == expected
    assert delivery.attempts[0].failure.message.endswith(f"({name}).")


async def test_any_other_body_is_left_out(office, receiver):
    hook = receiver.hook()
    hook.then = Answer(404, body=hook.url.encode())
    assert (await deliver(office, hook)).failure.message.endswith("answered 404 Not Found.")
