"""Pausing, resuming and deleting a schedule."""

from typing import Any

from sqlalchemy import Connection, Row, delete

from pressrun.api.common.v1.common_pb2 import Caller
from pressrun.api.scheduler.v1.schedule_pb2 import Schedule
from pressrun.runtime.service import Runtime
from pressrun_scheduler.occurrences.firing import FIRE, Firing
from pressrun_scheduler.plans import read_plan
from pressrun_scheduler.schedules import store
from pressrun_scheduler.schedules.access import Access
from pressrun_scheduler.settings import SchedulerSettings
from pressrun_scheduler.tables import schedules


class Steering:
    def __init__(self, runtime: Runtime[SchedulerSettings], access: Access, firing: Firing) -> None:
        self._runtime = runtime
        self._database = runtime.database
        self._access = access
        self._firing = firing

    async def pause(self, caller: Caller, name: str) -> Schedule:
        seen = await self._database.read(store.get, caller.account_id, name)
        await self._access.check_may_stop(caller, read_plan(seen.plan))
        return await self._database.write(self._pause, caller, seen)

    async def resume(self, caller: Caller, name: str) -> Schedule:
        seen = await self._database.read(store.get, caller.account_id, name)
        await self._access.check_may_start(caller, read_plan(seen.plan))
        return await self._database.write(self._resume, caller, seen)

    async def delete(self, caller: Caller, name: str) -> None:
        seen = await self._database.read(store.get, caller.account_id, name)
        await self._access.check_may_stop(caller, read_plan(seen.plan))
        await self._database.write(self._delete, caller, seen)

    def _pause(self, tx: Connection, caller: Caller, seen: Row[Any]) -> Schedule:
        row = store.lock_if_same_bot(tx, seen)
        if not row.paused:
            # Its next due time stays, and marks where the skips begin.
            store.change(tx, row.id, paused=True, wake_time=None)
            self._runtime.audit(tx, caller, "schedule.pause", row.name)
        return store.to_message(store.get(tx, row.account_id, row.name))

    def _resume(self, tx: Connection, caller: Caller, seen: Row[Any]) -> Schedule:
        row = store.lock_if_same_bot(tx, seen)
        if row.paused:
            self._firing.settle(tx, row, self._runtime.clock())
            store.change(tx, row.id, paused=False, wake_time=schedules.c.next_due_time)
            self._runtime.audit(tx, caller, "schedule.resume", row.name)
            self._database.signal(tx, FIRE)
        return store.to_message(store.get(tx, row.account_id, row.name))

    def _delete(self, tx: Connection, caller: Caller, seen: Row[Any]) -> None:
        row = store.lock_if_same_bot(tx, seen)
        tx.execute(delete(schedules).where(schedules.c.id == row.id))
        self._runtime.audit(tx, caller, "schedule.delete", row.name)
