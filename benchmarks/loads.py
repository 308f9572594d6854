"""A table copied between two PostgreSQL databases by a load, beside a pipe between two psqls."""

import subprocess
import time
from collections.abc import Callable, Iterator
from functools import partial

import psycopg

from benchmarks.deploying import deployed, execute
from benchmarks.harness import Measurement, Result, best_in_turn, scaled
from benchmarks.refresh import ROWS, within, worker_peak_bytes
from benchmarks.table import postgresql_sql
from pressrun.api.refresher.v1.load_pb2 import RunLoadRequest, WatchLoadRunRequest
from pressrun.api.refresher.v1.load_pb2_grpc import LoadServiceStub

_RESOURCES = """
kind: Connection
name: shop
url: {source}
---
kind: Connection
name: warehouse
url: {target}
writable: true
---
kind: Load
name: orders
target: warehouse
steps:
  - {{name: orders, connection: shop, sql: select * from orders, table: orders}}
"""
_DIGEST = "select count(*), sum(hashtext(orders::text)) from orders"


def run(scale: float) -> Iterator[Result]:
    from tests.support.servers import Postgres

    rows = scaled(ROWS, scale)
    with Postgres(durable=True) as server, deployed("embedded") as pressrun:
        source, target = server.new_database(), server.new_database()
        execute(source, postgresql_sql(rows), "vacuum orders")
        (pressrun.folder / "load.yaml").write_text(_RESOURCES.format(source=source, target=target))
        pressrun.command("apply", "load.yaml")
        loads = LoadServiceStub(pressrun.client().channel)

        def with_pressrun() -> None:
            started = loads.RunLoad(RunLoadRequest(name="orders"))
            *_, ended = loads.WatchLoadRun(WatchLoadRunRequest(id=started.id))
            assert not ended.HasField("failure"), ended.failure.message

        def timed(copy: Callable[[], None], reset: str) -> Measurement:
            execute(target, reset, "checkpoint")
            start = time.perf_counter()
            copy()
            taken = time.perf_counter() - start
            assert _digest(target) == expected, "The copy differs from its source."
            return Measurement(taken)

        expected = _digest(source)
        with_pressrun()  # It creates the table that both fill.
        for what, reset, most in (
            ("an empty table", "truncate orders", 1.5),
            ("a full table, deleting its rows", "vacuum full orders", None),
        ):
            ours, pipe = best_in_turn(
                partial(timed, with_pressrun, reset),
                partial(timed, lambda: with_psql(source, target), reset),
            )
            ours = Measurement(ours.seconds, worker_peak_bytes(pressrun))
            work = f"Load {rows:,} rows into {what}"
            yield Result(work, "Pressrun", ours)
            yield Result(work, "psql COPY piped to psql COPY", pipe, within(ours, pipe, most))


def with_psql(source: str, target: str) -> None:
    psql = ["psql", "--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1"]
    reading = [*psql, "-c", "copy (select * from orders) to stdout", source]
    writing = [*psql, "-1", "-c", "delete from orders", "-c", "copy orders from stdin", target]
    with subprocess.Popen(reading, stdout=subprocess.PIPE) as reader:
        subprocess.run(writing, stdin=reader.stdout, check=True)


def _digest(url: str) -> object:
    with psycopg.connect(url) as connection:
        return connection.execute(_DIGEST).fetchone()
