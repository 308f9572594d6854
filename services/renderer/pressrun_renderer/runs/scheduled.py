"""Starting runs for schedules. The bot is authorised afresh each time."""

from sqlalchemy import Connection

from pressrun.api.events.v1.events_pb2 import RunRefused, ScheduleDue
from pressrun.runtime.errors import DeadlineExceeded, PressrunError, Unavailable
from pressrun.runtime.failures import to_failure
from pressrun.runtime.service import Runtime
from pressrun.runtime.state.database import insert_if_absent
from pressrun_renderer.runs import store
from pressrun_renderer.runs.access import Access
from pressrun_renderer.runs.definitions import Definitions
from pressrun_renderer.runs.lifecycle import Lifecycle
from pressrun_renderer.runs.orders import Key, Priority, Scope, new_order
from pressrun_renderer.runs.store import NewRun
from pressrun_renderer.settings import RendererSettings
from pressrun_renderer.tables import answered_occurrences


class ScheduledStarter:
    def __init__(
        self,
        runtime: Runtime[RendererSettings],
        definitions: Definitions,
        access: Access,
        lifecycle: Lifecycle,
    ) -> None:
        self._runtime = runtime
        self._definitions = definitions
        self._access = access
        self._lifecycle = lifecycle

    async def on_schedule_due(self, due: ScheduleDue) -> None:
        try:
            new = await self._prepare(due)
        except (Unavailable, DeadlineExceeded):
            raise
        except PressrunError as error:
            await self._runtime.database.write(self._refuse, due, error)
        else:
            await self._runtime.database.write(self._queue, due, new)

    async def _prepare(self, due: ScheduleDue) -> NewRun:
        bot = await self._access.principal(due.account_id, due.principal_id)
        definition = await self._definitions.version(due.account_id, due.report, due.version)
        settings, zone = self._runtime.settings, due.time_zone or "UTC"
        order = new_order(definition, bot, due.parameters, {}, settings, default_zone=zone)
        order.occurrence_id = due.occurrence_id
        order.due_time.CopyFrom(due.due_time)
        order.watched_dataset = due.watched_dataset
        await self._access.check_may_run(bot, order)
        key = Key(Scope.SCHEDULE, due.request_key or None, "")
        batch_id = due.batch_id or None
        return NewRun(
            due.run_id, bot, definition, order, key, Priority.BACKGROUND, batch_id, due.schedule
        )

    def _queue(self, tx: Connection, due: ScheduleDue, new: NewRun) -> None:
        if not _answer_if_first(tx, due):
            return
        store.take_account_turn(tx, due.account_id)
        now = self._runtime.clock()
        if due.batch_id:
            store.add_batch_if_absent(tx, new, Key(Scope.SCHEDULE, None, ""), due.batch_size, now)
        self._lifecycle.queue(tx, [new], now)
        self._runtime.audit(tx, new.runner, "run.start", f"{due.report}/{new.id}")

    def _refuse(self, tx: Connection, due: ScheduleDue, error: PressrunError) -> None:
        if _answer_if_first(tx, due):
            refused = RunRefused(
                occurrence_id=due.occurrence_id, run_id=due.run_id, failure=to_failure(error)
            )
            self._runtime.outbox.add(tx, refused)


def _answer_if_first(tx: Connection, due: ScheduleDue) -> bool:
    return insert_if_absent(tx, answered_occurrences, {"run_id": due.run_id})
