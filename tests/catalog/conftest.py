import pytest

from tests.support.catalog import new_account
from tests.support.stack import running_stack


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def state(request):
    if request.param == "sqlite":
        return {}
    return {"database_url": request.getfixturevalue("postgres").new_database()}


@pytest.fixture(scope="module")
async def stack(state, tmp_path_factory):
    async with running_stack(
        tmp_path_factory.mktemp("catalog"),
        services=["catalog"],
        public_url="https://reports.example.com/",
        password_cost=10,
        sign_in_delay_seconds=100,
        max_package_bytes=2_000_000,
        **state,
    ) as running:
        yield running


@pytest.fixture
async def account(stack):
    return await new_account(stack)
