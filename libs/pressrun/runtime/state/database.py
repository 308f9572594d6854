"""Transactions, run off the event loop.

A transaction is a plain function of its connection. It cannot await, so it never holds a lock
across a network call, and it may be run again after a deadlock, so it must change nothing outside
the database except through `after_commit`.
"""

import asyncio
import sqlite3
import zlib
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextvars import copy_context
from typing import Concatenate, ParamSpec, TypeVar

from sqlalchemy import BigInteger, Connection, Engine, Table, bindparam, func, select
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import DataError, DBAPIError, OperationalError

from pressrun.runtime.errors import InvalidArgument, Unavailable
from pressrun.runtime.settings import Settings
from pressrun.runtime.signals import Signals
from pressrun.runtime.state.engines import open_engines

P = ParamSpec("P")
T = TypeVar("T")

_ATTEMPTS = 4
_DEADLOCK = "40P01"
_AFTER_COMMIT = "after_commit"
_TAKE_TURN = select(func.pg_advisory_xact_lock(bindparam("turn", type_=BigInteger)))


class Database:
    def __init__(self, service: str, settings: Settings) -> None:
        self.signals = Signals()
        self._loop = asyncio.get_running_loop()
        self._writing, self._reading = open_engines(service, settings)
        self._readers = ThreadPoolExecutor(settings.database_connections, f"{service}-state")
        # SQLite has one writer. A queue here is fair, where its own lock is sleep-and-retry.
        one_writer = self._writing.dialect.name == "sqlite"
        self._writers = ThreadPoolExecutor(1, f"{service}-write") if one_writer else self._readers

    async def write(
        self, work: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run `work(tx, ...)` and commit. On PostgreSQL, at READ COMMITTED."""
        return await self._run(self._writers, self._writing, lambda tx: work(tx, *args, **kwargs))

    async def read(
        self, work: Callable[Concatenate[Connection, P], T], *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Run `work(tx, ...)`, which changes nothing, on one snapshot."""
        return await self._run(self._readers, self._reading, lambda tx: work(tx, *args, **kwargs))

    def signal(self, tx: Connection, key: str) -> None:
        """Wake the loops and watchers of `key`, in every replica, once `tx` has committed."""
        after_commit(tx, lambda: self.signals.fire(key))

    async def close(self) -> None:
        for threads in (self._writers, self._readers):
            await asyncio.to_thread(threads.shutdown, cancel_futures=True)
        self._writing.dispose()

    async def _run(
        self, threads: ThreadPoolExecutor, engine: Engine, work: Callable[[Connection], T]
    ) -> T:
        try:
            return await asyncio.wrap_future(
                threads.submit(copy_context().run, self._transact, engine, work)
            )
        except DataError as error:
            raise InvalidArgument("BAD_VALUE", f"A value cannot be stored: {error.orig}") from error
        except (DBAPIError, sqlite3.OperationalError) as error:
            if not _is_outage(error):
                raise
            cause = str(getattr(error, "orig", error)).splitlines()[0]
            raise Unavailable(
                "STATE_UNAVAILABLE", f"Pressrun's state database is not available: {cause}"
            ) from error

    def _transact(self, engine: Engine, work: Callable[[Connection], T]) -> T:
        attempt = 0
        while True:
            attempt += 1
            callbacks: list[Callable[[], None]] = []
            with engine.connect() as tx:
                tx.info[_AFTER_COMMIT] = callbacks
                try:
                    result = work(tx)
                except DBAPIError as error:
                    deadlock = getattr(error.orig, "sqlstate", None) == _DEADLOCK
                    if (deadlock or error.connection_invalidated) and attempt < _ATTEMPTS:
                        continue
                    raise
                # Never repeated: a commit whose answer was lost may have happened.
                tx.commit()
            # Sent from this thread, so that they run even if the caller was cancelled meanwhile.
            for callback in callbacks:
                self._loop.call_soon_threadsafe(callback)
            return result


def _is_outage(error: DBAPIError | sqlite3.OperationalError) -> bool:
    if isinstance(error, OperationalError | sqlite3.OperationalError):
        return True
    return error.connection_invalidated


def after_commit(tx: Connection, callback: Callable[[], None]) -> None:
    """Call back on the event loop, if and when `tx` commits."""
    tx.info[_AFTER_COMMIT].append(callback)


def insert_if_absent(tx: Connection, table: Table, values: Mapping[str, object]) -> bool:
    """Insert a row unless a unique constraint already has its like."""
    insert = postgresql.insert if tx.dialect.name == "postgresql" else sqlite.insert
    statement = insert(table).on_conflict_do_nothing().execution_options(preserve_rowcount=True)
    return tx.execute(statement, dict(values)).rowcount == 1


def take_turn(tx: Connection, name: str) -> None:
    """Wait for every other transaction that took this turn, for rules that span many rows."""
    if tx.dialect.name == "postgresql":  # SQLite's writers take turns already.
        tx.execute(_TAKE_TURN, {"turn": zlib.crc32(name.encode())})
