import threading

import pytest

from tests.delivery.office import Office, delivery_stack
from tests.support.catalog import new_account
from tests.support.receivers import Answer, Authority, HttpReceiver, MailReceiver


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority"))


@pytest.fixture(scope="session")
def receiver():
    with HttpReceiver() as receiver:
        yield receiver


@pytest.fixture(scope="session")
def mail(tmp_path_factory, authority):
    with MailReceiver(tmp_path_factory.mktemp("mail"), authority=authority) as mail:
        yield mail


@pytest.fixture(scope="module")
async def stack(tmp_path_factory, mail):
    async with delivery_stack(tmp_path_factory.mktemp("delivery"), **mail.settings) as stack:
        yield stack


@pytest.fixture
async def office(stack):
    return Office(await new_account(stack))


@pytest.fixture
def held():
    """An answer that comes at `held.after.set()`, or when the test ends."""
    answer = Answer(after=threading.Event())
    yield answer
    answer.after.set()
