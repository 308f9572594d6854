"""The loops that start attempts, each as a task of its own, and take over abandoned ones."""

import asyncio
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime

import structlog
from sqlalchemy import Connection, and_, func, select, tuple_

from pressrun.runtime.errors import Unavailable
from pressrun.runtime.loops import Loop
from pressrun.runtime.service import Runtime
from pressrun_delivery.deliveries import attempts
from pressrun_delivery.deliveries.attempts import Attempt
from pressrun_delivery.deliveries.sending import Sender
from pressrun_delivery.settings import DeliverySettings
from pressrun_delivery.tables import deliveries, recipients

log = structlog.get_logger()

SEND = "send"

_AT_A_STEP = 32


@dataclass(frozen=True)
class _Place:
    """What an attempt takes up while it is under way."""

    recipient: tuple[str, str]
    is_email: bool


class Dispatcher:
    def __init__(self, runtime: Runtime[DeliverySettings], sender: Sender) -> None:
        self._clock = runtime.clock
        self._database = runtime.database
        self._settings = runtime.settings
        self._sender = sender
        self._under_way: dict[asyncio.Task[None], _Place] = {}

    @property
    def loops(self) -> list[Loop]:
        every = self._settings.delivery_poll_seconds
        return [Loop(SEND, self.start_due, every), Loop("recover", self.recover, every)]

    async def start_due(self, now: datetime) -> int:
        taken = list(self._under_way.values())
        if len(taken) >= self._settings.deliveries_at_once:
            return 0
        started = await self._database.write(self._claim_due, taken, now)
        for attempt, place in started:
            task = asyncio.create_task(self._work(attempt))
            self._under_way[task] = place
            task.add_done_callback(self._free_place)
        return len(started)

    async def recover(self, now: datetime) -> int:
        return await self._database.write(self._interrupt_abandoned, now)

    async def aclose(self) -> None:
        if self._under_way:
            _, late = await asyncio.wait(self._under_way, timeout=self._settings.shutdown_seconds)
            for task in late:
                task.cancel()
            await asyncio.gather(*late, return_exceptions=True)

    def _claim_due(
        self, tx: Connection, taken: Sequence[_Place], now: datetime
    ) -> list[tuple[Attempt, _Place]]:
        places, started = list(taken), []
        for delivery_id, place in self._waiting(tx, places, now):
            if self._has_room(places, place) and (
                attempt := attempts.start_if_due(tx, delivery_id, now, self._settings.lease_seconds)
            ):
                places.append(place)
                started.append((attempt, place))
        return started

    def _waiting(
        self, tx: Connection, places: Sequence[_Place], now: datetime
    ) -> list[tuple[str, _Place]]:
        """Oldest first, passing over those with no room, so that their queue holds up no other."""
        whose = (deliveries.c.account_id, deliveries.c.recipient)
        its_own = and_(recipients.c.account_id == whose[0], recipients.c.name == whose[1])
        channel = select(recipients.c.channel).where(its_own).scalar_subquery()
        is_email = func.coalesce(channel, "") == "email"
        query = select(deliveries.c.id, *whose, is_email).where(attempts.is_due(now))
        counts = Counter(place.recipient for place in places)
        most = self._settings.deliveries_per_recipient
        if busy := [recipient for recipient, count in counts.items() if count >= most]:
            query = query.where(tuple_(*whose).not_in(busy))
        if self._is_mail_server_busy(places):
            query = query.where(~is_email)
        query = query.order_by(deliveries.c.next_attempt_time).limit(_AT_A_STEP)
        return [
            (delivery_id, _Place((account_id, name), by_email))
            for delivery_id, account_id, name, by_email in tx.execute(
                query.with_for_update(skip_locked=True)
            )
        ]

    def _has_room(self, places: Sequence[_Place], place: _Place) -> bool:
        theirs = sum(each.recipient == place.recipient for each in places)
        return (
            len(places) < self._settings.deliveries_at_once
            and theirs < self._settings.deliveries_per_recipient
            and not (place.is_email and self._is_mail_server_busy(places))
        )

    def _is_mail_server_busy(self, places: Sequence[_Place]) -> bool:
        return sum(place.is_email for place in places) >= self._settings.smtp_connections

    async def _work(self, attempt: Attempt) -> None:
        try:
            delay = await self._sender.make(attempt)
        except asyncio.CancelledError:
            with suppress(Unavailable):
                await self._database.write(self._sender.interrupt_if_held, attempt, self._clock())
            raise
        if delay is not None:
            asyncio.get_running_loop().call_later(delay, self._database.signals.fire, SEND)

    def _free_place(self, task: asyncio.Task[None]) -> None:
        del self._under_way[task]
        if not task.cancelled() and (error := task.exception()):
            log.warning("attempt is left to its lease", error=str(error))
        self._database.signals.fire(SEND)

    def _interrupt_abandoned(self, tx: Connection, now: datetime) -> int:
        found = attempts.abandoned(tx, now, _AT_A_STEP)
        for attempt in found:
            self._sender.interrupt_if_held(tx, attempt, now)
        if found:
            self._database.signal(tx, SEND)
        return len(found)
