"""Pressrun's JetStream stream and its consumers, as seen through one link."""

import asyncio
import json
import time
import uuid
from collections.abc import Awaitable, Sequence
from contextlib import suppress
from datetime import datetime
from typing import TypeVar

import nats.errors
import nats.js.errors
from nats.aio.client import Client
from nats.aio.msg import Msg
from nats.aio.subscription import Subscription
from nats.js import api

from pressrun.runtime.bus.interface import Outgoing
from pressrun.runtime.bus.nats_link import NatsLink
from pressrun.runtime.errors import LimitExceeded, Unavailable

_Result = TypeVar("_Result")

STREAM = "PRESSRUN"
_SUBJECT = "pressrun.{queue}"
_HEADER_BYTES = 128
_PUBLISHES_IN_FLIGHT = 256
_SHORTEST_PULL_SECONDS = 0.01
# "No messages" and "request timeout" both mean that the server has finished with a pull.
_END_OF_PULL = ("404", "408")
_END_OF_PULL_GRACE_SECONDS = 0.05


class WorkStream:
    def __init__(self, link: NatsLink) -> None:
        self.link = link
        self.is_ensured = False
        self.create_time: datetime | None = None
        """Tells this stream from an earlier one that was lost."""
        self._jetstream = link.client.jetstream(timeout=link.timeout)
        self._ack_seconds: dict[str, float] = {}
        self._withdrawals: set[asyncio.Task[None]] = set()

    async def ensure(self) -> None:
        self.create_time = (await self._call(self._find_or_create())).created
        self.is_ensured = True

    async def publish(self, messages: Sequence[Outgoing]) -> None:
        # The server drops the whole connection over a message that is too large for it.
        largest = max((len(message.data) for message in messages), default=0)
        if largest + _HEADER_BYTES > self.link.client.max_payload:
            raise LimitExceeded(
                "MESSAGE_TOO_LARGE",
                f"A message has {largest:,} bytes, which is too many for this NATS server. "
                "Set its max_payload to 1MB or more.",
            )
        for start in range(0, len(messages), _PUBLISHES_IN_FLIGHT):
            window = messages[start : start + _PUBLISHES_IN_FLIGHT]
            await self._call(asyncio.gather(*map(self._publish_one, window)))

    async def pull(self, queue: str, ack_seconds: float, limit: int, wait: float) -> list[Msg]:
        """Ask for messages until there are some, or `wait` seconds have passed."""
        deadline = time.monotonic() + wait
        while True:
            await self._ensure_consumer(queue, ack_seconds)
            seconds = max(deadline - time.monotonic(), _SHORTEST_PULL_SECONDS)
            messages = await self._pull_once(queue, limit, seconds)
            if messages or time.monotonic() >= deadline:
                return messages

    async def answer(self, reply_subject: str, verdict: bytes) -> None:
        """Ack, delay or extend a message, and wait for the server to confirm it."""
        await self._call(self.link.client.request(reply_subject, verdict, self.link.timeout))

    async def close(self) -> None:
        await asyncio.gather(*self._withdrawals)
        await self.link.close()

    async def _call(self, work: Awaitable[_Result], extra_seconds: float = 0) -> _Result:
        try:
            return await self.link.call(work, extra_seconds)
        except Unavailable:
            # The stream or a consumer may be gone though the link is not: check before next use.
            self.is_ensured = False
            self._ack_seconds.clear()
            raise

    async def _find_or_create(self) -> api.StreamInfo:
        # An existing stream is left as it is: its operator may have given it replicas.
        with suppress(nats.js.errors.NotFoundError):
            return await self._jetstream.stream_info(STREAM)
        return await self._jetstream.add_stream(
            name=STREAM,
            subjects=[_SUBJECT.format(queue="*")],
            retention=api.RetentionPolicy.WORK_QUEUE,
            storage=api.StorageType.FILE,
        )

    async def _ensure_consumer(self, queue: str, ack_seconds: float) -> None:
        if self._ack_seconds.get(queue) != ack_seconds:
            await self._call(self._jetstream.add_consumer(STREAM, _consumer(queue, ack_seconds)))
            self._ack_seconds[queue] = ack_seconds

    async def _publish_one(self, message: Outgoing) -> None:
        # Under an id that it has seen, JetStream would drop a message republished on purpose.
        headers = {api.Header.MSG_ID.value: uuid.uuid4().hex}
        subject = _SUBJECT.format(queue=message.queue)
        await self._jetstream.publish(subject, message.data, headers=headers)

    async def _pull_once(self, queue: str, limit: int, seconds: float) -> list[Msg]:
        pull = _Pull(self.link.client, queue, limit)
        try:
            await self._call(pull.run(seconds), extra_seconds=seconds)
        except BaseException:
            withdrawal = asyncio.create_task(self._withdraw(pull))
            self._withdrawals.add(withdrawal)
            withdrawal.add_done_callback(self._withdrawals.discard)
            raise
        if not pull.was_answered:
            # Silence is also what a deleted consumer gives, so have the next pull create it.
            self._ack_seconds.pop(queue, None)
        return pull.messages

    async def _withdraw(self, pull: "_Pull") -> None:
        """End a pull that nobody waits for, and give back what it brought."""
        with suppress(Unavailable):
            await self.link.call(pull.stop())
        with suppress(Unavailable):
            for message in pull.messages:
                await self.answer(message.reply, Msg.Ack.Nak)


