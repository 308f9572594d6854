"""One worker replica in this process."""

import importlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from pressrun.runtime.tasks.replica import working


@asynccontextmanager
async def one_worker(service: str) -> AsyncIterator[str]:
    async with working(importlib.import_module(f"pressrun_{service}.worker").WORKER, {}):
        yield f"{service} worker"
