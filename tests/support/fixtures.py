"""Fixtures that the tests of several services use."""

import pytest


@pytest.fixture(params=["sqlite", "postgresql"])
def state_settings(request):
    """Settings for each kind of state database."""
    if request.param == "sqlite":
        return {}
    return {"database_url": request.getfixturevalue("postgres_url")}
