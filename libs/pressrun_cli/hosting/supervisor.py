"""Keeps worker processes running beside `up`."""

import asyncio
import sys
from asyncio.subprocess import PIPE, Process
from collections.abc import AsyncIterator, Mapping, Sequence
from contextlib import asynccontextmanager, suppress

import structlog

from pressrun.runtime.errors import FailedPrecondition
from pressrun.runtime.loops import in_background

log = structlog.get_logger()

_RESTART_SECONDS = 0.5
_EXTRA_STOP_SECONDS = 5


class _Child:
    def __init__(self, service: str, environment: Mapping[str, str]) -> None:
        self._service = service
        self._environment = environment
        self._process: Process

    async def start(self) -> None:
        # -P keeps the current folder, which is the user's, off the import path. In a session of
        # its own the worker does not get the terminal's Ctrl-C, and is stopped in its turn.
        self._process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "pressrun_cli", "worker", self._service, "--supervised"),
            env=self._environment,
            stdin=PIPE,
            stdout=PIPE,
            start_new_session=True,
        )

    async def wait_until_ready(self) -> None:
        assert self._process.stdout is not None
        if not await self._process.stdout.readline():
            raise FailedPrecondition(
                "WORKER_DID_NOT_START",
                f"A {self._service} worker did not start. It says why above.",
            )

    async def keep_running(self) -> None:
        while True:
            status = await self._process.wait()
            log.warning("worker ended, so another starts", worker=self._service, status=status)
            await asyncio.sleep(_RESTART_SECONDS)
            await self.start()

    async def stop(self, grace_seconds: float) -> None:
        with suppress(ProcessLookupError):
            self._process.terminate()
            try:
                await asyncio.wait_for(self._process.wait(), grace_seconds + _EXTRA_STOP_SECONDS)
            except TimeoutError:
                self._process.kill()
                await self._process.wait()


@asynccontextmanager
async def supervising(
    services: Sequence[str], environment: Mapping[str, str], grace_seconds: float
) -> AsyncIterator[None]:
    """Run a worker for each entry of `services`, and replace any that dies."""
    children = []
    try:
        for service in services:
            child = _Child(service, environment)
            await child.start()
            children.append(child)
        for child in children:
            await child.wait_until_ready()
        async with in_background(*(child.keep_running() for child in children)):
            yield
    finally:
        await asyncio.gather(*(child.stop(grace_seconds) for child in children))
