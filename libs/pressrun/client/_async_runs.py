"""Runs, their outputs, and batches, as `AsyncClient` gives them."""

import asyncio
import hashlib
import os
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from pressrun.api.renderer.v1 import run_pb2 as pb
from pressrun.client._results import BatchFacts, OutputFacts, RunFacts
from pressrun.client._retries import LOOK_AGAIN_SECONDS, Deadline
from pressrun.runtime.errors import DeadlineExceeded
from pressrun.runtime.whole_file import whole_file

T = TypeVar("T")


async def last_of(states: AsyncIterator[T]) -> T:
    last = await anext(states)
    async for state in states:
        last = state
    return last


class AsyncOutput(OutputFacts):
    """`Output`, for asyncio."""

    async def stream(self) -> AsyncIterator[bytes]:
        digest = hashlib.sha256()
        async for piece in self._stub.DownloadOutput(self._request):
            if piece.data:
                digest.update(piece.data)
                yield piece.data
        self._check(digest.hexdigest())

    async def read(self) -> bytes:
        return b"".join([piece async for piece in self.stream()])

    async def save(self, path: str | os.PathLike[str]) -> Path:
        with whole_file(Path(path)) as file:
            async for piece in self.stream():
                await asyncio.to_thread(file.write, piece)
        return Path(path)


class AsyncRun(RunFacts[AsyncOutput]):
    """`Run`, for asyncio."""

    _output_type = AsyncOutput

    async def watch(self, timeout: float | None = None) -> AsyncIterator["AsyncRun"]:
        async for state in self._stub.WatchRun(pb.WatchRunRequest(id=self.id), timeout=timeout):
            yield AsyncRun(self._stub, state)

    async def wait(self, timeout: float | None = None) -> "AsyncRun":
        ended = await last_of(self.watch(timeout))
        ended.raise_if_failed()
        return ended

    async def download(self, folder: str | os.PathLike[str]) -> list[Path]:
        return [await output.save(Path(folder, output.filename)) for output in self._made()]

    async def retry(self) -> "AsyncRun":
        return AsyncRun(self._stub, await self._stub.RetryRun(pb.RetryRunRequest(id=self.id)))

    async def cancel(self) -> "AsyncRun":
        return AsyncRun(self._stub, await self._stub.CancelRun(pb.CancelRunRequest(id=self.id)))


class AsyncBatch(BatchFacts[AsyncRun]):
    """`Batch`, for asyncio."""

    _run_type = AsyncRun

    async def watch(self, timeout: float | None = None) -> AsyncIterator["AsyncBatch"]:
        deadline = Deadline(f"Batch {self.id}", timeout)
        request = pb.GetBatchRequest(id=self.id)
        while True:
            batch = AsyncBatch(self._stub, await self._stub.GetBatch(request))
            yield batch
            if not batch.message.unfinished_count:
                return
            deadline.check()
            if run := batch._next_to_end():
                with suppress(DeadlineExceeded):
                    await last_of(run.watch(deadline.seconds_left()))
            else:
                await asyncio.sleep(LOOK_AGAIN_SECONDS)

    async def wait(self, timeout: float | None = None) -> "AsyncBatch":
        return await last_of(self.watch(timeout))
