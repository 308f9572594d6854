"""A service's unfinished tasks. A task's row is the truth, and its bus message only says "look"."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from google.protobuf.message import Message
from sqlalchemy import ColumnElement, Connection, Row, bindparam, delete, insert, select, update

from pressrun.api.events.v1.envelope_pb2 import TaskReady
from pressrun.api.tasks.v1.tasks_pb2 import Claim
from pressrun.runtime.errors import Aborted
from pressrun.runtime.events.outbox import Outbox
from pressrun.runtime.ids import new_id
from pressrun.runtime.messages import pack, unpack
from pressrun.runtime.state import claims
from pressrun.runtime.state.tables import tasks
from pressrun.runtime.tasks.queues import Lane, task_queue

# These run for every task, and building a statement costs more than running it.
_INSERT = insert(tasks)
_BY_ID = select(tasks).where(tasks.c.id == bindparam("task"))
_REMOVE = (
    delete(tasks)
    .where(tasks.c.id == bindparam("task"), tasks.c.claim_token == bindparam("token"))
    .returning(tasks)
)


@dataclass(frozen=True)
class Task:
    id: str
    owner: str
    """The id of what it is part of: a run, or a refresh."""
    payload: Message
    attempt: int
    """0 until it is first claimed."""
    lost_worker: bool
    token: str | None
    worker: str | None
    row_count: int
    trace: str | None = None

    @property
    def claim(self) -> Claim:
        return Claim(task_id=self.id, token=self.token or "")


class Tasks:
    """Methods that take a claim raise `Aborted` if it has been lost."""

    def __init__(self, service: str, outbox: Outbox, lease_seconds: float) -> None:
        self.service = service
        self._outbox = outbox
        self._lease_seconds = lease_seconds

    def add(self, tx: Connection, owner: str, payload: Message, lane: Lane = Lane.USUAL) -> str:
        """Queue a task. Its payload is stored in the clear, so it must hold no secret."""
        task_id = new_id()
        row = {"id": task_id, "owner": owner, "payload": pack(payload)}
        tx.execute(_INSERT, {**row, "attempt": 0, "lost_worker": False, "row_count": 0})
        self._issue(tx, task_id, lane)
        return task_id

    def cancel(self, tx: Connection, owner: str) -> None:
        """Drop an owner's tasks. Their workers stop at their next renewal."""
        dropped = tx.scalars(delete(tasks).where(tasks.c.owner == owner).returning(tasks.c.id))
        self._outbox.forget(tx, dropped.all())

    def of(self, tx: Connection, owner: str) -> list[Task]:
        return _find(tx, tasks.c.owner == owner)

    def claimed(self, tx: Connection) -> list[Task]:
        return _find(tx, tasks.c.claim_token.is_not(None))

    def lapsed(self, tx: Connection, now: datetime) -> list[Task]:
        return _find(tx, claims.lapsed(tasks, now))

    def hold(self, tx: Connection, claim: Claim, *guards: ColumnElement[bool]) -> Task:
        """The claim's task, which cannot change hands until `tx` ends."""
        row = tx.execute(select(tasks).where(_held(claim), *guards).with_for_update()).first()
        return _task_or_lost(row)

    def claim_if_free(self, tx: Connection, task_id: str, worker: str, now: datetime) -> Task:
        free = tasks.c.claim_token.is_(None)
        started = {"attempt": tasks.c.attempt + 1, "worker": worker, "row_count": 0}
        if not claims.claim_if(tx, tasks, task_id, free, now, self._lease_seconds, **started):
            raise _claim_lost()
        self._outbox.forget(tx, [task_id])
        return _task_or_lost(tx.execute(_BY_ID, {"task": task_id}).first())

    def renew(self, tx: Connection, claim: Claim, row_count: int, now: datetime) -> None:
        if not claims.renew_if_held(
            tx, tasks, claim.task_id, claim.token, now, self._lease_seconds, row_count=row_count
        ):
            raise _claim_lost()

    def remove(self, tx: Connection, claim: Claim) -> Task:
        held = {"task": claim.task_id, "token": claim.token}
        return _task_or_lost(tx.execute(_REMOVE, held).first())

    def requeue(self, tx: Connection, claim: Claim, delay_seconds: float, **values: object) -> None:
        freed = update(tasks).where(_held(claim)).values(**claims.UNCLAIMED, row_count=0, **values)
        if tx.execute(freed).rowcount != 1:
            raise _claim_lost()
        # Whatever its lane was, the rest of its work is now waiting for it.
        self._issue(tx, claim.task_id, Lane.USUAL, delay_seconds)

    def _issue(self, tx: Connection, task_id: str, lane: Lane, delay_seconds: float = 0) -> None:
        queue = task_queue(self.service, lane)
        self._outbox.send(tx, queue, task_id, TaskReady(task_id=task_id), delay_seconds)


def _held(claim: Claim) -> ColumnElement[bool]:
    return claims.held_by(tasks, claim.task_id, claim.token)


def _find(tx: Connection, condition: ColumnElement[bool]) -> list[Task]:
    return [_task_or_lost(row) for row in tx.execute(select(tasks).where(condition))]


def _task_or_lost(row: Row[Any] | None) -> Task:
    if row is None:
        raise _claim_lost()
    return Task(
        id=row.id,
        owner=row.owner,
        payload=unpack(row.payload),
        attempt=row.attempt,
        lost_worker=row.lost_worker,
        token=row.claim_token,
        worker=row.worker,
        row_count=row.row_count,
        trace=row.trace,
    )


def _claim_lost() -> Aborted:
    return Aborted("CLAIM_LOST", "The task is done, cancelled, or in another worker's hands.")
