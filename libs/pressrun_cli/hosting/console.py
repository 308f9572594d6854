"""The web console's port: its own under `serve`, and whichever is free under `up`."""

import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from pressrun.runtime.errors import FailedPrecondition
from pressrun.runtime.home import read_saved, save_privately
from pressrun.runtime.listening import listening_socket
from pressrun.runtime.settings import DEFAULT_PORT, Settings
from pressrun.runtime.telemetry.endpoint import serving_metrics
from pressrun_console.server import local_url, serving_console
from pressrun_console.settings import CONSOLE_PORT

_PORT_FILE = "console.json"


@asynccontextmanager
async def one_console(listen: str | None) -> AsyncIterator[str]:
    with listening_socket(listen or f"127.0.0.1:{CONSOLE_PORT}") as listener:
        async with serving_console(listener, {}), serving_metrics(Settings.load().metrics_address):
            yield f"console on {local_url(listener)}"


def console_socket(home: Path, interface: str, api_port: int, asked: int | None) -> socket.socket:
    """The port that was asked for. Otherwise the last one again if it can, so that links last."""
    if asked is not None:
        return listening_socket(f"{interface}:{asked}")
    last = read_saved(home / _PORT_FILE).get("port")
    # Not the port after `api_port`: another installation may be about to take that one.
    for port in (str(CONSOLE_PORT) if api_port == DEFAULT_PORT else None, last):
        if port and port != str(api_port):
            with suppress(FailedPrecondition):
                return _remembered(home, listening_socket(f"{interface}:{port}"))
    first = listening_socket(f"{interface}:0")
    if first.getsockname()[1] != api_port:
        return _remembered(home, first)
    with first:  # Held meanwhile, so that the system picks another.
        return _remembered(home, listening_socket(f"{interface}:0"))


def _remembered(home: Path, listener: socket.socket) -> socket.socket:
    save_privately(home / _PORT_FILE, {"port": str(listener.getsockname()[1])})
    return listener
