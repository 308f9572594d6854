"""The bus of the cluster profile: one work-queue stream, with a durable consumer per queue."""

import asyncio
import json
import math
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from nats.aio.msg import Msg

from pressrun.runtime.bus.checks import check_messages, check_queue
from pressrun.runtime.bus.interface import Consumer, Incoming, Outgoing
from pressrun.runtime.bus.nats_address import NatsAddress
from pressrun.runtime.bus.nats_link import NatsLink
from pressrun.runtime.bus.settings import BusSettings
from pressrun.runtime.bus.work_stream import WorkStream
from pressrun.runtime.errors import PressrunError, Unavailable

# One token longer than the stream's subjects, so that nothing is stored.
_HINTS = "pressrun.hints.{topic}"


class JetStreamBus:
    def __init__(self, address: NatsAddress, timeout: float) -> None:
        self._address = address
        self._timeout = timeout
        self._stream: WorkStream | None = None
        self._attempt: asyncio.Task[WorkStream | PressrunError] | None = None
        self._closed = False

    @classmethod
    async def open(cls, url: str, limits: BusSettings) -> Self:
        bus = cls(NatsAddress.parse(url), limits.bus_timeout_seconds)
        with suppress(Unavailable):
            await bus.stream()
        return bus

    async def publish(self, messages: Sequence[Outgoing]) -> None:
        check_messages(messages)
        stream = await self.stream()
        await stream.publish(messages)

    def consumer(self, queue: str, ack_seconds: float) -> Consumer:
        check_queue(queue)
        return _Consumer(self, queue, ack_seconds)

    async def broadcast(self, topic: str, data: bytes) -> None:
        link = (await self.stream()).link
        await link.call(link.client.publish(_HINTS.format(topic=topic), data))

    async def listen(self, topic: str, hear: Callable[[bytes], None]) -> None:
        link = (await self.stream()).link
        subscription = await link.call(link.client.subscribe(_HINTS.format(topic=topic)))

        async def pass_on() -> None:
            async for message in subscription.messages:
                hear(message.data)

        try:
            await link.call(pass_on(), extra_seconds=math.inf)
        finally:
            with suppress(Unavailable):
                await link.call(subscription.unsubscribe())

    async def close(self) -> None:
        self._closed = True
        if self._attempt is not None:
            await asyncio.wait([self._attempt])
        if self._stream is not None:
            await self._stream.close()

    async def stream(self) -> WorkStream:
        """The stream, on an open link. Any call may be the one that reconnects."""
        if self._closed:
            raise Unavailable("BUS_CLOSED", "The bus is closed, because this process is stopping.")
        if self._stream and self._stream.link.is_open and self._stream.is_ensured:
            return self._stream
        # Callers share one attempt. Behind a lock, the tenth would wait for ten timeouts.
        if self._attempt is None or self._attempt.done():
            self._attempt = asyncio.create_task(self._reach_stream())
        outcome = await asyncio.shield(self._attempt)
        if isinstance(outcome, PressrunError):
            raise outcome
        return outcome

    async def _reach_stream(self) -> WorkStream | PressrunError:
        """Returns its error, which would be logged as lost if all its callers were cancelled."""
        try:
            if self._stream is None or not self._stream.link.is_open:
                link = NatsLink(self._address, self._timeout)
                await link.connect()
                self._stream = WorkStream(link)
            await self._stream.ensure()
        except PressrunError as error:
            return error
        return self._stream


@dataclass(frozen=True)
class _Consumer:
    bus: JetStreamBus
    queue: str
    ack_seconds: float

    async def fetch(self, limit: int, wait_seconds: float) -> Sequence[Incoming]:
        stream = await self.bus.stream()
        create_time = stream.create_time
        pulled = await stream.pull(self.queue, self.ack_seconds, limit, wait_seconds)
        return [_Message(self.bus, create_time, each.reply, each.data) for each in pulled]


@dataclass(frozen=True)
class _Message:
    bus: JetStreamBus
    stream_create_time: datetime | None
    reply_subject: str
    data: bytes

    async def ack(self) -> None:
        await self._answer(Msg.Ack.Ack)

    async def delay(self, seconds: float) -> None:
        options = json.dumps({"delay": int(seconds * 1e9)}).encode()
        await self._answer(b"%b %b" % (Msg.Ack.Nak, options) if seconds > 0 else Msg.Ack.Nak)

    async def extend(self) -> None:
        await self._answer(Msg.Ack.Progress)

    async def _answer(self, verdict: bytes) -> None:
        stream = await self.bus.stream()
        # A stream made after a wipe numbers from 1 again, so the ack would hit another message.
        if stream.create_time == self.stream_create_time:
            await stream.answer(self.reply_subject, verdict)
