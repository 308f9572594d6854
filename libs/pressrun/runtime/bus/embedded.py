"""The bus of the embedded profile: one SQLite file, shared by the processes of one machine."""

import asyncio
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self, TypeVar

from pressrun.runtime.bus.checks import check_messages, check_queue
from pressrun.runtime.bus.doorbell import Doorbell
from pressrun.runtime.bus.interface import Consumer, Incoming, Outgoing
from pressrun.runtime.bus.queue_file import QueueFile, Taken
from pressrun.runtime.bus.settings import BusSettings
from pressrun.runtime.errors import Unavailable

_Result = TypeVar("_Result")


class _FileThread:
    """Runs the file's blocking methods in the order asked, off the event loop."""

    def __init__(self, file: QueueFile) -> None:
        self._file = file
        self._thread = ThreadPoolExecutor(max_workers=1, thread_name_prefix="bus")
        self._closed = False

    def submit(self, step: Callable[[QueueFile], _Result]) -> Future[_Result]:
        if self._closed:
            raise Unavailable("BUS_CLOSED", "The bus is closed, because this process is stopping.")
        return self._thread.submit(step, self._file)

    async def run(self, step: Callable[[QueueFile], _Result]) -> _Result:
        return await asyncio.wrap_future(self.submit(step))

    async def close(self) -> None:
        with suppress(Unavailable):
            closing = self.submit(QueueFile.close)
            self._closed = True
            self._thread.shutdown(wait=False)
            await asyncio.wrap_future(closing)


class EmbeddedBus:
    def __init__(self, thread: _FileThread, doorbell: Doorbell, poll_seconds: float) -> None:
        self._thread = thread
        self._doorbell = doorbell
        self._poll_seconds = poll_seconds

    @classmethod
    async def open(cls, path: Path, limits: BusSettings) -> Self:
        doorbell = await Doorbell.open()
        thread = _FileThread(QueueFile(path, doorbell.port, limits))
        return cls(thread, doorbell, limits.bus_poll_seconds)

    async def publish(self, messages: Sequence[Outgoing]) -> None:
        check_messages(messages)
        await self._thread.run(lambda file: file.add(messages))

    def consumer(self, queue: str, ack_seconds: float) -> Consumer:
        check_queue(queue)
        return _Consumer(self._thread, self._doorbell, self._poll_seconds, queue, ack_seconds)

    async def broadcast(self, topic: str, data: bytes) -> None:
        """Reaches nobody: hints are for a service's other replicas, and `up` runs only one."""

    async def listen(self, topic: str, hear: Callable[[bytes], None]) -> None:
        await asyncio.Future()

    async def close(self) -> None:
        try:
            await self._thread.close()
        finally:
            self._doorbell.close()


@dataclass(frozen=True)
class _Consumer:
    thread: _FileThread
    doorbell: Doorbell
    poll_seconds: float
    queue: str
    ack_seconds: float

    async def fetch(self, limit: int, wait_seconds: float) -> Sequence[Incoming]:
        deadline = time.monotonic() + wait_seconds
        with self.doorbell.listen(self.queue) as rung:
            while True:
                rung.clear()
                taken = await self._take(limit)
                seconds_left = deadline - time.monotonic()
                if taken.messages or seconds_left <= 0:
                    return [_Message(self, *message) for message in taken.messages]
                until_due = taken.next_due_time - time.time()
                with suppress(TimeoutError):
                    async with asyncio.timeout(min(seconds_left, until_due, self.poll_seconds)):
                        await rung.wait()

    async def _take(self, limit: int) -> Taken:
        taking = self.thread.submit(lambda file: file.take(self.queue, limit, self.ack_seconds))

        def undo(file: QueueFile) -> None:
            if not taking.cancelled():
                for message_id, _ in taking.result().messages:
                    file.give_back(self.queue, message_id, 0)

        try:
            return await asyncio.wrap_future(taking)
        except asyncio.CancelledError:
            # The thread may be taking messages that nobody will see until their ack deadline.
            with suppress(Unavailable):
                self.thread.submit(undo)
            raise


@dataclass(frozen=True)
class _Message:
    consumer: _Consumer
    id: int
    data: bytes

    async def ack(self) -> None:
        await self.consumer.thread.run(lambda file: file.remove(self.id))

    async def delay(self, seconds: float) -> None:
        queue = self.consumer.queue
        await self.consumer.thread.run(lambda file: file.give_back(queue, self.id, seconds))

    async def extend(self) -> None:
        await self.consumer.thread.run(lambda file: file.hide(self.id, self.consumer.ack_seconds))
