"""Stages: tasks that can run side by side, of which only a few are queued at a time.

Whichever replica hears that a task has finished queues the next in the same commit. The replica
that holds the pipeline waits only for the stage's end.
"""

from collections.abc import Sequence
from contextlib import aclosing
from datetime import datetime
from typing import Any

from sqlalchemy import Connection, Row, bindparam, delete, func, insert, select, update

from pressrun.api.refresher.v1.refresh_pb2 import Refresh
from pressrun.api.refresher.v1.work_pb2 import Step, StepResult
from pressrun.runtime.errors import Aborted, PressrunError
from pressrun.runtime.failures import from_failure, to_failure
from pressrun.runtime.ids import new_id
from pressrun.runtime.loops import through_outages
from pressrun.runtime.service import Runtime
from pressrun.runtime.tasks.queues import Lane
from pressrun.runtime.tasks.store import Task
from pressrun_refresher.pipeline.grants import Grants, Share
from pressrun_refresher.pipeline.logins import Logins
from pressrun_refresher.settings import RefresherSettings
from pressrun_refresher.tables import stages, steps

# These run for every chunk, and building a statement costs more than running it.
_STAGE = stages.c.id == bindparam("stage")
_STEPS = steps.c.stage_id == bindparam("stage")
_COUNT_DONE = update(stages).where(_STAGE).values(done_count=stages.c.done_count + 1)
_COUNT_DONE_RETURNING = _COUNT_DONE.returning(stages)
_SET_STAGE = update(stages).where(_STAGE)
_SET_STEP = update(steps).where(_STEPS, steps.c.position == bindparam("at"))
_NEXT_STEPS = (
    select(steps.c.step)
    .where(_STEPS, steps.c.position >= bindparam("start"), steps.c.position < bindparam("end"))
    .order_by(steps.c.position)
)


def claim_lost() -> Aborted:
    return Aborted("CLAIM_LOST", "The read was cancelled, or another replica has taken it over.")


class Stages:
    """Also the owner of the refresher's tasks."""

    def __init__(self, runtime: Runtime[RefresherSettings], logins: Logins) -> None:
        self._database = runtime.database
        self._tasks = runtime.tasks
        self._most_tasks = runtime.settings.max_plan_tasks
        self._grants = Grants(runtime)
        self._logins = logins

    def begin(
        self,
        tx: Connection,
        pipeline_id: str,
        work: Sequence[Step],
        grant_id: str | None,
        connection_id: str | None,
    ) -> str:
        """Returns the stage's id, which is signalled when it ends."""
        stage_id = new_id()
        counts = {"step_count": len(work), "queued_count": 0, "done_count": 0}
        row = {"id": stage_id, "pipeline_id": pipeline_id, **counts}
        granted = {"grant_id": grant_id, "connection_id": connection_id}
        stage = tx.execute(insert(stages).returning(stages), {**row, **granted}).one()
        for position, step in enumerate(work):
            step.stage_id, step.position = stage_id, position
        rows = [{"stage_id": stage_id, "position": step.position, "step": step} for step in work]
        tx.execute(insert(steps), rows)
        self._queue_more(tx, stage)
        return stage_id

    async def wait_for(self, stage_id: str) -> Sequence[StepResult]:
        async with aclosing(self._database.signals.changes(stage_id)) as changes:
            while True:
                await anext(changes)
                outcome = await through_outages(self._database.read, self._outcome, stage_id)
                if isinstance(outcome, PressrunError):
                    raise outcome
                if outcome:
                    return outcome

    def _outcome(
        self, tx: Connection, stage_id: str
    ) -> Sequence[StepResult] | PressrunError | None:
        """`None` while it is under way. The error is that of a task which has failed."""
        stage = tx.execute(select(stages).where(stages.c.id == stage_id)).first()
        if stage is None:
            raise claim_lost()
        if stage.failure is not None:
            return from_failure(stage.failure)
        if stage.done_count < stage.step_count:
            return None
        done = select(steps.c.result).filter_by(stage_id=stage_id).order_by(steps.c.position)
        return tx.scalars(done).all()

    def progress(self, tx: Connection, pipeline_id: str) -> Refresh:
        """Only the counts are set."""
        by_worker = (
            select(steps.c.worker, func.count(), func.sum(steps.c.read_row_count))
            .join(stages)
            .where(stages.c.pipeline_id == pipeline_id, stages.c.grant_id.is_not(None))
            .where(steps.c.worker.is_not(None))
            .group_by(steps.c.worker)
        )
        counts = Refresh(read_row_count=sum(t.row_count for t in self._tasks.of(tx, pipeline_id)))
        for worker, chunks, rows in tx.execute(by_worker):
            counts.worker_chunk_counts[worker] = chunks
            counts.done_chunk_count += chunks
            counts.read_row_count += int(rows)
        return counts

    def drop(self, tx: Connection, pipeline_id: str) -> None:
        # Stages first: this waits for a commit that is queueing a task, which then goes too.
        tx.execute(delete(stages).where(stages.c.pipeline_id == pipeline_id))
        self._tasks.cancel(tx, pipeline_id)

    async def describe(self, task: Task) -> Step:
        step = _step_of(task)
        if step.HasField("source"):
            step.source.url = await self._logins.url_for(step.source)
            step.source.may_linger = task.worker in step.source.lingerers
        if step.HasField("target"):
            step.target.url = await self._logins.url_for(step.target)
        return step

    def finished(self, tx: Connection, task: Task, result: StepResult, now: datetime) -> None:
        step = _step_of(task)
        stage = tx.execute(_COUNT_DONE_RETURNING, {"stage": step.stage_id}).first()
        if stage is None:
            return
        done = {"result": result, "read_row_count": result.read_row_count, "worker": task.worker}
        tx.execute(_SET_STEP, {"stage": stage.id, "at": step.position, **done})
        if stage.done_count == stage.step_count:
            self._database.signal(tx, stage.id)
        elif stage.failure is None:
            gains = step.source.snapshot and stage.queued_count < stage.step_count
            self._queue_more(tx, stage, task.worker if gains else None)

    def failed(self, tx: Connection, task: Task, error: PressrunError, now: datetime) -> None:
        step = _step_of(task)
        failure = to_failure(error.within(step.place) if step.place else error)
        first = _SET_STAGE.where(stages.c.failure.is_(None))
        tx.execute(first, {"stage": step.stage_id, "failure": failure})
        self._database.signal(tx, step.stage_id)

    def _queue_more(self, tx: Connection, stage: Row[Any], worker: str | None = None) -> None:
        """`worker` has just read a chunk, and may well read another."""
        busy = stage.queued_count - stage.done_count
        share = Share(min(self._most_tasks, stage.step_count - stage.done_count))
        lane = Lane.BULK if stage.step_count > self._most_tasks else Lane.USUAL
        if stage.grant_id:
            share = self._grants.resize(
                tx, stage.grant_id, stage.connection_id, busy, share.tasks, worker
            )
        if share.tasks > busy:
            end = stage.done_count + share.tasks
            span = {"stage": stage.id, "start": stage.queued_count, "end": end}
            for step in tx.scalars(_NEXT_STEPS, span).all():
                if share.lingerers:
                    step.source.lingerers.extend(share.lingerers)
                self._tasks.add(tx, stage.pipeline_id, step, lane)
            tx.execute(_SET_STAGE, {"stage": stage.id, "queued_count": end})


def _step_of(task: Task) -> Step:
    assert isinstance(task.payload, Step)
    return task.payload
