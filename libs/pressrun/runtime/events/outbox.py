"""The outbox: messages commit with the change that they announce.

A row stays, and is published again and again, until its consumer confirms its own commit. So the
bus may lose, repeat or reorder anything.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from google.protobuf.message import Message
from sqlalchemy import Connection, bindparam, delete, insert, select, update

from pressrun.api.common.v1 import options_pb2
from pressrun.api.events.v1.envelope_pb2 import Envelope
from pressrun.runtime.bus.interface import MAX_MESSAGE_BYTES, Bus, Outgoing
from pressrun.runtime.clock import Clock
from pressrun.runtime.errors import LimitExceeded
from pressrun.runtime.ids import new_id
from pressrun.runtime.loops import Loop
from pressrun.runtime.messages import pack
from pressrun.runtime.state.database import Database, after_commit
from pressrun.runtime.state.tables import outbox
from pressrun.runtime.telemetry.tracing import current_trace

_PUBLISH = "publish"
_GATHERED = "outbox rows"
_BATCH = 200
_MAX_DOUBLINGS = 3
_INSERT = insert(outbox)
_FORGET = delete(outbox).where(outbox.c.id == bindparam("message"))


def inbox_queue(service: str) -> str:
    return f"{service}-inbox"


class Outbox:
    def __init__(
        self, service: str, database: Database, bus: Bus, clock: Clock, republish_seconds: float
    ) -> None:
        self._service = service
        self._database = database
        self._bus = bus
        self._clock = clock
        self._republish_after = timedelta(seconds=republish_seconds)
        self._committed: list[Outgoing] = []

    @property
    def loops(self) -> list[Loop]:
        return [Loop(_PUBLISH, self.publish_new, 60), Loop("republish", self.publish_due, 0.5)]

    def add(self, tx: Connection, event: Message) -> None:
        """Send an event to each of the consumers that its proto names."""
        for consumer in event.DESCRIPTOR.GetOptions().Extensions[options_pb2.consumers]:
            self.send(tx, inbox_queue(consumer), new_id(), event)

    @contextmanager
    def together(self, tx: Connection) -> Iterator[None]:
        """Store all that is sent within the block with one statement, at its end."""
        rows: list[dict[str, object]] = []
        tx.info[_GATHERED] = rows
        try:
            yield
        finally:
            del tx.info[_GATHERED]
        if rows:
            tx.execute(_INSERT, rows)

    def send(
        self, tx: Connection, queue: str, message_id: str, body: Message, delay_seconds: float = 0
    ) -> None:
        envelope = Envelope(
            id=message_id, sender=self._service, body=pack(body), trace=current_trace()
        )
        data = envelope.SerializeToString()
        if len(data) > MAX_MESSAGE_BYTES:
            raise LimitExceeded(
                "MESSAGE_TOO_LARGE",
                f"A {body.DESCRIPTOR.name} message of {len(data):,} bytes is over the bus's "
                f"limit of {MAX_MESSAGE_BYTES:,}. Use fewer or shorter parameter values.",
            )
        # The first publication comes straight from memory, which spares the common case a read
        # and a write. If it never happens, the row falls due like any other unconfirmed one.
        wait = timedelta(seconds=delay_seconds) or self._republish_after
        row = {"id": message_id, "queue": queue, "envelope": data, "publish_count": 0}
        row["publish_time"] = self._clock() + wait
        if _GATHERED in tx.info:
            tx.info[_GATHERED].append(row)
        else:
            tx.execute(_INSERT, row)
        if not delay_seconds:
            after_commit(tx, lambda: self._hand_over(Outgoing(queue, data)))

    def forget(self, tx: Connection, ids: Iterable[str]) -> None:
        if rows := [{"message": message_id} for message_id in ids]:
            tx.execute(_FORGET, rows)

    async def publish_new(self, now: datetime) -> int:
        messages, self._committed = self._committed, []
        for start in range(0, len(messages), _BATCH):
            await self._bus.publish(messages[start : start + _BATCH])
        return len(messages)

    async def publish_due(self, now: datetime) -> int:
        due = select(outbox).where(outbox.c.publish_time <= now).order_by(outbox.c.publish_time)
        rows = await self._database.read(lambda tx: tx.execute(due.limit(_BATCH)).all())
        if not rows:
            return 0
        await self._bus.publish([Outgoing(row.queue, row.envelope) for row in rows])
        # The wait grows, so that a consumer that is merely behind is not buried in copies.
        later = [
            {
                "row_id": row.id,
                "publish_count": row.publish_count + 1,
                "publish_time": now
                + self._republish_after * 2 ** min(row.publish_count + 1, _MAX_DOUBLINGS),
            }
            for row in rows
        ]
        postpone = update(outbox).where(outbox.c.id == bindparam("row_id"))
        await self._database.write(lambda tx: tx.execute(postpone, later).close())
        return len(rows)

    def _hand_over(self, message: Outgoing) -> None:
        self._committed.append(message)
        self._database.signals.fire(_PUBLISH)
