"""Opens a channel to an address: `host:port`, or `tls://host:port`."""

from types import ModuleType
from typing import Any

import grpc

from pressrun.runtime.rpc.transport import CHANNEL_OPTIONS
from pressrun.runtime.tls import TLS_SCHEME, authorities


def open_channel(flavour: ModuleType, address: str) -> Any:
    """`flavour` is `grpc` or `grpc.aio`."""
    if not address.startswith(TLS_SCHEME):
        return flavour.insecure_channel(address, CHANNEL_OPTIONS)
    trust = grpc.ssl_channel_credentials(authorities())
    return flavour.secure_channel(address.removeprefix(TLS_SCHEME), trust, CHANNEL_OPTIONS)
