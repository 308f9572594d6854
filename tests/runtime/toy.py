"""The least service that the runtime can host."""

from contextlib import asynccontextmanager

from sqlalchemy import MetaData

from pressrun.runtime.service import ServiceDefinition
from pressrun.runtime.settings import Settings


def toy(name, folder, build):
    """`build` takes the runtime and returns the Service."""

    @asynccontextmanager
    async def opened(runtime):
        yield build(runtime)

    migrations = folder / "no-migrations"
    migrations.mkdir(exist_ok=True)
    return ServiceDefinition(name, Settings, MetaData(), migrations, opened)
