"""The clients' channels to every service, which repeat what is safe to repeat."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import aclosing
from typing import Any

import grpc

from pressrun.client._retries import Reconnection, retry_delays
from pressrun.client._settings import ClientSettings
from pressrun.runtime.errors import PressrunError, Unavailable
from pressrun.runtime.rpc.channels import open_channel
from pressrun.runtime.rpc.peers import Peers
from pressrun.runtime.rpc.routing import Method, Router


class Channel(Router[grpc.Channel]):
    def __init__(self, settings: ClientSettings) -> None:
        super().__init__(settings.addresses(), settings.token_text(), settings.client_call_seconds)
        self._outage_seconds = settings.client_outage_seconds

    def close(self) -> None:
        for channel in self._channels.values():
            channel.close()

    def _open(self, address: str) -> grpc.Channel:
        channel: grpc.Channel = open_channel(grpc, address)
        return channel

    def _one_reply(self, method: Method, seconds: float | None) -> Callable[..., Any]:
        def once(request: Any, timeout: float | None) -> Any:
            with self._calling(method, request, timeout, ()) as reply:
                return reply

        def call(request: Any, *, timeout: float | None = seconds) -> Any:
            for delay in retry_delays(method, request):
                try:
                    return once(request, timeout)
                except Unavailable:
                    time.sleep(delay)
            return once(request, timeout)

        return call

    def _many_replies(self, method: Method) -> Callable[..., Any]:
        def call(request: Any, *, timeout: float | None = None) -> Iterator[Any]:
            reconnection = Reconnection(method, request, timeout, self._outage_seconds)
            while True:
                try:
                    with self._calling(method, request, reconnection.seconds_left(), ()) as replies:
                        try:
                            for reply in replies:
                                reconnection.heard()
                                yield reply
                        finally:
                            replies.cancel()
                    return
                except PressrunError as error:
                    time.sleep(reconnection.pause_after(error))

        return call


class AsyncChannel(Peers):
    def __init__(self, settings: ClientSettings) -> None:
        super().__init__(settings.addresses(), settings.token_text(), settings.client_call_seconds)
        self._outage_seconds = settings.client_outage_seconds

    def _one_reply(self, method: Method, seconds: float | None) -> Callable[..., Any]:
        once = super()._one_reply(method, seconds)

        async def call(request: Any, *, timeout: float | None = seconds) -> Any:
            for delay in retry_delays(method, request):
                try:
                    return await once(request, timeout=timeout)
                except Unavailable:
                    await asyncio.sleep(delay)
            return await once(request, timeout=timeout)

        return call

    def _many_replies(self, method: Method) -> Callable[..., Any]:
        once = super()._many_replies(method)

        async def call(request: Any, *, timeout: float | None = None) -> AsyncIterator[Any]:
            reconnection = Reconnection(method, request, timeout, self._outage_seconds)
            while True:
                try:
                    stream = once(request, timeout=reconnection.seconds_left())
                    async with aclosing(stream) as replies:
                        async for reply in replies:
                            reconnection.heard()
                            yield reply
                    return
                except PressrunError as error:
                    await asyncio.sleep(reconnection.pause_after(error))

        return call
