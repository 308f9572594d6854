"""A process's HTTP port for its operator: `/metrics`, and `/healthz` for probes."""

import asyncio
from collections.abc import AsyncIterator, Callable, Coroutine, Sequence
from contextlib import asynccontextmanager, suppress
from functools import partial
from http import HTTPStatus

from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, REGISTRY, Metric, generate_latest

from pressrun.runtime.listening import listening_socket

Levels = Callable[[], Coroutine[object, object, Sequence[Metric]]]

_REQUEST_SECONDS = 10
_BROKEN_REQUEST = (OSError, EOFError, asyncio.LimitOverrunError)


class _Scrape:
    def __init__(self, levels: Sequence[Metric]) -> None:
        self._levels = levels

    def collect(self) -> list[Metric]:
        return [*REGISTRY.collect(), *self._levels]


@asynccontextmanager
async def serving_metrics(listen: str | None, levels: Levels | None = None) -> AsyncIterator[None]:
    """Answers on the event loop, so that a process that is stuck fails its probe."""
    if listen is None:
        yield
        return
    async with await asyncio.start_server(partial(_answer, levels), sock=listening_socket(listen)):
        yield


async def _answer(
    levels: Levels | None, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
) -> None:
    try:
        with suppress(*_BROKEN_REQUEST):
            async with asyncio.timeout(_REQUEST_SECONDS):
                status, body = await _page(await reader.readuntil(b"\r\n\r\n"), levels)
                head = (
                    f"HTTP/1.1 {status.value} {status.phrase}\r\nConnection: close\r\n"
                    f"Content-Type: {CONTENT_TYPE_PLAIN_0_0_4}\r\n"
                    f"Content-Length: {len(body)}\r\n\r\n"
                )
                writer.write(head.encode() + body)
                await writer.drain()
    finally:
        writer.close()


async def _page(request: bytes, levels: Levels | None) -> tuple[HTTPStatus, bytes]:
    match request.replace(b"?", b" ").split(b" ")[:2]:
        case [b"GET", b"/healthz"]:
            return HTTPStatus.OK, b"ok\n"
        case [b"GET", b"/metrics"]:
            return HTTPStatus.OK, generate_latest(_Scrape(await levels() if levels else ()))
        case _:
            return HTTPStatus.NOT_FOUND, b"This port has GET /metrics and GET /healthz.\n"
