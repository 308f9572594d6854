import pytest
from sqlalchemy import make_url

from pressrun.api.catalog.v1.internal_pb2 import ResolveLoginRequest
from tests.support.catalog import first_account, internal, new_account, refused
from tests.support.stack import running_stack


@pytest.fixture(scope="module")
def top(tmp_path_factory):
    """The first account's root is `files`, and holds both the home and another account's root."""
    top = tmp_path_factory.mktemp("roots").resolve()
    for folder in ("outside", "files-too", "files/drop", "files/own/home", "files/tenants/acme"):
        (top / folder).mkdir(parents=True)
    for link, target in {
        "out": "../outside",
        "to-home": "own/home",
        "to-acme": "tenants/acme",
        "loop": "loop",
        "tenants/acme/up": "../../drop",
    }.items():
        (top / "files" / link).symlink_to(target)
    return top


@pytest.fixture(scope="module")
async def stack(top):
    async with running_stack(
        top,
        services=["catalog"],
        home=top / "files/own/home",
        account_file_roots={"acme": str(top / "files/tenants/acme")},
    ) as running:
        yield running


@pytest.fixture(scope="module")
async def accounts(stack):
    others = {name: await new_account(stack, name) for name in ("acme", "rootless")}
    return {"first": await first_account(stack), **others}


async def resolved(account):
    request = ResolveLoginRequest(caller=account.admin.caller, connection="files")
    return (await internal(account.stack).ResolveLogin(request)).url


@pytest.mark.parametrize(
    ("who", "written", "expected"),
    [
        ("first", "sqlite:///shop.sqlite", "sqlite:///{top}/files/shop.sqlite"),
        ("first", "sqlite:///{top}/files/drop/../a.db", "sqlite:///{top}/files/a.db"),
        ("first", "file:///drop", "file://{top}/files/drop"),
        ("first", "file://{top}/files/drop", "file://{top}/files/drop"),
        ("acme", "sqlite:///shop.sqlite", "sqlite:///{top}/files/tenants/acme/shop.sqlite"),
    ],
)
async def test_a_path_below_a_root_becomes_absolute(top, accounts, who, written, expected):
    await accounts[who].connection("files", written.format(top=top))
    assert await resolved(accounts[who]) == expected.format(top=top)


@pytest.mark.parametrize(
    ("who", "written", "reason"),
    [
        ("first", "sqlite:///../outside/a.db", "PATH_OUTSIDE_ROOTS"),
        ("first", "sqlite:///%2E%2E/outside/a.db", "PATH_OUTSIDE_ROOTS"),
        ("first", "sqlite:///{top}/files-too/a.db", "PATH_OUTSIDE_ROOTS"),
        ("first", "sqlite:///out/a.db", "PATH_OUTSIDE_ROOTS"),
        ("first", "file:///out", "PATH_OUTSIDE_ROOTS"),
        ("first", "file://{top}", "PATH_OUTSIDE_ROOTS"),
        ("first", "sqlite:///loop/../out/a.db", "BAD_PATH"),
        ("first", "sqlite:///a%00.db", "BAD_PATH"),
        ("first", "sqlite:///own/home/catalog.sqlite", "PATH_IN_HOME"),
        ("first", "file:///to-home", "PATH_IN_HOME"),
        ("first", "file:///own", "FOLDER_TOO_WIDE"),
        ("first", "file:///tenants", "FOLDER_TOO_WIDE"),
        ("first", "file:///to-acme", "PATH_OUTSIDE_ROOTS"),
        ("first", "sqlite:///tenants/acme/a.db", "PATH_OUTSIDE_ROOTS"),
        ("acme", "file://{top}/files/drop", "PATH_OUTSIDE_ROOTS"),
        ("acme", "file:///up", "PATH_OUTSIDE_ROOTS"),
        ("rootless", "file://{top}/files/drop", "NO_FILE_ROOTS"),
    ],
)
async def test_a_path_that_is_not_the_accounts_is_refused(top, accounts, who, written, reason):
    with refused(reason):
        await accounts[who].connection("files", written.format(top=top))


async def test_a_link_is_followed_anew_at_every_use(top, accounts):
    account, link = accounts["first"], top / "files/newest.db"
    link.symlink_to("drop/what? 100%25.db")
    saved = await account.connection("files", "sqlite:///newest.db")
    assert "There is no file" in saved.warnings[0]
    assert make_url(await resolved(account)).database == f"{top}/files/drop/what? 100%25.db"
    link.unlink()
    link.symlink_to("../outside/a.db")
    with refused("PATH_OUTSIDE_ROOTS", "Connection files"):
        await resolved(account)
