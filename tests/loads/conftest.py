from contextlib import ExitStack

import pytest

from tests.loads.support import Warehouse
from tests.refresher.support import postgres_source, sqlite_source
from tests.support.stack import running_stack


@pytest.fixture(scope="module")
async def stack(tmp_path_factory):
    settings = {"chunk_rows": 4, "source_batch_rows": 4, "worker_slots": 4}
    services = ("catalog", "refresher", "scheduler", "renderer")
    folder = tmp_path_factory.mktemp("loads")
    async with running_stack(folder, services, workers=["refresher"], **settings) as running:
        yield running


@pytest.fixture
def between(stack, postgres):
    """`await between("postgres", "sqlite")`: a new source, and a new target."""
    with ExitStack() as exits:

        def database(kind):
            if kind == "sqlite":
                return exits.enter_context(sqlite_source(stack.files))
            return exits.enter_context(postgres_source(postgres.new_database()))

        yield lambda source, target, **more: Warehouse.between(
            stack, database(source), database(target), **more
        )


@pytest.fixture
async def pg(between):
    return await between("postgres", "postgres")


@pytest.fixture
async def lite(between):
    return await between("sqlite", "sqlite")


@pytest.fixture(params=["pg", "lite"])
def house(request):
    return request.getfixturevalue(request.param)
