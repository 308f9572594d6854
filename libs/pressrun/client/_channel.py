"""A blocking channel to every service: the token, deadlines, typed errors, and safe retries."""

import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import grpc

from pressrun.client._settings import ClientSettings
from pressrun.runtime.errors import InvalidArgument, Unavailable
from pressrun.runtime.rpc.status import from_rpc_error
from pressrun.runtime.rpc.transport import CHANNEL_OPTIONS, bearer, service_of

# A little over the server's own limit, so that its clearer error comes first.
_CALL_SECONDS = 65
_RETRY_DELAYS = (0.1, 0.3, 1.0)


def is_safe_to_repeat(path: str, request: Any) -> bool:
    method = path.rpartition("/")[2]
    keyed = getattr(request, "request_key", "") or method == "StartWorkflowStep"
    return bool(keyed) or method.startswith(("Get", "List"))


class Channel:
    """Has what generated stubs use of a `grpc.Channel`."""

    def __init__(self, settings: ClientSettings) -> None:
        self._settings = settings
        token = settings.token.get_secret_value().strip() if settings.token else ""
        if not (token.isascii() and token.isprintable()):
            raise InvalidArgument("BAD_TOKEN", "PRESSRUN_TOKEN holds characters that no token has.")
        self._credentials = bearer(token) if token else ()
        self._channels: dict[str, grpc.Channel] = {}

    def close(self) -> None:
        for channel in self._channels.values():
            channel.close()

    def unary_unary(self, path: str, **codecs: Any) -> Callable[..., Any]:
        once = self._one_reply("unary_unary", path, codecs, _CALL_SECONDS)

        def call(request: Any, **options: Any) -> Any:
            for delay in _RETRY_DELAYS if is_safe_to_repeat(path, request) else ():
                try:
                    return once(request, **options)
                except Unavailable:
                    time.sleep(delay)
            return once(request, **options)

        return call

    def stream_unary(self, path: str, **codecs: Any) -> Callable[..., Any]:
        return self._one_reply("stream_unary", path, codecs, None)

    def unary_stream(self, path: str, **codecs: Any) -> Callable[..., Any]:
        service, address, method = self._method("unary_stream", path, codecs)

        def call(request: Any, *, timeout: float | None = None) -> Iterator[Any]:
            replies = method(request, timeout=timeout, metadata=self._credentials)
            try:
                yield from replies
            except grpc.RpcError as error:
                raise from_rpc_error(error, service, address) from None
            finally:
                replies.cancel()

        return call

    def _one_reply(
        self, kind: str, path: str, codecs: Mapping[str, Any], seconds: float | None
    ) -> Callable[..., Any]:
        service, address, method = self._method(kind, path, codecs)

        def call(request: Any, *, timeout: float | None = seconds) -> Any:
            try:
                return method(request, timeout=timeout, metadata=self._credentials)
            except grpc.RpcError as error:
                raise from_rpc_error(error, service, address) from None

        return call

    def _method(self, kind: str, path: str, codecs: Mapping[str, Any]) -> tuple[str, str, Any]:
        service = service_of(path)
        address = self._settings.address_of(service)
        if address not in self._channels:
            self._channels[address] = grpc.insecure_channel(address, CHANNEL_OPTIONS)
        return service, address, getattr(self._channels[address], kind)(path, **codecs)
