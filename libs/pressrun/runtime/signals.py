"""Wake-ups within one process, so that nothing waits out a polling interval."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncGenerator
from contextlib import suppress


class Signals:
    def __init__(self) -> None:
        self._waiting: defaultdict[str, set[asyncio.Event]] = defaultdict(set)

    def fire(self, key: str) -> None:
        for event in self._waiting.get(key, ()):
            event.set()

    async def changes(self, key: str, every: float) -> AsyncGenerator[None, None]:
        """Yield now, and then whenever `key` has fired since the last yield.

        Another replica's commit fires nothing here, so also yield after `every` quiet seconds.
        """
        event = asyncio.Event()
        self._waiting[key].add(event)
        try:
            while True:
                event.clear()
                yield
                with suppress(TimeoutError):
                    async with asyncio.timeout(every):
                        await event.wait()
        finally:
            self._waiting[key].discard(event)
            if not self._waiting[key]:
                del self._waiting[key]
