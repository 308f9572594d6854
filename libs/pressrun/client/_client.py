"""The two clients."""

from collections.abc import AsyncIterator, Awaitable, Coroutine, Iterator
from typing import Any, Self, cast

import grpc

from pressrun.api.renderer.v1 import run_pb2 as pb
from pressrun.client._async_runs import AsyncBatch, AsyncRun
from pressrun.client._calls import RunCalls
from pressrun.client._channel import AsyncChannel, Channel
from pressrun.client._paging import async_paged, paged
from pressrun.client._runs import Batch, Run
from pressrun.client._settings import ClientSettings
from pressrun.client._views import AsyncView, View


class Client(RunCalls[Run, Batch, Iterator[Run]]):
    """Calls Pressrun, from any thread. The address and the token default to the settings.

    `channel` fits any generated stub, for the rest of the API:
    `TokenServiceStub(client.channel).CreateToken(...)`.
    """

    def __init__(self, address: str | None = None, token: str | None = None) -> None:
        self.channel = cast(grpc.Channel, Channel(ClientSettings.given(address, token)))
        super().__init__(self.channel)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self.channel.close()

    def view(self, name: str) -> View:
        return View(self.channel, name)

    def _run(self, reply: pb.Run) -> Run:
        return Run(self._runs, reply)

    def _batch(self, reply: pb.Batch) -> Batch:
        return Batch(self._runs, reply)

    def _listed(self, request: pb.ListRunsRequest) -> Iterator[Run]:
        return map(self._run, paged(self._runs.ListRuns, request))


class AsyncClient(
    RunCalls[
        Coroutine[Any, Any, AsyncRun], Coroutine[Any, Any, AsyncBatch], AsyncIterator[AsyncRun]
    ]
):
    """`Client` for asyncio. It belongs to the event loop of its first call."""

    def __init__(self, address: str | None = None, token: str | None = None) -> None:
        self.channel = AsyncChannel(ClientSettings.given(address, token)).channel
        super().__init__(self.channel)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self.channel.close()

    def view(self, name: str) -> AsyncView:
        return AsyncView(self.channel, name)

    async def _run(self, reply: Awaitable[pb.Run]) -> AsyncRun:
        return AsyncRun(self._runs, await reply)

    async def _batch(self, reply: Awaitable[pb.Batch]) -> AsyncBatch:
        return AsyncBatch(self._runs, await reply)

    async def _listed(self, request: pb.ListRunsRequest) -> AsyncIterator[AsyncRun]:
        async for run in async_paged(self._runs.ListRuns, request):
            yield AsyncRun(self._runs, run)
