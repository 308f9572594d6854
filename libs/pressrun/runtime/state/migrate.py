"""Bringing a service's tables up to date with Alembic.

Each service's database holds two histories: the runtime's tables, and the service's own.
"""

import threading
from pathlib import Path
from typing import Any

from alembic.config import Config
from alembic.runtime.environment import EnvironmentContext
from alembic.script import ScriptDirectory
from alembic.util import CommandError
from sqlalchemy import Connection, inspect
from sqlalchemy.schema import CreateSchema

from pressrun.runtime.errors import FailedPrecondition
from pressrun.runtime.state.database import take_turn
from pressrun.runtime.state.engines import schema_of

_RUNTIME_MIGRATIONS = Path(__file__).with_name("migrations")
# Alembic's `op` is one global for the process.
_one_at_a_time = threading.Lock()


def migrate(tx: Connection, service: str, migrations: Path) -> None:
    """Safe when replicas start together: one migrates, and the others then find nothing to do."""
    take_turn(tx, f"migrate {service}")
    if tx.dialect.name == "postgresql" and not inspect(tx).has_schema(schema_of(service)):
        tx.execute(CreateSchema(schema_of(service)))
    try:
        with _one_at_a_time:
            _upgrade(tx, _RUNTIME_MIGRATIONS, "alembic_runtime_version")
            _upgrade(tx, migrations, "alembic_version")
    except CommandError as error:
        raise FailedPrecondition(
            "STATE_TOO_NEW",
            f"The {service} service's state was written by a newer Pressrun ({error}). "
            "Upgrade this installation.",
        ) from error


def _upgrade(tx: Connection, folder: Path, version_table: str) -> None:
    scripts = ScriptDirectory(folder, version_locations=[folder])

    def steps(current: str, _: object) -> Any:
        return scripts._upgrade_revs("head", current)

    with EnvironmentContext(Config(), scripts, fn=steps) as context:
        context.configure(connection=tx, version_table=version_table, render_as_batch=True)
        context.run_migrations()
