"""A failure can quote what a schedule's bot read, so only those who may use the bot see it all.

That is the bot that the occurrence ran as, which the schedule may no longer have.
"""

from collections import defaultdict
from collections.abc import Iterable

from pressrun.api.common.v1.common_pb2 import Caller, Failure
from pressrun.api.scheduler.v1.occurrence_pb2 import Occurrence
from pressrun.api.scheduler.v1.schedule_pb2 import Schedule
from pressrun.runtime.errors import (
    FailedPrecondition,
    NotFound,
    PermissionDenied,
)
from pressrun.runtime.failures import may_quote_data, withhold_data
from pressrun.runtime.permissions import is_admin
from pressrun.runtime.state.database import Database
from pressrun_scheduler.occurrences.store import bots_of
from pressrun_scheduler.schedules.access import Access
from pressrun_scheduler.schedules.store import last_bot


class Disclosure:
    """Changes the messages in place."""

    def __init__(self, database: Database, access: Access) -> None:
        self._database = database
        self._access = access

    async def limit_schedules(self, reader: Caller, schedules: Iterable[Schedule]) -> None:
        for schedule in schedules:
            if schedule.state != Schedule.STATE_BROKEN and _may_leak(reader, [schedule.error]):
                bot = await self._database.read(last_bot, reader.account_id, schedule.name)
                await self._limit(reader, bot or schedule.run_as, [schedule.error])

    async def limit_occurrences(self, reader: Caller, occurrences: Iterable[Occurrence]) -> None:
        telling = {}
        for each in occurrences:
            failures = [each.failure, *(run.failure for run in each.runs)]
            if each.state != Occurrence.STATE_SKIPPED and _may_leak(reader, failures):
                telling[each.id] = failures
        if not telling:
            return
        bots = await self._database.read(bots_of, list(telling))
        by_bot: defaultdict[str, list[Failure]] = defaultdict(list)
        for occurrence_id, failures in telling.items():
            by_bot[bots.get(occurrence_id, "")] += failures
        for bot, failures in by_bot.items():
            await self._limit(reader, bot, failures)

    async def _limit(self, reader: Caller, bot: str, failures: list[Failure]) -> None:
        try:
            await self._access.bot(reader, bot)
        except (PermissionDenied, NotFound, FailedPrecondition):
            for failure in failures:
                withhold_data(failure, bot)


def _may_leak(reader: Caller, failures: Iterable[Failure]) -> bool:
    return not is_admin(reader) and any(map(may_quote_data, failures))
