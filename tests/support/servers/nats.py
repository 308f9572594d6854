"""A NATS server with JetStream."""

import socket
from collections.abc import Sequence

from tests.support.servers.process import Server, find_programs


class Nats(Server):
    """`arguments` are further ones for `nats-server`, such as `--user` or `--tls`."""

    def __init__(self, *, arguments: Sequence[str] = (), jetstream: bool = True) -> None:
        super().__init__()
        [self._program] = find_programs(["nats-server"], "NATS (Debian: nats-server)")
        self._arguments = arguments
        self._jetstream = jetstream

    @property
    def url(self) -> str:
        return f"nats://{self.host}:{self.port}"

    def _initialize(self) -> None:
        self.data.mkdir()

    def _command(self) -> list[str]:
        address = [f"--addr={self.host}", f"--port={self.port}"]
        storage = ["--jetstream", f"--store_dir={self.data}"] if self._jetstream else []
        return [self._program, *address, *storage, *self._arguments]

    def _answers(self) -> bool:
        try:
            with socket.create_connection((self.host, self.port), timeout=2) as connection:
                return connection.recv(4096).startswith(b"INFO")
        except OSError:
            return False
