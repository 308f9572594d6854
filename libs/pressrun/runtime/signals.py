"""Wake-ups, so that nothing waits out a polling interval."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress

LOST_SIGNAL_SECONDS = 2
"""How often to look for a change whose signal, from another replica, may not have arrived."""


class Signals:
    def __init__(self) -> None:
        self.on_fire: Callable[[str], None] = lambda key: None
        self._waiting: defaultdict[str, set[asyncio.Event]] = defaultdict(set)

    def fire(self, key: str) -> None:
        """Wake whoever waits for `key`, in this replica and, through the relay, in others."""
        self.wake(key)
        self.on_fire(key)

    def wake(self, key: str) -> None:
        """Only in this replica."""
        for event in self._waiting.get(key, ()):
            event.set()

    async def changes(
        self, key: str, every: float | Callable[[], float] = LOST_SIGNAL_SECONDS
    ) -> AsyncGenerator[None, None]:
        """Yield now, whenever `key` has fired since the last yield, and after quiet seconds."""
        event = asyncio.Event()
        self._waiting[key].add(event)
        try:
            while True:
                event.clear()
                yield
                with suppress(TimeoutError):
                    async with asyncio.timeout(every() if callable(every) else every):
                        await event.wait()
        finally:
            self._waiting[key].discard(event)
            if not self._waiting[key]:
                del self._waiting[key]
