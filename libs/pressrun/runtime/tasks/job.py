"""One attempt at a task, as its handler sees it."""

import asyncio
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from pressrun.api.tasks.v1.tasks_pb2 import Claim
from pressrun.runtime.errors import Cancelled, PressrunError

P = ParamSpec("P")
T = TypeVar("T")


class Job:
    def __init__(self, claim: Claim, scratch: Path) -> None:
        self.claim = claim
        self.row_count = 0
        """Progress. The handler sets it, and each renewal reports it."""
        self.abandoned: PressrunError | None = None
        """Set if a thread could not be stopped. Only the end of the process is rid of it."""
        self._awaited: set[asyncio.Future[Any]] = set()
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

    def abandon(self, error: PressrunError) -> None:
        """Stop waiting for blocking work that reaches no checkpoint. Call it from any thread."""
        self.abandoned = self.abandoned or error
        for running in list(self._awaited):
            running.get_loop().call_soon_threadsafe(running.cancel)

    async def in_thread(self, work: Callable[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Run blocking work. If cancelled, wait for it to reach its next checkpoint."""
        running = asyncio.ensure_future(asyncio.to_thread(work, *args, **kwargs))
        self._awaited.add(running)
        running.add_done_callback(self._awaited.discard)
        try:
            return await asyncio.shield(running)
        except asyncio.CancelledError:
            self._stopped.set()
            if self.abandoned and running.cancelled():
                raise self.abandoned from None
            with suppress(Exception):
                await running
            raise
