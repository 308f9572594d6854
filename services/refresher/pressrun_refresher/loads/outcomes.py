"""What follows from the end of a load's run."""

from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Row

from pressrun.api.refresher.v1.load_pb2 import LoadRun
from pressrun.runtime.errors import PressrunError
from pressrun.runtime.failures import from_failure, may_quote_data, to_failure, withhold_data
from pressrun.runtime.state.database import after_commit
from pressrun_refresher.collection import Collection
from pressrun_refresher.durations import next_due
from pressrun_refresher.loads import store
from pressrun_refresher.metrics import LOADS, outcome_of
from pressrun_refresher.refreshes.outcomes import Outcomes


class LoadOutcomes:
    def __init__(self, shared: Outcomes, collection: Collection) -> None:
        self._shared = shared
        self._collection = collection

    def ended(
        self, tx: Connection, run: Row[Any], error: PressrunError | None, now: datetime
    ) -> None:
        load = store.get(tx, run.subject_id)
        store.change(tx, load.id, next_run_time=next_due(load.definition.interval, now, now))
        self._collection.name_only(tx, run.id, [], now)
        self._shared.answer_schedules(tx, run, error and _for_schedules(error, run, load), now)
        self._shared.trim_history(tx, run, run.id)
        after_commit(tx, LOADS[outcome_of(error)].inc)


def _for_schedules(error: PressrunError, run: Row[Any], load: Row[Any]) -> PressrunError:
    """A schedule's bot may be only a runner, so it is not told what may quote the owner's data."""
    failure, place = to_failure(error), f"Load {load.name}"
    failed = [step for step in (run.load_steps or LoadRun()).steps if step.HasField("failure")]
    # The run's error repeats its first failed step's, under a code that says nothing of the cause.
    if may_quote_data(failure) and (not failed or may_quote_data(failed[0].failure)):
        withhold_data(failure, load.owner)
        failure.message += f" See: pressrun loads history {load.name}"
        place += f": Step {failed[0].name}" if failed else ""
    return from_failure(failure).within(place)
