"""A connection's `max_sessions`, shared out among pipelines on every replica.

A grant is admitted with room for its holder and one task, which it never gives up: so holders
cannot starve chunks. It takes more for as long as there is room, and nobody waits.
"""

from collections.abc import Sequence
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, bindparam, delete, insert, select, update

from pressrun.api.catalog.v1.internal_pb2 import ResolvedLogin
from pressrun.runtime.ids import new_id
from pressrun.runtime.state.database import Database, take_turn
from pressrun_refresher.tables import grants

_ON_CONNECTION = (
    select(grants).where(grants.c.connection_id == bindparam("connection")).order_by(grants.c.id)
)


def signal_of(connection_id: str) -> str:
    """Fired when sessions may have come free."""
    return f"sessions:{connection_id}"


def ask(tx: Connection, pipeline_id: str, login: ResolvedLogin, holders: int) -> str:
    row = {
        "id": new_id(),
        "pipeline_id": pipeline_id,
        "connection_id": login.connection_id,
        "max_sessions": login.max_sessions,
        "holders": holders,
        "tasks": 0,
    }
    tx.execute(insert(grants), row)
    return str(row["id"])


def admit_if_next(tx: Connection, grant_id: str, connection_id: str) -> bool:
    take_turn(tx, connection_id)
    rows = _on(tx, connection_id)
    first = next((row for row in rows if not row.tasks), None)
    if not first or first.id != grant_id or _in_use(rows) + _least(first) > first.max_sessions:
        return False
    tx.execute(update(grants).where(grants.c.id == grant_id).values(tasks=1))
    return True


def resize(
    tx: Connection, database: Database, grant_id: str, connection_id: str, busy: int, wanted: int
) -> int:
    """How many tasks the grant allows now: `wanted` if it can, and never fewer than are `busy`."""
    had, share = _share(_on(tx, connection_id), grant_id, busy, wanted)
    if share > had:
        take_turn(tx, connection_id)
        had, share = _share(_on(tx, connection_id), grant_id, busy, wanted)
    if share != had:
        tx.execute(update(grants).where(grants.c.id == grant_id).values(tasks=share))
        database.signal(tx, signal_of(connection_id))
    return share


def release(tx: Connection, database: Database, which: ColumnElement[bool]) -> None:
    for connection_id in tx.scalars(delete(grants).where(which).returning(grants.c.connection_id)):
        database.signal(tx, signal_of(connection_id))


def _share(rows: Sequence[Row[Any]], grant_id: str, busy: int, wanted: int) -> tuple[int, int]:
    own = next((row for row in rows if row.id == grant_id), None)
    if own is None:  # Its attempt has just ended.
        return 0, 0
    awaited = sum(_least(row) for row in rows if not row.tasks)
    room = own.max_sessions - (_in_use(rows) - own.tasks) - awaited
    return own.tasks, max(1, busy, min(wanted, room))


def _on(tx: Connection, connection_id: str) -> Sequence[Row[Any]]:
    return tx.execute(_ON_CONNECTION, {"connection": connection_id}).all()


def _in_use(rows: Sequence[Row[Any]]) -> int:
    return sum(row.holders + row.tasks for row in rows if row.tasks)


def _least(row: Row[Any]) -> int:
    return int(row.holders) + 1
