"""A connection's `max_sessions`, shared out among pipelines on every replica.

A grant is admitted with room for its holder and one task, which it never gives up: so holders
cannot starve chunks. It takes more for as long as there is room, and nobody waits. Some of that
goes to lingerers: workers that may each keep one session idle, for their next task.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, bindparam, delete, insert, select, update

from pressrun.api.catalog.v1.internal_pb2 import ResolvedLogin
from pressrun.runtime.ids import new_id
from pressrun.runtime.service import Runtime
from pressrun.runtime.state.database import take_turn
from pressrun_refresher.settings import RefresherSettings
from pressrun_refresher.tables import grants

ADMISSION_SECONDS = 0.2
"""How often the first in line looks for room that an expiry has made."""
# Workers and replicas hear of a cancellation at their next renewal, which is within a second.
_CLOSING = timedelta(seconds=1.5)
# Under a limit that can spare them, a holder and a task are kept free for the next to come.
_SPARE, _ROOMY = 2, 8
_ON_CONNECTION = (
    select(grants).where(grants.c.connection_id == bindparam("connection")).order_by(grants.c.id)
)


@dataclass(frozen=True)
class Share:
    tasks: int
    lingerers: Sequence[str] = ()


def signal_of(connection_id: str) -> str:
    """Fired when sessions may have come free."""
    return f"sessions:{connection_id}"


class Grants:
    def __init__(self, runtime: Runtime[RefresherSettings]) -> None:
        self._database = runtime.database
        self._clock = runtime.clock
        self._lease = timedelta(seconds=runtime.settings.lease_seconds)
        self._idle = timedelta(seconds=runtime.settings.source_idle_seconds)

    def ask(
        self, tx: Connection, pipeline_id: str | None, login: ResolvedLogin, holders: int
    ) -> str:
        """A grant that is no pipeline's lasts only while it is renewed."""
        tx.execute(delete(grants).where(grants.c.expire_time <= self._clock()))
        row: dict[str, object] = {
            "id": new_id(),
            "pipeline_id": pipeline_id,
            "connection_id": login.connection_id,
            "max_sessions": login.max_sessions,
            "holders": holders,
            "tasks": 0,
            "lingerers": [],
            "expire_time": None if pipeline_id else self._clock() + self._lease,
        }
        tx.execute(insert(grants), row)
        return str(row["id"])

    def renew(self, tx: Connection, grant_id: str) -> None:
        _change(tx, grant_id, expire_time=self._clock() + self._lease)

    def admit_if_next(self, tx: Connection, grant_id: str, connection_id: str) -> bool:
        take_turn(tx, connection_id)
        rows = self._on(tx, connection_id)
        first = next((row for row in rows if not row.tasks), None)
        if not first or first.id != grant_id or _in_use(rows) + _least(first) > first.max_sessions:
            return False
        _change(tx, grant_id, tasks=1)
        return True

    def resize(
        self,
        tx: Connection,
        grant_id: str,
        connection_id: str,
        busy: int,
        wanted: int,
        worker: str | None,
    ) -> Share:
        """What the grant allows now: `wanted` tasks if it can, and never fewer than are `busy`.

        `worker` is one that would gain from staying connected.
        """
        had, share = _share(self._on(tx, connection_id), grant_id, busy, wanted, worker)
        if share.tasks > had.tasks or share.lingerers != had.lingerers:
            take_turn(tx, connection_id)
            had, share = _share(self._on(tx, connection_id), grant_id, busy, wanted, worker)
        if share != had:
            _change(tx, grant_id, tasks=share.tasks, lingerers=share.lingerers)
            self._database.signal(tx, signal_of(connection_id))
        return share

    def release(self, tx: Connection, grant_id: str) -> None:
        """Its work is over. Only its lingerers' sessions are still open, and not for long."""
        for row in self._remove(tx, grants.c.id == grant_id):
            self._count_for(tx, row, len(row.lingerers), self._idle + _CLOSING)

    def revoke(self, tx: Connection, pipeline_id: str) -> None:
        """Its work was cut short, so any of its sessions may be open for a moment yet."""
        for row in self._remove(tx, grants.c.pipeline_id == pipeline_id):
            time = self._idle + _CLOSING if row.lingerers else _CLOSING
            self._count_for(tx, row, _in_use([row]), time)

    def _remove(self, tx: Connection, which: ColumnElement[bool]) -> Sequence[Row[Any]]:
        rows = tx.execute(delete(grants).where(which).returning(grants)).all()
        for row in rows:
            self._database.signal(tx, signal_of(row.connection_id))
        return rows

    def _count_for(self, tx: Connection, row: Row[Any], sessions: int, time: timedelta) -> None:
        """Under a new id, so that the grant's former owner cannot touch it."""
        if sessions:
            closing = {"id": new_id(), "pipeline_id": None, "expire_time": self._clock() + time}
            counts = {"holders": 0, "tasks": sessions, "lingerers": []}
            tx.execute(insert(grants), {**row._asdict(), **closing, **counts})

    def _on(self, tx: Connection, connection_id: str) -> Sequence[Row[Any]]:
        rows, now = tx.execute(_ON_CONNECTION, {"connection": connection_id}), self._clock()
        return [row for row in rows if not row.expire_time or row.expire_time > now]


def _change(tx: Connection, grant_id: str, **values: object) -> None:
    tx.execute(update(grants).where(grants.c.id == grant_id), values)


def _share(
    rows: Sequence[Row[Any]], grant_id: str, busy: int, wanted: int, worker: str | None
) -> tuple[Share, Share]:
    """As it is, and as it should be."""
    own = next((row for row in rows if row.id == grant_id), None)
    if own is None:  # Its attempt has just ended.
        return Share(0), Share(0)
    awaited = sum(_least(row) for row in rows if not row.tasks)
    spare = _SPARE if own.max_sessions >= _ROOMY else 0
    room = own.max_sessions - (_in_use(rows) - own.tasks) - max(awaited, spare)
    lingerers = own.lingerers
    # An idle session saves less than a task gains: each lingerer must leave two tasks, and one
    # to spare. With a holder, a limit of 10 is then 5 tasks and 2 lingerers.
    if worker and worker not in lingerers and room > max(busy, 2 * (len(lingerers) + 1) + 1):
        lingerers, room = [*lingerers, worker], room - 1
    return Share(own.tasks, own.lingerers), Share(max(1, busy, min(wanted, room)), lingerers)


def _in_use(rows: Sequence[Row[Any]]) -> int:
    return sum(row.holders + row.tasks + len(row.lingerers) for row in rows if row.tasks)


def _least(row: Row[Any]) -> int:
    return int(row.holders) + 1
