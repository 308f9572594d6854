"""One attempt at a task, as its handler sees it."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import ParamSpec, TypeVar

from pressrun.api.tasks.v1.tasks_pb2 import Claim
from pressrun.runtime.errors import Cancelled

P = ParamSpec("P")
T = TypeVar("T")


class Job:
    def __init__(self, claim: Claim, scratch: Path) -> None:
        self.claim = claim
        self.row_count = 0
        """Progress. The handler sets it, and each renewal reports it."""
        self._scratch = scratch
        self._stopped = threading.Event()

    @property
    def scratch(self) -> Path:
        """A folder of this attempt's own, removed however it ends."""
        self._scratch.mkdir(exist_ok=True)
        return self._scratch

    def checkpoint(self) -> None:
        """Raise if the work should stop. Blocking code calls this between batches."""
        if self._stopped.is_set():
            raise Cancelled("TASK_STOPPED", "The task was stopped.")

    async def in_thread(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run blocking work. If cancelled, wait for it to reach its next checkpoint."""
        running = asyncio.ensure_future(asyncio.to_thread(work, *args, **kwargs))
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            self._stopped.set()
            with suppress(Exception):
                await running
            raise
