"""The embedded bus's SQLite file. Methods block, and must all be called from one thread."""

import math
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from pressrun.runtime.bus.doorbell import ring
from pressrun.runtime.bus.interface import Outgoing
from pressrun.runtime.bus.settings import BusSettings
from pressrun.runtime.errors import Unavailable

# A taken or delayed message is hidden until its `due_time`. Ids are never used again
# (`autoincrement`), or a late ack could remove a newer message.
_SCHEMA = """
pragma journal_mode = wal;
pragma synchronous = normal;
create table if not exists messages (
    id integer primary key autoincrement,
    queue text not null,
    due_time real not null default 0,
    data blob not null
);
create index if not exists messages_by_queue on messages (queue);
create table if not exists listeners (
    queue text not null,
    port integer not null,
    expire_time real not null,
    primary key (queue, port)
) without rowid;
"""

# How much longer than one poll a port stays listed. That of a killed process then drops out.
_LISTEN_SECONDS = 30


@dataclass(frozen=True)
class Taken:
    messages: list[tuple[int, bytes]]
    """Ids and data."""
    next_due_time: float = math.inf
    """With no messages: when the first hidden one comes back."""


class QueueFile:
    def __init__(self, path: Path, port: int, limits: BusSettings) -> None:
        self._path = path
        self._port = port
        self._limits = limits
        self._connection: sqlite3.Connection | None = None
        self._renew_times: dict[str, float] = {}

    def add(self, messages: Sequence[Outgoing]) -> None:
        with self._transaction() as tx:
            tx.executemany(
                "insert into messages (queue, data) values (?, ?)",
                [(message.queue, message.data) for message in messages],
            )
        for queue in {message.queue for message in messages}:
            self._wake(queue)

    def take(self, queue: str, limit: int, ack_seconds: float) -> Taken:
        # Listen before looking: whatever is published after the look then rings.
        self._listen(queue)
        # Look without the write lock first, so that idle consumers never hold up a publisher.
        if not self._any_due(queue):
            with self._connected() as connection:
                [(due_time,)] = connection.execute(
                    "select min(due_time) from messages where queue = ?", (queue,)
                )
            return Taken([], math.inf if due_time is None else due_time)
        with self._transaction() as tx:
            now = time.time()
            messages = tx.execute(
                "select id, data from messages where queue = ? and due_time <= ? "
                "order by id limit ?",
                (queue, now, limit),
            ).fetchall()
            tx.executemany(
                "update messages set due_time = ? where id = ?",
                [(now + ack_seconds, message_id) for message_id, _ in messages],
            )
        # Empty if another consumer was quicker. Look again, to learn its ack deadline.
        return Taken(messages, next_due_time=now)

    def remove(self, message_id: int) -> None:
        with self._transaction() as tx:
            tx.execute("delete from messages where id = ?", (message_id,))

    def hide(self, message_id: int, seconds: float) -> None:
        with self._transaction() as tx:
            tx.execute(
                "update messages set due_time = ? where id = ?", (time.time() + seconds, message_id)
            )

    def give_back(self, queue: str, message_id: int, seconds: float) -> None:
        self.hide(message_id, seconds)
        # Waiting consumers are asleep until the ack deadline, which may be later.
        self._wake(queue)

    def close(self) -> None:
        if self._connection is None:
            return
        try:
            with self._transaction() as tx:
                tx.execute("delete from listeners where port = ?", (self._port,))
        finally:
            self._connection.close()

    def _any_due(self, queue: str) -> bool:
        with self._connected() as connection:
            due = connection.execute(
                "select 1 from messages where queue = ? and due_time <= ? limit 1",
                (queue, time.time()),
            )
            return bool(due.fetchall())

    def _listen(self, queue: str) -> None:
        now = time.time()
        if now < self._renew_times.get(queue, 0):
            return
        renew_time = now + _LISTEN_SECONDS
        with self._transaction() as tx:
            tx.execute("delete from listeners where expire_time < ?", (now,))
            tx.execute(
                "replace into listeners values (?, ?, ?)",
                (queue, self._port, renew_time + self._limits.bus_poll_seconds),
            )
        self._renew_times[queue] = renew_time

    def _wake(self, queue: str) -> None:
        with self._connected() as connection:
            listeners = connection.execute(
                "select port from listeners where queue = ? and expire_time >= ?",
                (queue, time.time()),
            ).fetchall()
        ring(queue, [port for (port,) in listeners])

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        with self._connected() as connection, connection:
            connection.execute("begin immediate")
            yield connection

    @contextmanager
    def _connected(self) -> Iterator[sqlite3.Connection]:
        try:
            self._connection = self._connection or self._connect()
            yield self._connection
        except (sqlite3.DatabaseError, OSError) as error:
            raise Unavailable(
                "BUS_UNAVAILABLE",
                f"The queue file {self._path} cannot be used: {error}. {_remedy(error)}",
            ) from error

    def _connect(self) -> sqlite3.Connection:
        self._path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        timeout = self._limits.bus_timeout_seconds
        deadline = time.monotonic() + timeout
        while True:
            connection = sqlite3.connect(self._path, timeout=timeout, isolation_level=None)
            try:
                connection.executescript(_SCHEMA)
            except sqlite3.DatabaseError as error:
                connection.close()
                # Of two processes that switch a new file to WAL, one fails without waiting.
                if not _is_locked(error) or time.monotonic() > deadline:
                    raise
                time.sleep(0.005)
            else:
                return connection


def _result_code(error: Exception) -> int:
    extended: int = getattr(error, "sqlite_errorcode", 0)
    return extended & 0xFF


def _is_locked(error: Exception) -> bool:
    return _result_code(error) == sqlite3.SQLITE_BUSY


def _remedy(error: Exception) -> str:
    if _is_locked(error):
        return "Another process held it for longer than PRESSRUN_BUS_TIMEOUT_SECONDS."
    if _result_code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return "Stop Pressrun and delete it: unfinished work is published again."
    return "Check that its folder is writable and that its disk has room."
