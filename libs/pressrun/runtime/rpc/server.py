"""The gRPC server: one port, any number of services, health checks and reflection."""

import socket
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager

import grpc
from google.protobuf.descriptor import ServiceDescriptor
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from pressrun.runtime.errors import FailedPrecondition, InvalidArgument
from pressrun.runtime.rpc.auth import Authenticator
from pressrun.runtime.rpc.methods import service_handler
from pressrun.runtime.rpc.transport import SERVER_OPTIONS
from pressrun.runtime.settings import Settings


class Server:
    """Takes its port at once, so that a clash is found before anything else starts."""

    def __init__(self, listen: str) -> None:
        host, _, port = listen.rpartition(":")
        if not (host and port.isdecimal() and int(port) < 2**16):
            raise InvalidArgument("BAD_ADDRESS", f"{listen!r} is not an address. Write host:port.")
        self._server = grpc.aio.server(options=SERVER_OPTIONS)
        try:
            # gRPC's own failure says neither what went wrong nor where.
            family = socket.AF_INET6 if host.startswith("[") else socket.AF_INET
            socket.create_server((host.strip("[]"), int(port)), family=family).close()
            bound = self._server.add_insecure_port(listen)
        except (OSError, RuntimeError) as error:
            cause = getattr(error, "strerror", None) or "the address is in use"
            raise FailedPrecondition(
                "CANNOT_LISTEN",
                f"Cannot listen on {listen}: {cause.split(' (')[0].lower()}. "
                "Stop what is using it, or choose another port.",
            ) from None
        reachable = {"0.0.0.0": "127.0.0.1", "[::]": "[::1]"}.get(host, host)
        self.address = f"{reachable}:{bound}"

    @asynccontextmanager
    async def serving(
        self, services: Mapping[ServiceDescriptor, object], auth: Authenticator, settings: Settings
    ) -> AsyncIterator[None]:
        self._server.add_generic_rpc_handlers(
            [
                service_handler(descriptor, implementation, auth, settings.rpc_seconds)
                for descriptor, implementation in services.items()
            ]
        )
        names = [descriptor.full_name for descriptor in services]
        checks = health.aio.HealthServicer()
        for name in names:
            await checks.set(name, health_pb2.HealthCheckResponse.SERVING)
        health_pb2_grpc.add_HealthServicer_to_server(checks, self._server)
        reflection.enable_server_reflection(
            [*names, health.SERVICE_NAME, reflection.SERVICE_NAME], self._server
        )
        await self._server.start()
        try:
            yield
        finally:
            await checks.enter_graceful_shutdown()
            await self._server.stop(settings.shutdown_seconds)
