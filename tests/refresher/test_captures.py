"""What a run's capture reads, and what its snapshot names."""

from datetime import date
from decimal import Decimal

from pressrun.api.renderer.v1.run_pb2 import CancelRunRequest, Run
from pressrun.api.renderer.v1.run_pb2_grpc import RunServiceStub
from tests.sources.databases import Database

tuples = Database.tuples


async def test_sources_views_and_queries_become_datasets(pg):
    pg.numbered(10)
    stored = await pg.view("select id, amount * 2 as twice from t", key=["id"])
    live = await pg.view("select count(*) as n from t", interval="live")
    run = await pg.start(
        f"""<parameter name="least" type="INTEGER"/>
        <source name="a" connection="SHOP" key="id">select * from t where id >= :least</source>
        <source name="b" view="{stored}" order="id desc"/>
        <source name="c" view="{live}"/>
        <query name="d">select sum(twice) as total from a join b using (id)</query>
        <query name="e">select total + n + :least as x from d, c</query>""",
        least=3,
    )
    found = await pg.datasets(run)
    assert tuples(found["a"]) == [(n, 10) for n in range(3, 11)]
    assert tuples(found["b"]) == [(n, 20) for n in range(10, 0, -1)]
    assert (tuples(found["c"]), tuples(found["d"]), tuples(found["e"])) == (
        [(10,)],
        [(160,)],
        [(173,)],
    )


async def test_snapshot_names_a_stored_views_files_without_copying_them(lite):
    lite.numbered(6)
    name = await lite.view("select * from t")
    await lite.refresh(name)
    lite.db.run("delete from t")
    run = await lite.start(f'<source name="a" view="{name}"/>')
    assert (await lite.datasets(run))["a"].num_rows == 6
    assert list((await lite.snapshot(run)).datasets["a"].files) == await lite.files(name)


async def test_sources_and_live_views_on_one_connection_see_one_snapshot(pg):
    pg.numbered(9)
    live = await pg.view("select sum(amount) as total from t", interval="live", time_zone="Japan")
    with pg.gate():
        run = await pg.start(
            f"""<source name="a" connection="SHOP" key="id">select id, pass(amount) from t</source>
            <source name="b" connection="SHOP">select count(*) from t</source>
            <source name="c" view="{live}"/>"""
        )
        await pg.at_gate(3)
        pg.db.run("delete from t where id > 4")
    found = await pg.datasets(run)
    assert (found["a"].num_rows, tuples(found["b"]), tuples(found["c"])) == (9, [(9,)], [(90,)])


async def test_sources_use_the_reports_zone(pg):
    run = await pg.start(
        """<source name="a" connection="SHOP">
        select (timestamptz '2027-01-31 23:30Z')::date as day</source>""",
        attributes='timeZone="Pacific/Auckland"',
    )
    assert tuples((await pg.datasets(run))["a"]) == [(date(2027, 2, 1),)]


async def test_order_on_a_view_keeps_types_ties_and_every_digit(pg):
    big = 10**44
    numbers = [big + 1, None, -big, Decimal("9.5"), big, -big - 1, 10, Decimal("9.5")]
    pg.db.run("create table t (id integer, n numeric)")
    pg.db.insert("t", list(enumerate(numbers)))
    name = await pg.view("select * from t order by id")
    found = await pg.datasets(await pg.start(f'<source name="a" view="{name}" order="N"/>'))
    assert found["a"].column("id").to_pylist() == [5, 2, 3, 7, 6, 4, 0, 1]
    assert found["a"].column("n")[0].as_py() == str(-big - 1)
    assert found["a"].schema.equals((await pg.table(name)).schema, check_metadata=True)


