"""Due times that get no run: each is recorded, and a period left unreported is announced."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice

from sqlalchemy import Connection, insert

from pressrun.api.common.v1.common_pb2 import Failure
from pressrun.api.scheduler.v1.occurrence_pb2 import Occurrence
from pressrun.api.scheduler.v1.plan_pb2 import Plan
from pressrun.runtime.errors import FailedPrecondition, PressrunError
from pressrun.runtime.failures import to_failure
from pressrun.runtime.settings import variable
from pressrun_scheduler.calendar import TICK, between, latest, utc_text
from pressrun_scheduler.occurrences import store
from pressrun_scheduler.occurrences.notices import Notices
from pressrun_scheduler.occurrences.store import NewOccurrence
from pressrun_scheduler.periods import Window, start_of
from pressrun_scheduler.plans import timetable_of, window_of, zone_of
from pressrun_scheduler.settings import SchedulerSettings
from pressrun_scheduler.tables import occurrences

BUSY = FailedPrecondition(
    "SCHEDULE_BUSY", "An earlier occurrence was still under way, and `overlap` is off."
)
PAUSED = FailedPrecondition("SCHEDULE_PAUSED", "The schedule was paused.")
MISSED = FailedPrecondition(
    "OCCURRENCE_MISSED",
    "The scheduler could not fire it in time, and makes up only for the newest overdue occurrence.",
)


@dataclass(frozen=True)
class Skip:
    due_time: datetime
    why: PressrunError
    last_due_time: datetime
    """Later than `due_time` if this stands for more skips than are recorded one by one."""


class Skips:
    def __init__(self, settings: SchedulerSettings, notices: Notices) -> None:
        self._most = settings.max_recorded_skips
        self._notices = notices

    def all_between(
        self, plan: Plan, start: datetime, end: datetime, why: PressrunError
    ) -> list[Skip]:
        """A skip for each due time from `start` (included) until `end` (excluded)."""
        timetable = timetable_of(plan.schedule)
        due_times = list(islice(between(timetable, start, end), self._most))
        skips = [Skip(due, why, due) for due in due_times]
        if skips and (last := latest(timetable, due_times[-1], end - TICK)) > due_times[-1]:
            rest = (
                f"{why.message} The same goes for every later occurrence up to {utc_text(last)}, "
                f"which are not listed ({variable('max_recorded_skips')})."
            )
            skips[-1] = Skip(due_times[-1], FailedPrecondition(why.reason, rest), last)
        return skips

    def record(
        self,
        tx: Connection,
        schedule_id: str,
        plan: Plan,
        skips: Sequence[Skip],
        upcoming: datetime | None,
        now: datetime,
    ) -> None:
        """`upcoming` is the first due time after them, which may yet report on their period."""
        if not skips:
            return
        ended = {"state": Occurrence.STATE_SKIPPED, "plan": None, "batch_id": "", "end_time": now}
        rows = [
            NewOccurrence.of_timetable(schedule_id, plan, skip.due_time).row(
                now, failure=to_failure(skip.why), **ended
            )
            for skip in skips
        ]
        tx.execute(insert(occurrences), rows)
        if plan.schedule.on_failure and (
            lost := _unreported(tx, schedule_id, plan, skips, upcoming)
        ):
            key = f"{rows[0]['id']}/skipped"
            self._notices.skip(tx, plan, lost[0].due_time, key, _advice(plan, lost))


def _unreported(
    tx: Connection, schedule_id: str, plan: Plan, skips: Sequence[Skip], upcoming: datetime | None
) -> list[Skip]:
    schedule = plan.schedule
    earliest = window_of(schedule, skips[0].due_time)
    if earliest is None:
        return []
    since = start_of(earliest.until_day, zone_of(schedule))
    reported = store.started_periods(tx, schedule_id, since)
    if upcoming:
        reported |= _days([window_of(schedule, upcoming)])
    return [skip for skip in skips if not _days(_windows(plan, skip)) <= reported]


def _windows(plan: Plan, skip: Skip) -> list[Window | None]:
    """The periods of a skip, and of enough of the due times that it stands for to tell."""
    middle = skip.due_time + (skip.last_due_time - skip.due_time) / 2
    return [window_of(plan.schedule, due) for due in (skip.due_time, middle, skip.last_due_time)]


def _days(windows: Iterable[Window | None]) -> set[tuple[str, str]]:
    return {(str(window.first_day), str(window.until_day)) for window in windows if window}


def _advice(plan: Plan, lost: Sequence[Skip]) -> Failure:
    start, end = lost[0].due_time, lost[-1].last_due_time
    first, last = window_of(plan.schedule, start), window_of(plan.schedule, end)
    assert first
    assert last
    message = (
        f"{lost[0].why.message} That leaves {Window(first.first_day, last.until_day)} unreported. "
        f"To make up for it, run: pressrun schedules backfill {plan.schedule.name} "
        f"--from {utc_text(start)} --until {utc_text(end + timedelta(seconds=1))}"
    )
    return to_failure(FailedPrecondition(lost[0].why.reason, message))
