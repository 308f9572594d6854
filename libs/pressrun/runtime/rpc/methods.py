"""Turns a plain object into gRPC methods, with authentication, deadlines and error mapping.

`rpc StartRun` is served by `async def start_run(self, request, caller)`. The methods of an
internal service take no caller, a stream of requests is an async iterator, and a stream of replies
is an async generator.
"""

import asyncio
import re
from collections.abc import AsyncIterator, Callable
from contextlib import aclosing
from typing import Any

import grpc
import structlog
from google.protobuf.descriptor import MethodDescriptor, ServiceDescriptor
from google.protobuf.message_factory import GetMessageClass

from pressrun.api.common.v1 import options_pb2
from pressrun.runtime.errors import DeadlineExceeded, PressrunError
from pressrun.runtime.failures import unexpected
from pressrun.runtime.permissions import Permission, require
from pressrun.runtime.rpc.auth import Authenticator
from pressrun.runtime.rpc.status import to_status

log = structlog.get_logger()

_ANY_CALLER = "any"


def service_handler(
    service: ServiceDescriptor, implementation: object, auth: Authenticator, rpc_seconds: float
) -> grpc.GenericRpcHandler:
    handlers = {}
    for method in service.methods:
        name = re.sub(r"(?<!^)(?=[A-Z])", "_", method.name).lower()
        handlers[method.name] = _Method(
            method, getattr(implementation, name), auth, rpc_seconds
        ).handler()
    return grpc.method_handlers_generic_handler(service.full_name, handlers)


class _Method:
    def __init__(
        self,
        method: MethodDescriptor,
        function: Callable[..., Any],
        auth: Authenticator,
        rpc_seconds: float,
    ) -> None:
        self._method = method
        self._function = function
        self._auth = auth
        self._seconds = None if method.client_streaming else rpc_seconds
        self._internal = method.containing_service.GetOptions().Extensions[options_pb2.internal]
        declared = method.GetOptions().Extensions[options_pb2.permission]
        # A public method that declares nothing fails here, and its server does not start.
        open_to_all = self._internal or declared == _ANY_CALLER
        self._permissions = () if open_to_all else (Permission(declared),)

    def handler(self) -> Any:
        takes = "stream" if self._method.client_streaming else "unary"
        gives = "stream" if self._method.server_streaming else "unary"
        return getattr(grpc, f"{takes}_{gives}_rpc_method_handler")(
            self._many_replies if self._method.server_streaming else self._one_reply,
            request_deserializer=GetMessageClass(self._method.input_type).FromString,
            response_serializer=GetMessageClass(self._method.output_type).SerializeToString,
        )

    async def _one_reply(self, request: Any, context: Any) -> Any:
        deadline = asyncio.timeout(self._seconds)
        try:
            async with deadline:
                return await self._function(request, *await self._admit(context))
        except Exception as error:
            await self._abort(context, self._too_slow() if deadline.expired() else error)

    async def _many_replies(self, request: Any, context: Any) -> AsyncIterator[Any]:
        try:
            async with aclosing(self._function(request, *await self._admit(context))) as replies:
                async for reply in replies:
                    yield reply
        except Exception as error:
            await self._abort(context, error)

    async def _admit(self, context: Any) -> tuple[object, ...]:
        """The arguments that follow the request."""
        headers = dict(context.invocation_metadata())
        if self._internal:
            self._auth.require_service(headers)
            return ()
        caller = await self._auth.caller(headers)
        require(caller, *self._permissions)
        return (caller,)

    def _too_slow(self) -> DeadlineExceeded:
        return DeadlineExceeded(
            "CALL_TOO_SLOW",
            f"{self._method.name} took more than {self._seconds:g} s (PRESSRUN_RPC_SECONDS).",
        )

    async def _abort(self, context: Any, error: Exception) -> None:
        if not isinstance(error, PressrunError):
            log.error("call failed", method=self._method.full_name, exc_info=error)
            error = unexpected(error)
        status = to_status(error)
        await context.abort(status.code, status.details, status.trailing_metadata)
