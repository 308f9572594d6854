import sqlite3
from contextlib import AsyncExitStack, closing

import pytest

from pressrun.runtime.listening import listening_socket
from pressrun_console.server import local_url, serving_console
from tests.console.support import HOSTILE, Visitor
from tests.support.catalog import first_account
from tests.support.stack import running_stack


@pytest.fixture(scope="session")
async def console_stack(tmp_path_factory):
    with listening_socket("127.0.0.1:0") as listener:
        settings = {
            "public_url": local_url(listener),
            "webhook_allow": "127.0.0.0/8",
            "password_cost": 10,
        }
        async with (
            running_stack(tmp_path_factory.mktemp("console"), **settings) as stack,
            serving_console(listener, {**stack.settings, "console_page_size": 5}, stack.clock),
        ):
            yield stack


@pytest.fixture(scope="session")
def console(console_stack):
    return console_stack.settings["public_url"]


@pytest.fixture(scope="session")
async def shop(console_stack):
    """The first account, whose connection `shop` has twelve orders."""
    towns = ["Leeds", "York", "Hull"] * 3 + [HOSTILE, "", None]
    with closing(sqlite3.connect(console_stack.files / "shop.sqlite")) as database, database:
        database.execute("create table orders (id integer primary key, town text)")
        database.executemany("insert into orders values (?, ?)", enumerate(towns, 1))
    account = await first_account(console_stack)
    await account.connection("shop", "sqlite:///shop.sqlite")
    return account


@pytest.fixture
async def visit(console):
    """Makes visitors, signed in if they are given a token."""
    async with AsyncExitStack() as exits:

        async def new(token=None, at=console, **more):
            visitor = await exits.enter_async_context(Visitor(at, **more))
            if token:
                assert (await visitor.sign_in(token)).path == "/"
            return visitor

        yield new


@pytest.fixture
async def admin(visit, shop):
    return await visit(shop.token)
