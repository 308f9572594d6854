"""The refresher's worker: does the steps of pipelines, each by the handler for its task."""

from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from google.protobuf.message import Message

from pressrun.api.refresher.v1 import work_pb2 as pb
from pressrun.api.refresher.v1.stage_steps_pb2 import StageStep
from pressrun.api.tasks.v1.tasks_pb2_grpc import RefresherTaskServiceStub
from pressrun.runtime.errors import Aborted, Unavailable
from pressrun.runtime.messages import pack, unpack
from pressrun.runtime.tasks.job import Job
from pressrun.runtime.tasks.replica import WorkerDefinition, WorkerRuntime
from pressrun.runtime.tasks.worker import TaskHandlers
from pressrun_refresher.files.capturing import read_file
from pressrun_refresher.mapreduce.program import take_turn
from pressrun_refresher.settings import PipelineSettings
from pressrun_refresher.sources.connect import Sources
from pressrun_refresher.sources.interface import SNAPSHOT_LOST
from pressrun_refresher.work.bench import Bench
from pressrun_refresher.work.merge import merge
from pressrun_refresher.work.query import run_query
from pressrun_refresher.work.read import read
from pressrun_refresher.work.sort import sort

_HANDLERS: Mapping[type[Message], Callable[[Any, Bench], Awaitable[Message]]] = {
    pb.ReadTask: read,
    pb.MergeTask: merge,
    pb.QueryTask: run_query,
    pb.SortTask: sort,
    pb.FileTask: read_file,
    StageStep: take_turn,
}
_NEEDS_NEW_PLAN = (SNAPSHOT_LOST, "COLUMNS_CHANGED")


@asynccontextmanager
async def _open(runtime: WorkerRuntime[PipelineSettings]) -> AsyncIterator[TaskHandlers]:
    lingering, strict = Sources(runtime.settings), Sources(runtime.settings, pooled=False)

    async def do(step: pb.Step, job: Job) -> pb.StepResult:
        sources = lingering if step.source.may_linger else strict
        task = unpack(step.task)
        try:
            bench = Bench(step, job, runtime.blobs, runtime.settings, sources)
            result = await _HANDLERS[type(task)](task, bench)
        except Unavailable as error:
            if error.reason in _NEEDS_NEW_PLAN:  # Trying this task again could not help.
                raise Aborted(error.reason, error.message) from None
            raise
        return pb.StepResult(read_row_count=job.row_count, result=pack(result))

    async with AsyncExitStack() as stack:
        stack.push_async_callback(lingering.close)
        stack.push_async_callback(strict.close)
        yield {pb.Step: do}


WORKER = WorkerDefinition("refresher", PipelineSettings, RefresherTaskServiceStub, _open)
