"""What delivery says of notifications that did not arrive, and who hears of it."""

from collections import Counter
from collections.abc import Sequence

from sqlalchemy import Connection, func, select, update

from pressrun.api.events.v1.events_pb2 import DeliveryEnded, NotificationDue
from pressrun.runtime.state.database import Database, insert_if_absent
from pressrun_scheduler.occurrences import store
from pressrun_scheduler.occurrences.notices import Notices
from pressrun_scheduler.tables import deliveries


class Deliveries:
    def __init__(self, database: Database, notices: Notices) -> None:
        self._database = database
        self._notices = notices

    async def on_delivery_ended(self, event: DeliveryEnded) -> None:
        await self._database.write(self._record, event)

    def _record(self, tx: Connection, event: DeliveryEnded) -> None:
        occurrence = store.lock(tx, event.occurrence_id)
        if occurrence is None or not _save_if_newer(tx, event):
            return
        # A message to `on_failure` that fails is only counted, or it could set off another.
        if event.HasField("failure") and event.kind == NotificationDue.KIND_RUN_SUCCEEDED:
            self._notices.failed_delivery(tx, occurrence, event)


def failed_counts(tx: Connection, occurrence_ids: Sequence[str]) -> Counter[str]:
    owner = deliveries.c.occurrence_id
    failed = select(owner, func.count()).where(owner.in_(occurrence_ids), deliveries.c.failed)
    return Counter(dict(tx.execute(failed.group_by(owner)).all()))


def _save_if_newer(tx: Connection, event: DeliveryEnded) -> bool:
    outcome = {"attempt_count": event.attempt_count, "failed": event.HasField("failure")}
    row = {"id": event.delivery_id, "occurrence_id": event.occurrence_id, **outcome}
    if insert_if_absent(tx, deliveries, row):
        return True
    older = deliveries.c.id == event.delivery_id, deliveries.c.attempt_count < event.attempt_count
    return tx.execute(update(deliveries).where(*older).values(outcome)).rowcount == 1
