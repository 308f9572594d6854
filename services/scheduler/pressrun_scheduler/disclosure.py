"""A failure can quote what a schedule's bot read, so only those who may use the bot see it all."""

from collections.abc import Iterable

from pressrun.api.common.v1.common_pb2 import Caller, Failure
from pressrun.api.scheduler.v1.occurrence_pb2 import Occurrence
from pressrun.api.scheduler.v1.schedule_pb2 import Schedule
from pressrun.runtime.errors import PressrunError, Unavailable
from pressrun.runtime.failures import may_quote_data, withhold_data
from pressrun.runtime.permissions import is_admin
from pressrun.runtime.state.database import Database
from pressrun_scheduler.plans import read_plan
from pressrun_scheduler.schedules import store
from pressrun_scheduler.schedules.access import Access


class Disclosure:
    """Changes the messages in place."""

    def __init__(self, database: Database, access: Access) -> None:
        self._database = database
        self._access = access

    async def limit_schedules(self, reader: Caller, schedules: Iterable[Schedule]) -> None:
        for schedule in schedules:
            if schedule.state != Schedule.STATE_BROKEN:
                await self._limit(reader, schedule.run_as, [schedule.error])

    async def limit_occurrences(
        self, reader: Caller, schedule: str, occurrences: Iterable[Occurrence]
    ) -> None:
        failed = [each for each in occurrences if each.state != Occurrence.STATE_SKIPPED]
        failures = [each.failure for each in failed]
        failures += [run.failure for each in failed for run in each.runs]
        if any(map(may_quote_data, failures)):
            row = await self._database.read(store.get, reader.account_id, schedule)
            await self._limit(reader, read_plan(row.plan).schedule.run_as, failures)

    async def _limit(self, reader: Caller, bot: str, failures: list[Failure]) -> None:
        if is_admin(reader) or not any(map(may_quote_data, failures)):
            return
        try:
            await self._access.bot(reader, bot)
        except Unavailable:
            raise
        except PressrunError:
            for failure in failures:
                withhold_data(failure, bot)
