"""An attempt's start and end. A delivery is claimed for as long as one is under way."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

from sqlalchemy import ColumnElement, Connection, Row, and_, delete, insert, select, update

from pressrun.api.common.v1.common_pb2 import Failure
from pressrun.api.delivery.v1.delivery_pb2 import Delivery
from pressrun.runtime.state.claims import UNCLAIMED, claim_if, held_by, lapsed
from pressrun.runtime.state.database import after_commit
from pressrun_delivery.deliveries import conditions
from pressrun_delivery.metrics import DELIVERIES, RETRIES
from pressrun_delivery.tables import attempts, deliveries


@dataclass(frozen=True)
class Attempt:
    delivery: Row[Any]
    """As it was once claimed."""

    @property
    def id(self) -> str:
        return str(self.delivery.id)

    @property
    def token(self) -> str:
        return str(self.delivery.claim_token)

    @property
    def tried(self) -> int:
        """Attempts since the last resend, with this one."""
        return int(self.delivery.attempt_count - self.delivery.earlier_attempt_count)


def is_due(now: datetime) -> ColumnElement[bool]:
    return deliveries.c.next_attempt_time <= now


def start_if_due(
    tx: Connection, delivery_id: str, now: datetime, lease_seconds: float
) -> Attempt | None:
    counted = {"attempt_count": deliveries.c.attempt_count + 1, "next_attempt_time": None}
    if not claim_if(tx, deliveries, delivery_id, is_due(now), now, lease_seconds, **counted):
        return None
    row = tx.execute(select(deliveries).where(deliveries.c.id == delivery_id)).one()
    tx.execute(
        insert(attempts), {"delivery_id": row.id, "number": row.attempt_count, "start_time": now}
    )
    return Attempt(row)


def abandoned(tx: Connection, now: datetime, limit: int) -> list[Attempt]:
    query = select(deliveries).where(lapsed(deliveries, now)).limit(limit)
    return [Attempt(row) for row in tx.execute(query.with_for_update(skip_locked=True))]


def end_if_held(
    tx: Connection,
    attempt: Attempt,
    now: datetime,
    failure: Failure | None,
    retry_time: datetime | None,
) -> bool:
    """Without a `retry_time`, the delivery ends too."""
    if retry_time:
        outcome: dict[str, object] = {"next_attempt_time": retry_time}
    else:
        state = Delivery.STATE_FAILED if failure else Delivery.STATE_ACCEPTED
        outcome = {"state": state, "end_time": now}
    if not _release_if_held(tx, attempt, failure=failure, **outcome):
        return False
    tx.execute(update(attempts).where(_row_of(attempt)).values(end_time=now, failure=failure))
    counter = RETRIES if retry_time else DELIVERIES["failed" if failure else "accepted"]
    after_commit(tx, counter.inc)
    if failure and not retry_time:
        row = attempt.delivery
        conditions.drop_baseline(tx, row.notice, row.recipient, row.id)
    return True


def withdraw_if_held(
    tx: Connection, attempt: Attempt, failure: Failure, retry_time: datetime
) -> None:
    """For an attempt that Pressrun itself was in no state to make. It does not count."""
    count = attempt.delivery.attempt_count - 1
    if _release_if_held(
        tx, attempt, failure=failure, attempt_count=count, next_attempt_time=retry_time
    ):
        tx.execute(delete(attempts).where(_row_of(attempt)))


def _release_if_held(tx: Connection, attempt: Attempt, **values: object) -> bool:
    held = update(deliveries).where(held_by(deliveries, attempt.id, attempt.token))
    return tx.execute(held.values(**UNCLAIMED, **values)).rowcount == 1


def _row_of(attempt: Attempt) -> ColumnElement[bool]:
    number = attempt.delivery.attempt_count
    return and_(attempts.c.delivery_id == attempt.id, attempts.c.number == number)
