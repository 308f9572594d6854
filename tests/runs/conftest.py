import pytest

from tests.runs.support import Shop
from tests.support.stack import running_stack

SERVICES = ("catalog", "refresher", "renderer")
SETTINGS = {
    "public_url": "https://reports.example.com",
    "max_database_output_bytes": 3 * 2**20,
    "max_file_output_bytes": 5 * 2**20,
}


@pytest.fixture(scope="package")
async def stack(tmp_path_factory):
    """Shared, so its clock stays as it is."""
    async with running_stack(tmp_path_factory.mktemp("runs"), SERVICES, **SETTINGS) as running:
        yield running


@pytest.fixture
async def shop(stack):
    return await Shop.open(stack)


@pytest.fixture
async def idle_stack(tmp_path, state_settings):
    """Without workers, so that a run stays at a stage until the test starts one."""
    settings = {**SETTINGS, **state_settings}
    async with running_stack(tmp_path, SERVICES, workers=[], **settings) as running:
        yield running


@pytest.fixture
async def own_stack(tmp_path):
    """For tests that move the clock. Leases outlast any such move."""
    async with running_stack(tmp_path, SERVICES, lease_seconds=1e9, **SETTINGS) as running:
        yield running
