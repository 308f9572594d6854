import csv
from pathlib import Path

import pyarrow.parquet as pq


def view(commands, shop, suffix="", sql="select * from orders", more=""):
    name = f"{shop.name}{suffix}"
    commands.apply(f"{{kind: View, name: {name}, connection: {shop.name}, sql: '{sql}', {more}}}")
    return name


def test_a_view_is_refreshed_read_and_deleted(operator, shop):
    name = view(operator, shop)
    assert operator("views", "refresh", name).out.startswith(f"{name}: 3 rows")
    assert "refreshed recently" in operator("views", "refresh", name).out
    shop.execute("insert into orders (id, town) values (4, 'Bern')")
    operator("views", "refresh", name, "--full", "--no-wait")
    assert operator.json("views", "watch", name)["row_count"] == "4"
    assert [row[1] for row in operator("views", "history", name).rows] == ["succeeded"] * 2
    assert [name, "ready"] in [row[:2] for row in operator("views", "list").rows]

    operator("views", "read", name, "--out", "o.parquet")
    assert pq.read_table("o.parquet")["town"].to_pylist() == ["Łódź", None, "Oslo", "Bern"]
    operator("views", "read", name, "--out", "o.csv")
    rows = csv.DictReader(Path("o.csv").read_text("utf-8-sig").splitlines())
    assert [row["town"] for row in rows] == ["Łódź", "", "Oslo", "Bern"]

    assert operator.json("views", "archive", name)["state"] == "STATE_ARCHIVED"
    assert operator.json("views", "restore", name)["state"] == "STATE_READY"
    operator("views", "delete", name)
    assert name in operator.refused("views", "get", name)


def test_a_failed_refresh_stops_no_other_and_spoils_no_file(operator, shop):
    broken, sound = view(operator, shop, "-a", "select * from absent"), view(operator, shop, "-b")
    printed = operator("views", "refresh", broken, sound, status=1)
    assert printed.out.startswith(f"{sound}: 3 rows")
    assert printed.err.startswith(f"error: The refresh of {broken} failed")
    operator.refused("views", "read", broken, "--out", operator.write("out/o.csv", "yesterday"))
    assert [path.read_text() for path in Path("out").iterdir()] == ["yesterday"]


def test_keys_that_a_refresh_left_out_are_named(operator, shop):
    script = 'if input.id == 2 then error("no town") end emit(input.id, {id = input.id})'
    name = view(operator, shop, more=f"key: id, on_error: collect, map: '{script}'")
    printed = operator("views", "refresh", name)
    assert printed.out.startswith(f"{name}: 2 rows")
    assert "lacks the rows of 1 key" in printed.err
    assert "no town" in printed.err


def test_a_refresh_is_cancelled(operator, shop):
    endless = (
        "with recursive n(i) as (select 1 union all select i + 1 from n) select max(i) as i from n"
    )
    name = view(operator, shop, sql=endless)
    assert "not being refreshed" in operator.refused("views", "cancel", name)
    operator("views", "refresh", name, "--no-wait")
    assert operator.json("views", "cancel", name)["state"] == "STATE_CANCELLED"
    operator.refused("views", "watch", name)


def test_a_watermark_is_shown_set_and_cleared(operator, shop):
    name = view(operator, shop, more="mode: partial, key: id, modified_column: changed")
    operator("views", "refresh", name)
    assert operator("views", "watermark", name).out.startswith("2020-01-03")
    operator("views", "watermark", name, "--set", "2020-01-02")
    assert operator.json("views", "watermark", name)["time"].startswith("2020-01-02")
    assert not operator("views", "watermark", name, "--clear").out


def test_timed_refreshes_are_suspended_and_resumed(tenant):
    tenant("views", "timed-refreshes", "--suspend")
    assert tenant.json("views", "timed-refreshes") == {"suspended": True}
    assert tenant("views", "timed-refreshes", "--resume").out == "Timed refreshes: on\n"


def test_a_connection_is_tested_and_explored(operator, shop):
    assert "SQLite" in operator("connections", "test", shop.name).out
    assert operator("connections", "tables", shop.name).rows == [
        ["orders", "table", "id,", "town,", "changed"]
    ]
    columns = operator.json("connections", "tables", shop.name, "orders")["columns"]
    assert columns[1] == {"name": "town", "type": "TEXT", "nullable": True}
    assert "Did you mean orders?" in operator.refused("connections", "tables", shop.name, "order")
    assert f"{shop.name}.sqlite" in operator("connections", "list").out
    operator("connections", "delete", shop.name)
    operator.refused("connections", "get", shop.name)
