"""`SchedulerInternalService`."""

from pressrun.api.scheduler.v1 import internal_pb2 as pb
from pressrun.runtime.state.database import Database
from pressrun_scheduler.schedules import store


class SchedulerInternalService:
    def __init__(self, database: Database) -> None:
        self._database = database

    async def find_schedules_notifying(
        self, request: pb.FindSchedulesNotifyingRequest
    ) -> pb.ScheduleNames:
        names = await self._database.read(store.notifying, request.account_id, request.recipient)
        return pb.ScheduleNames(names=names)
