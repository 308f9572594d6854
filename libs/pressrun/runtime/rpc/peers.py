"""Calls from a service or a worker to the services."""

from collections.abc import AsyncIterator, Callable, Mapping
from typing import Any, cast

import grpc

from pressrun.runtime.rpc.status import from_rpc_error
from pressrun.runtime.rpc.transport import CHANNEL_OPTIONS, Metadata, bearer, service_of


class Peers:
    """A channel to every service at once: `CatalogInternalServiceStub(peers.channel)`.

    Its calls go to the right address, carry the token and a deadline, and raise Pressrun's errors.
    """

    def __init__(self, addresses: Mapping[str, str], token: str, rpc_seconds: float) -> None:
        self._addresses = addresses
        self._credentials = bearer(token)
        self._rpc_seconds = rpc_seconds
        self._channels: dict[str, grpc.aio.Channel] = {}

    @property
    def channel(self) -> grpc.aio.Channel:
        return cast(grpc.aio.Channel, self)

    async def close(self) -> None:
        for channel in self._channels.values():
            await channel.close()

    def unary_unary(self, path: str, **codecs: Any) -> Callable[..., Any]:
        return self._one_reply("unary_unary", path, codecs, self._rpc_seconds)

    def stream_unary(self, path: str, **codecs: Any) -> Callable[..., Any]:
        return self._one_reply("stream_unary", path, codecs, None)

    def unary_stream(self, path: str, **codecs: Any) -> Callable[..., Any]:
        service, address, method = self._method("unary_stream", path, codecs)

        async def call(
            request: Any, *, timeout: float | None = None, metadata: Metadata = ()
        ) -> AsyncIterator[Any]:
            replies = method(request, timeout=timeout, metadata=(*self._credentials, *metadata))
            try:
                async for reply in replies:
                    yield reply
            except grpc.RpcError as error:
                raise from_rpc_error(error, service, address) from None
            finally:
                replies.cancel()

        return call

    def _one_reply(
        self, kind: str, path: str, codecs: Mapping[str, Any], seconds: float | None
    ) -> Callable[..., Any]:
        service, address, method = self._method(kind, path, codecs)

        async def call(
            request: Any, *, timeout: float | None = seconds, metadata: Metadata = ()
        ) -> Any:
            try:
                return await method(
                    request, timeout=timeout, metadata=(*self._credentials, *metadata)
                )
            except grpc.RpcError as error:
                raise from_rpc_error(error, service, address) from None

        return call

    def _method(self, kind: str, path: str, codecs: Mapping[str, Any]) -> tuple[str, str, Any]:
        service = service_of(path)
        address = self._addresses[service]
        if address not in self._channels:
            self._channels[address] = grpc.aio.insecure_channel(address, CHANNEL_OPTIONS)
        return service, address, getattr(self._channels[address], kind)(path, **codecs)
