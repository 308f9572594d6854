"""What follows from the end of a load's run."""

from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Row

from pressrun.runtime.errors import Cancelled, PressrunError
from pressrun.runtime.state.database import after_commit
from pressrun.runtime.telemetry.metrics import outcomes
from pressrun_refresher.collection import Collection
from pressrun_refresher.loads import rules, store
from pressrun_refresher.refreshes.outcomes import Outcomes

_LOADS = outcomes(
    "pressrun_loads", "Runs of loads that have ended.", "succeeded", "failed", "cancelled"
)


class LoadOutcomes:
    def __init__(self, shared: Outcomes, collection: Collection) -> None:
        self._shared = shared
        self._collection = collection

    def ended(
        self, tx: Connection, run: Row[Any], error: PressrunError | None, now: datetime
    ) -> None:
        load = store.get(tx, run.subject_id)
        store.change(tx, load.id, next_run_time=rules.next_due(load.definition, now, now))
        self._collection.name_only(tx, run.id, [], now)
        self._shared.answer_schedules(tx, run, error and error.within(f"Load {load.name}"), now)
        self._shared.trim_history(tx, run, run.id)
        unhappy = "cancelled" if isinstance(error, Cancelled) else "failed"
        after_commit(tx, _LOADS[unhappy if error else "succeeded"].inc)