class _Pull:
    """One request for messages, which ends only once the server can send no more.

    The client's `fetch` just stops listening, so a message that is sent as it gives up, or after
    it is cancelled, is seen by nobody until the ack deadline.
    """

    def __init__(self, client: Client, queue: str, limit: int) -> None:
        self.messages: list[Msg] = []
        self._client = client
        self._subject = f"{api.DEFAULT_PREFIX}.CONSUMER.MSG.NEXT.{STREAM}.{queue}"
        self._limit = limit
        self._subscription: Subscription | None = None
        self._ended = asyncio.Event()
        self._status: dict[str, str] = {}

    @property
    def was_answered(self) -> bool:
        return self._ended.is_set()

    async def run(self, seconds: float) -> None:
        inbox = self._client.new_inbox()
        self._subscription = await self._client.subscribe(inbox, cb=self._receive)
        # With both `expires` and `no_wait`, the server waits for the first message only.
        request = {"batch": self._limit, "expires": int(seconds * 1e9), "no_wait": True}
        await self._client.publish(self._subject, json.dumps(request).encode(), reply=inbox)
        try:
            async with asyncio.timeout(seconds + _END_OF_PULL_GRACE_SECONDS):
                await self._ended.wait()
        except TimeoutError:
            # NATS 2.9 drops a request without a word if a message arrives just as it expires.
            await self.stop()
            return
        await self._subscription.unsubscribe()
        if not self.messages and self._status.get(api.Header.STATUS) not in _END_OF_PULL:
            raise nats.errors.Error(self._status.get(api.Header.DESCRIPTION, "no such consumer"))

    async def stop(self) -> None:
        """Return once the server sends no more, and `messages` has all that it did send."""
        if self._subscription is not None:
            await self._subscription.drain()  # type: ignore[no-untyped-call]

    async def _receive(self, reply: Msg) -> None:
        is_status = not reply.reply  # only a message has a subject for its ack
        if is_status:
            self._status = reply.headers or {}
        else:
            self.messages.append(reply)
        if is_status or len(self.messages) == self._limit:
            self._ended.set()


def _consumer(queue: str, ack_seconds: float) -> api.ConsumerConfig:
    return api.ConsumerConfig(
        durable_name=queue,
        filter_subject=_SUBJECT.format(queue=queue),
        ack_policy=api.AckPolicy.EXPLICIT,
        ack_wait=ack_seconds,
        # The services count attempts themselves. Past a cap, JetStream would drop work silently.
        max_deliver=-1,
        # Delayed messages count as pending, so under a cap they could block the whole queue.
        max_ack_pending=-1,
    )
