"""A full refresh gives every row, exactly, or keeps the old ones."""

from datetime import date
from decimal import Decimal

import pytest
from structlog.testing import capture_logs

from pressrun.api.refresher.v1.refresh_pb2 import Refresh, RefreshPlan
from pressrun.api.refresher.v1.view_pb2 import View
from pressrun.tables.columns import Kind, kind_of
from tests.support.stack import eventually

SPLIT = {"key": ["id"], "chunk_without_snapshot": True}


async def test_plan_and_result_are_recorded(shop):
    shop.numbered(10)
    name = await shop.view("select * from t", **SPLIT)
    refresh = await shop.refresh(name)
    assert (refresh.plan.method, refresh.plan.row_count) == (RefreshPlan.METHOD_CHUNKS, 10)
    assert (refresh.plan.chunk_count, refresh.done_chunk_count) == (3, 3)
    assert (refresh.read_row_count, refresh.row_count, refresh.attempt) == (10, 10, 1)
    assert sum(refresh.worker_chunk_counts.values()) == 3
    assert await shop.rows(name) == [(n, 10) for n in range(1, 11)]
    view = await shop.get(name)
    assert (view.state, view.row_count) == (View.STATE_READY, 10)
    assert [(c.name, c.type) for c in view.columns] == [("id", "integer"), ("amount", "integer")]
    assert view.last_refresh_time == refresh.end_time
    assert view.last_refresh_duration.ToTimedelta() == refresh.end_time - refresh.start_time


async def test_each_step_logs_the_view_its_rows_and_its_time(lite):
    lite.numbered(5)
    name = await lite.view("select * from t", **SPLIT)
    with capture_logs() as lines:

        async def logged():
            own = [line for line in lines if line.get("view") == name]
            return len(own) == 3 and own

        await lite.refresh(name)
        steps = await eventually(logged)
    assert [(s["step"], s["rows"]) for s in steps] == [("plan", 5), ("read", 5), ("publish", 5)]
    assert all("seconds" in step for step in steps)


async def test_source_without_snapshots_is_one_stream_cut_into_files(lite):
    lite.numbered(10)
    name = await lite.view("select * from t", key=["id"])
    plan = (await lite.refresh(name)).plan
    assert (plan.method, plan.HasField("row_count")) == (RefreshPlan.METHOD_STREAM, False)
    assert "cannot share one snapshot" in plan.reason
    assert [file.row_count for file in await lite.files(name)] == [4, 4, 2]


async def test_null_repeated_and_distant_keys_lose_no_row(shop):
    shop.db.run("create table t (id bigint, n integer)", "create index by_id on t (id)")
    name = await shop.view("select * from t", **SPLIT)
    some_null = [None, None, None, *range(7)]
    for keys in ([], some_null, [None] * 10, [*range(9), 8 * 10**18], [1, *[2] * 11, 3]):
        shop.db.run("delete from t")
        shop.db.insert("t", [(key, n) for n, key in enumerate(keys)])
        refresh = await shop.refresh(name)
        table = await shop.table(name)
        assert table.column_names == ["id", "n"]
        assert sorted(table.column("n").to_pylist()) == list(range(len(keys)))
        assert refresh.plan.chunk_count <= 4
        assert all(file.row_count <= 4 for file in await shop.files(name))


async def test_declared_order_over_few_values_gives_every_id_once(pg):
    pg.numbered(30)
    name = await pg.view("select id, id % 3 as band from t", key=["id"], order=["band desc"])
    rows = await pg.rows(name)
    assert sorted(id for id, _ in rows) == list(range(1, 31))
    assert [band for _, band in rows] == [2] * 10 + [1] * 10 + [0] * 10


async def test_chunks_see_one_snapshot_and_readers_switch_at_publication(pg):
    pg.numbered(40)
    with pg.gate():
        name = await pg.view("select id, pass(amount) as amount from t", key=["id"])
    await pg.refresh(name)
    pg.db.run("update t set amount = 20")
    with pg.gate():
        started = (await pg.ask(name)).refresh
        await pg.at_gate()
        pg.db.run(
            "update t set amount = amount + case id when 1 then -5 else 5 end where id in (1, 40)"
        )
        assert {amount for _, amount in await pg.rows(name)} == {10}
        assert (await pg.get(name)).refresh_id == started.id
    assert (await pg.ended(started.id)).plan.chunk_count == 10
    assert await pg.rows(name) == [(n, 20) for n in range(1, 41)]


