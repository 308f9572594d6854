import pytest

from tests.refresher.support import Shop, postgres_source, sqlite_source
from tests.sources.databases import Database
from tests.support.stack import running_stack


@pytest.fixture(scope="module")
def settings():
    """A module can give its own."""
    return {}


@pytest.fixture(scope="module")
async def stack(settings, tmp_path_factory):
    usual = {"chunk_rows": 4, "refresh_cooldown_seconds": 0, "worker_slots": 3}
    services = ("catalog", "refresher", "renderer")
    async with running_stack(
        tmp_path_factory.mktemp("refresher"), services, **usual | settings
    ) as running:
        yield running


@pytest.fixture
async def pg(stack, postgres_url):
    with postgres_source(postgres_url) as db:
        yield await Shop.open(stack, db)


@pytest.fixture
async def lite(stack):
    with sqlite_source(stack.files) as db:
        yield await Shop.open(stack, db)


@pytest.fixture
async def maria(stack, mariadb, mariadb_url):
    with mariadb.connect(mariadb_url.rpartition("/")[2]) as connection:
        yield await Shop.open(stack, Database("mariadb", mariadb_url, connection))


@pytest.fixture(params=["pg", "maria", "lite"])
def shop(request):
    return request.getfixturevalue(request.param)
