"""Runs that start on request, because an interval has passed, or because a schedule asks."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Row, select

from pressrun.api.common.v1.common_pb2 import Caller
from pressrun.api.refresher.v1.refresh_pb2 import Refresh
from pressrun.runtime.ids import new_id
from pressrun.runtime.loops import Loop
from pressrun.runtime.service import Runtime
from pressrun_refresher.loads import store
from pressrun_refresher.pipeline.lifecycle import UNFINISHED, Kind, Lifecycle, lock_unfinished
from pressrun_refresher.settings import RefresherSettings
from pressrun_refresher.tables import loads, pipelines, suspensions
from pressrun_refresher.views import store as views

TIMED_LOADS = "start timed loads"
_LOOK_SECONDS = 2
_BATCH = 50


def lock_named(
    tx: Connection, bot: Caller, names: Sequence[str]
) -> tuple[list[Row[Any]], list[str]]:
    """The loads that a schedule's `refresh` names, and the names that are left for views.

    A name that both have means the view, and the load too if that is open to the bot.
    """
    found, left = [], list(dict.fromkeys(names))
    for name in sorted(left):
        load = store.find(tx, bot.account_id, name, lock=True)
        if load and not views.find(tx, bot.account_id, name):
            store.check_open(bot, load)
            left.remove(name)
        if load and store.is_open(bot, load):
            found.append(load)
    return found, left


class Starting:
    def __init__(self, runtime: Runtime[RefresherSettings], lifecycle: Lifecycle) -> None:
        self._runtime = runtime
        self._lifecycle = lifecycle

    @property
    def loop(self) -> Loop:
        return Loop(TIMED_LOADS, self.start_due, _LOOK_SECONDS)

    async def start_due(self, now: datetime) -> int:
        return await self._runtime.database.write(self._start_due, now)

    def ask(self, tx: Connection, load: Row[Any], trigger: Refresh.Trigger.ValueType) -> str:
        """The id of a run that begins after this moment. `load` is locked."""
        not_begun = pipelines.c.load_steps.is_(None)
        for waiting in lock_unfinished(tx, pipelines.c.subject_id == load.id, not_begun):
            return str(waiting.id)
        run_id, now = new_id(), self._runtime.clock()
        subject = {"account_id": load.account_id, "subject_id": load.id}
        self._lifecycle.queue_if_new(tx, run_id, Kind.LOAD, now, trigger=trigger, **subject)
        return run_id

    def _start_due(self, tx: Connection, now: datetime) -> int:
        """A load stays due until its run ends, which sets its next time."""
        due = select(loads).where(
            loads.c.next_run_time <= now,
            loads.c.account_id.not_in(select(suspensions)),
            loads.c.id.not_in(select(pipelines.c.subject_id).where(UNFINISHED)),
        )
        rows = tx.execute(due.limit(_BATCH).with_for_update(skip_locked=True)).all()
        for load in rows:
            self.ask(tx, load, Refresh.TRIGGER_INTERVAL)
        return len(rows)
