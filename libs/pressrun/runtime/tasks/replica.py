"""Runs one worker replica in this process. It has no state, and never opens the state database."""

from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AbstractAsyncContextManager, AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pressrun.runtime.blobs.interface import Blobs
from pressrun.runtime.blobs.opening import open_blobs
from pressrun.runtime.bus.opening import open_bus
from pressrun.runtime.clock import utc_now
from pressrun.runtime.loops import in_background, run_loop
from pressrun.runtime.rpc.peers import Peers
from pressrun.runtime.settings import SERVICES, Settings
from pressrun.runtime.signals import Signals
from pressrun.runtime.tasks.queues import Lane, task_queue
from pressrun.runtime.tasks.scratch import scratch_root
from pressrun.runtime.tasks.worker import TaskHandlers, Worker
from pressrun.runtime.telemetry.endpoint import serving_metrics

S = TypeVar("S", bound=Settings)


@dataclass(frozen=True)
class WorkerRuntime(Generic[S]):
    settings: S
    blobs: Blobs
    peers: Peers


@dataclass(frozen=True)
class WorkerDefinition(Generic[S]):
    """A service that has workers has one, as `worker.WORKER`."""

    service: str
    settings: type[S]
    stub: Callable[[Any], Any]
    """The stub class of the service's task service."""
    open: Callable[[WorkerRuntime[S]], AbstractAsyncContextManager[TaskHandlers]]


@asynccontextmanager
async def working(
    definition: WorkerDefinition[Any], overrides: Mapping[str, Any]
) -> AsyncIterator[Worker]:
    """Take tasks for as long as the block lasts. `overrides` outrank the environment."""
    settings = definition.settings.load(**overrides)
    addresses = {name: settings.address_of(name) for name in SERVICES}
    async with AsyncExitStack() as stack:
        peers = Peers(addresses, settings.required("service_token"), settings.rpc_seconds)
        stack.push_async_callback(peers.close)
        bus = await open_bus(settings)
        stack.push_async_callback(bus.close)
        runtime = WorkerRuntime(settings, open_blobs(settings), peers)
        worker = Worker(
            definition.stub(peers.channel),
            await stack.enter_async_context(definition.open(runtime)),
            {
                lane: bus.consumer(task_queue(definition.service, lane), settings.lease_seconds)
                for lane in Lane
            },
            stack.enter_context(scratch_root(settings.temp_dir)),
            settings.worker_slots,
        )
        await stack.enter_async_context(serving_metrics(settings.metrics_address))
        stack.push_async_callback(worker.close, settings.shutdown_seconds)
        taking = (run_loop(loop, Signals(), utc_now) for loop in worker.loops)
        await stack.enter_async_context(in_background(*taking))
        yield worker
