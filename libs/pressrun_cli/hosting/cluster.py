"""One service in a process of its own, its migration, and a cluster's first administrator."""

import importlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from pressrun.runtime.clock import utc_now
from pressrun.runtime.errors import AlreadyExists
from pressrun.runtime.host import hosting, open_database
from pressrun.runtime.service import ServiceDefinition
from pressrun.runtime.settings import Settings
from pressrun.runtime.state.database import Database
from pressrun.runtime.state.migrate import is_current, migrate


def service_definition(name: str) -> ServiceDefinition[Any]:
    """Imported on demand, so that a process loads only the services that it runs."""
    definition: ServiceDefinition[Any] = importlib.import_module(f"pressrun_{name}.service").SERVICE
    return definition


@asynccontextmanager
async def one_service(name: str, listen: str | None) -> AsyncIterator[str]:
    listen = listen or Settings.load().address_of(name)
    async with hosting([service_definition(name)], listen, {}) as host:
        yield f"{name} on {host.address}"


async def migrate_service(name: str) -> bool:
    """Whether its state was behind."""
    migrations = service_definition(name).migrations
    database = Database(name, Settings.load())
    try:
        was_current = await database.read(is_current, name, migrations)
        await database.write(migrate, name, migrations)
    finally:
        await database.close()
    return not was_current


async def administrator_token(account: str | None, administrator: str, again: bool) -> str:
    from pressrun_catalog.bootstrap import bootstrap, recover

    async with open_database(service_definition("catalog"), Settings.load()) as database:
        if again:
            return await database.write(recover, utc_now(), account, administrator)
        token = await database.write(bootstrap, utc_now(), account or "default", administrator)
    if token is None:
        raise AlreadyExists(
            "ALREADY_BOOTSTRAPPED",
            "This installation has its first account. For a new token, use `pressrun tokens "
            "create`, or if every token is lost, `pressrun bootstrap --recover`.",
        )
    return token
