"""Calls from a service or a worker to the services."""

from collections.abc import AsyncIterator, Callable
from typing import Any, cast

import grpc

from pressrun.runtime.rpc.channels import open_channel
from pressrun.runtime.rpc.routing import Method, Router
from pressrun.runtime.rpc.transport import Metadata


class Peers(Router[grpc.aio.Channel]):
    """A channel to every service at once: `CatalogInternalServiceStub(peers.channel)`."""

    @property
    def channel(self) -> grpc.aio.Channel:
        return cast(grpc.aio.Channel, self)

    async def close(self) -> None:
        for channel in self._channels.values():
            await channel.close()

    def _open(self, address: str) -> grpc.aio.Channel:
        return cast(grpc.aio.Channel, open_channel(grpc.aio, address))

    def _one_reply(self, method: Method, seconds: float | None) -> Callable[..., Any]:
        async def call(
            request: Any, *, timeout: float | None = seconds, metadata: Metadata = ()
        ) -> Any:
            with self._calling(method, request, timeout, metadata) as reply:
                return await reply

        return call

    def _many_replies(self, method: Method) -> Callable[..., Any]:
        async def call(
            request: Any, *, timeout: float | None = None, metadata: Metadata = ()
        ) -> AsyncIterator[Any]:
            with self._calling(method, request, timeout, metadata) as replies:
                try:
                    async for reply in replies:
                        yield reply
                finally:
                    replies.cancel()

        return call