async def test_parameters_leave_the_rest_of_the_sql_as_written(pg):
    awkward = "o'clock' || 'x"
    run = await pg.start(
        """<parameter name="x" type="STRING"/><parameter name="day" type="STRING"/>
        <source name="a" connection="SHOP">select 'see :note' as a, $$ :y $$ as b, 11 % 4 as c,
        '5%s' as d, 'Save $1 today' as e, :x as f, :day::date as g, ';' as h; -- last year's :old
        </source>""",
        x=awkward,
        day="2027-01-31",
    )
    assert tuples((await pg.datasets(run))["a"]) == [
        ("see :note", " :y ", 3, "5%s", "Save $1 today", awkward, date(2027, 1, 31), ";")
    ]


async def test_empty_list_matches_no_row_and_its_negation_every_row(shop):
    shop.numbered(3)
    run = await shop.start(
        """<parameter name="ids" type="INTEGER" list="true"/>
        <source name="a" connection="SHOP">select * from t where id in :ids</source>
        <source name="b" connection="SHOP">select * from t where id not in :ids</source>""",
        ids=[],
    )
    found = await shop.datasets(run)
    assert (found["a"].shape, found["b"].shape) == ((0, 2), (3, 2))


async def test_sources_see_one_snapshot_and_their_own_zones_with_a_single_session(pg):
    await pg.account.connection(pg.connection, pg.db.url, max_sessions=1)
    pg.numbered(9)
    day = "(timestamptz '2027-01-31 23:30Z')::date"
    live = await pg.view(f"select count(*), {day} from t", interval="live", time_zone="Japan")
    with pg.gate():
        run = await pg.start(
            f"""<source name="a" connection="SHOP" key="id">select id, pass(amount) from t</source>
            <source name="b" view="{live}"/>
            <source name="c" connection="SHOP">select count(*), {day} from t</source>
            <source name="d" connection="SHOP">select * from t</source>
            <query name="e"><from dataset="d"/><measure name="n">SUM(amount)</measure></query>"""
        )
        assert await pg.at_gate() == pg.sessions()
        pg.db.run("delete from t where id > 4")
    found = await pg.datasets(run)
    assert (found["a"].num_rows, tuples(found["e"])) == (9, [(90,)])
    assert tuples(found["b"]) + tuples(found["c"]) == [
        (9, date(2027, 2, 1)),
        (9, date(2027, 1, 31)),
    ]

    broken = await pg.start(
        """<source name="a" connection="SHOP">select 1</source>
        <source name="b" connection="SHOP">select 1 / (id - 1) from t</source>"""
    )
    assert (await pg.finished(broken)).failure.message.startswith("Source b: ")


async def test_failure_names_the_source_or_the_query(lite):
    good = '<source name="a" connection="SHOP">select 1 as n</source>'
    bad_source = '<source name="b" connection="SHOP">select * from nowhere</source>'
    bad_query = '<query name="q">select missing from a</query>'
    for body, start, fact in (
        (bad_source, "Source b: ", "nowhere"),
        (bad_query, "Query q: ", "missing"),
    ):
        ended = await lite.finished(await lite.start(good + body))
        assert ended.state == Run.STATE_FAILED
        assert ended.failure.message.startswith(start)
        assert fact in ended.failure.message


async def test_run_needs_the_views_and_logins_of_its_principal(lite):
    lite.numbered(1)
    closed = await lite.view("select * from t")
    analyst = await lite.account.principal(roles=["analyst"])
    ended = await lite.finished(await lite.start(f'<source name="a" view="{closed}"/>', analyst))
    assert ended.failure.reason == "VIEW_NOT_SHARED"

    await lite.account.connection(lite.connection, lite.db.url, roles=["finance"])
    source = '<source name="a" connection="SHOP">select * from t</source>'
    ended = await lite.finished(await lite.start(source, analyst))
    assert ended.failure.reason == "LOGIN_NOT_HELD"


async def test_cancelling_a_run_ends_its_statements(pg):
    pg.numbered(1)
    with pg.gate():
        run = await pg.start('<source name="a" connection="SHOP">select pass(id) from t</source>')
        await pg.at_gate()
        await RunServiceStub(pg.account.channel).CancelRun(CancelRunRequest(id=run.id))
        assert await pg.at_gate(0) == []
