import pytest

from tests.refresher.conftest import lite, pg  # noqa: F401
from tests.support.stack import running_stack


@pytest.fixture(scope="module")
async def stack(tmp_path_factory):
    settings = {"chunk_rows": 4, "refresh_cooldown_seconds": 0, "worker_slots": 3}
    limits = {"browse_max_values": 5, "max_nested_views": 4}
    services = ("catalog", "refresher", "renderer")
    folder = tmp_path_factory.mktemp("browsing")
    async with running_stack(folder, services, **settings, **limits) as running:
        yield running
