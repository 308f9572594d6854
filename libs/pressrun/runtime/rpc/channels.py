"""Opens a channel to an address: `host:port`, or `tls://host:port`."""

from math import ceil
from types import ModuleType
from typing import Any

import grpc
from pydantic import PositiveFloat

from pressrun.runtime.rpc.transport import CHANNEL_OPTIONS
from pressrun.runtime.settings import SettingsGroup
from pressrun.runtime.tls import TLS_SCHEME, authorities


class ChannelSettings(SettingsGroup):
    rpc_keepalive_seconds: PositiveFloat = 20
    """How long a call's connection may be silent before a ping, and again before it is dropped."""


def open_channel(flavour: ModuleType, address: str) -> Any:
    """`flavour` is `grpc` or `grpc.aio`."""
    options = (*CHANNEL_OPTIONS, *_keepalive(ChannelSettings.load()))
    if not address.startswith(TLS_SCHEME):
        return flavour.insecure_channel(address, options)
    trust = grpc.ssl_channel_credentials(authorities())
    return flavour.secure_channel(address.removeprefix(TLS_SCHEME), trust, options)


def _keepalive(settings: ChannelSettings) -> tuple[tuple[str, int], ...]:
    """gRPC sends no pings by itself, so a watch on a host that has vanished would never end."""
    milliseconds = min(ceil(settings.rpc_keepalive_seconds * 1000), 2**31 - 1)
    return (
        ("grpc.keepalive_time_ms", milliseconds),
        ("grpc.keepalive_timeout_ms", milliseconds),
        ("grpc.http2.ping_timeout_ms", milliseconds),
        # Otherwise a quiet watch gets only two.
        ("grpc.http2.max_pings_without_data", 0),
    )
