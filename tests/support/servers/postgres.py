"""A PostgreSQL server."""

import signal
import uuid
from collections.abc import Mapping
from pathlib import Path

import psycopg

from tests.support.servers.process import Server, find_programs

_NOT_DURABLE = {"fsync": "off", "synchronous_commit": "off", "full_page_writes": "off"}


class Postgres(Server):
    """`durable` keeps PostgreSQL's own defaults, as a benchmark should. `settings` go on top.

    Every role signs in with a password, so a wrong one is refused.
    """

    user = "postgres"
    password = "postgres-test-password"
    _refuses_root = True
    _stop_signal = signal.SIGINT  # SIGTERM would wait for clients to leave

    def __init__(self, *, durable: bool = False, settings: Mapping[str, str] | None = None) -> None:
        super().__init__()
        newest_first = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
        self._initdb, self._postgres = find_programs(
            ["initdb", "postgres"], "PostgreSQL (Debian: postgresql)", also_in=newest_first
        )
        self._settings = {
            "listen_addresses": self.host,
            "port": str(self.port),
            "unix_socket_directories": "",
            "max_connections": "300",
            **({} if durable else _NOT_DURABLE),
            **(settings or {}),
        }

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://{self.user}:{self.password}@{self.host}:{self.port}/{database}"

    def new_database(self) -> str:
        """The URL of a new, empty database."""
        name = f"test_{uuid.uuid4().hex[:12]}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"create database {name}")
        return self.url(name)

    def _initialize(self) -> None:
        password_file = self.folder / "password"
        password_file.write_text(self.password)
        password_file.chmod(0o644)
        self._run(
            [
                self._initdb,
                f"--pgdata={self.data}",
                f"--username={self.user}",
                f"--pwfile={password_file}",
                "--auth=password",
                "--encoding=UTF8",
                "--locale=C",
                "--no-sync",
            ]
        )

    def _command(self) -> list[str]:
        settings = [f"--{name}={value}" for name, value in self._settings.items()]
        return [self._postgres, "-D", str(self.data), *settings]

    def _answers(self) -> bool:
        try:
            psycopg.connect(self.url(), connect_timeout=2).close()
        except psycopg.OperationalError:
            return False
        return True
