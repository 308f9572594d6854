"""How many tasks a worker runs at once.

A task that may have killed a worker runs alone, so that it cannot take others with it again.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager


class Slots:
    def __init__(self) -> None:
        self._changed = asyncio.Event()
        self._entrance = asyncio.Lock()
        self._inside = 0

    @asynccontextmanager
    async def enter(self, alone: bool) -> AsyncIterator[None]:
        async with self._entrance:
            if alone:
                while self._inside:
                    self._changed.clear()
                    await self._changed.wait()
                yield  # Still holding the entrance, so that nobody follows.
                return
            self._inside += 1
        try:
            yield
        finally:
            self._inside -= 1
            self._changed.set()

    async def wait_until_open(self) -> None:
        async with self._entrance:
            return