async def test_postgres_values_stay_exact_across_chunks(pg):
    pg.db.run(
        "create table t (id int primary key, late int, n numeric, money numeric(12,2), day date)",
        "insert into t select n, null, 0.5, 1.10, '1500-01-01' from generate_series(1, 4) n",
        "insert into t values (5, 7, 123456.789, 'NaN', '9999-06-01'), "
        f"(6, 8, 0.1234567890123456789, 2, 'infinity'), (7, 9, {10**44 + 1}, null, null)",
    )
    sql = (
        "select *, interval '-90 seconds' as span, '{\"a\": 1.10}'::jsonb as doc, "
        "array[1, null] as list from t"
    )
    table = await pg.table(await pg.view(sql, key=["id"]))
    found = table.slice(3).to_pydict()
    assert found["late"] == [None, 7, 8, 9]
    assert found["n"] == ["0.5", "123456.789", "0.1234567890123456789", str(10**44 + 1)]
    assert found["money"] == ["1.10", "NaN", "2.00", None]
    assert found["day"] == ["1500-01-01", "9999-06-01", "infinity", None]
    assert [found[name][0] for name in ("span", "doc", "list")] == [
        "-00:01:30",
        '{"a": 1.10}',
        "{1,NULL}",
    ]
    assert {kind_of(table.schema.field(name)) for name in ("n", "money")} == {Kind.NUMBER}


async def test_mariadb_values_stay_exact(maria):
    maria.db.run(
        "set sql_mode = ''",
        "create table t (flag tinyint(1), day date, sound date, money decimal(12,2))",
        "insert into t values (3, '0000-00-00', '1500-01-01', 19.99)",
    )
    rows = await maria.rows(await maria.view("select * from t"))
    assert rows == [(3, "0000-00-00", date(1500, 1, 1), Decimal("19.99"))]


async def test_sqlite_column_widens_from_chunk_to_chunk(lite):
    lite.numbered(8)
    lite.db.run("insert into t values (9, 2.5), (13, 'n/a')")
    rows = await lite.rows(await lite.view("select * from t", **SPLIT))
    assert [amount for _, amount in rows] == [*["10"] * 8, "2.5", "n/a"]


@pytest.mark.parametrize(
    ("sql", "reason", "fact"),
    [
        ("select 7 as n, 8 as n", "DUPLICATE_COLUMN", "named n"),
        ("select * from nowhere", "BAD_SQL", "nowhere"),
        ("select 1 / (n - 2) from generate_series(1, 3) n", "QUERY_FAILED", "division by zero"),
    ],
)
async def test_bad_query_fails_at_once_and_says_why(pg, sql, reason, fact):
    name = await pg.view(sql)
    failure = await pg.failure(name)
    assert (failure.reason, fact in failure.message) == (reason, True)
    assert (await pg.history(name))[0].attempt == 1


async def test_error_keeps_the_old_rows_and_stays_until_a_refresh_succeeds(lite):
    lite.numbered(3)
    name = await lite.view("select * from t")
    await lite.refresh(name)
    lite.db.run("alter table t rename to away")
    failure = await lite.failure(name)
    view = await lite.get(name)
    assert (view.state, view.last_error, view.row_count) == (View.STATE_FAILED, failure, 3)
    assert len(await lite.rows(name)) == 3
    lite.db.run("alter table away rename to t")
    await lite.refresh(name)
    assert not (await lite.get(name)).HasField("last_error")
    states = [refresh.state for refresh in await lite.history(name)]
    assert states == [Refresh.STATE_SUCCEEDED, Refresh.STATE_FAILED, Refresh.STATE_SUCCEEDED]


async def test_chunk_whose_session_ends_is_read_again(pg):
    pg.numbered(10)
    with pg.gate():
        name = await pg.view("select id, pass(amount) from t", key=["id"])
        started = (await pg.ask(name)).refresh
        pg.db.run(f"select pg_terminate_backend({(await pg.at_gate())[0]})")
    ended = await pg.ended(started.id)
    assert (ended.state, ended.attempt, ended.read_row_count) == (Refresh.STATE_SUCCEEDED, 1, 10)


async def test_lost_snapshot_is_planned_again(pg):
    pg.numbered(40)
    with pg.gate():
        name = await pg.view("select id, pass(amount) from t", key=["id"])
        started = (await pg.ask(name)).refresh
        await pg.at_gate(3)
        (holder,) = pg.sessions("state = 'idle in transaction'")
        pg.db.run(f"select pg_terminate_backend({holder}, 5000)", "update t set amount = 11")
    ended = await pg.ended(started.id)
    assert (ended.state, ended.attempt) == (Refresh.STATE_SUCCEEDED, 2)
    assert await pg.rows(name) == [(n, 11) for n in range(1, 41)]


async def test_cancelling_ends_statements_on_the_server_and_keeps_the_old_rows(pg):
    pg.numbered(10)
    with pg.gate():
        name = await pg.view("select id, pass(amount) from t", key=["id"])
    await pg.refresh(name)
    pg.db.run("delete from t where id > 8")
    with pg.gate():
        started = (await pg.ask(name)).refresh
        await pg.at_gate()
        assert (await pg.cancel(started.id)).state == Refresh.STATE_CANCELLED
        await pg.at_gate(0)
    assert len(await pg.rows(name)) == 10
    assert (await pg.get(name)).state == View.STATE_READY


async def test_wide_rows_are_cut_by_size_and_streamed_in_small_messages(pg):
    name = await pg.view("select n, repeat(md5(n::text), 90000) from generate_series(1, 4) n")
    table = await pg.table(name)
    assert [file.row_count for file in await pg.files(name)] == [2, 2]
    assert [batch.num_rows for batch in table.to_batches()] == [1, 1, 1, 1]
