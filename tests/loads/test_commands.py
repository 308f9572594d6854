"""`pressrun loads`, and the price example."""

import re
import sqlite3
from contextlib import closing
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_the_price_example_does_what_its_page_says(operator, shared_up):
    page = (ROOT / "examples/prices/README.md").read_text("utf-8")
    rows = re.findall(r"\| (\w+) \| (\w+) \| [\d.]+ \| ([\d.]+) \| ([\d-]+) \|", page)

    operator("apply", ROOT / "examples/prices")
    for _ in range(2):
        operator("loads", "run", "sample-prices")
        assert operator("loads", "run", "price-rise").out.startswith("replace-prices: 4 rows in ")

    with closing(sqlite3.connect(shared_up.folder / "prices.sqlite")) as database:
        assert database.execute("select * from price_list order by 1, 2").fetchall() == rows
    assert len(rows) == 5


def test_a_load_is_applied_run_inspected_and_deleted(operator, shop):
    name = shop.name
    resources = f"""
        kind: Load
        name: {name}
        target: {name}-copy
        steps:
          - name: orders
            connection: {name}
            sql: select * from orders where changed >= :updated_from and changed < :updated_to
            table: orders
            key: id
          - {{name: broken, after: orders, script: delete from absent}}
        ---
        {{kind: Connection, name: {name}-copy, url: "sqlite:///{name}-copy.sqlite", writable: true}}
    """
    assert f"Load {name}: created" in operator.apply(resources).out
    assert f"Load {name}: unchanged" in operator.apply(resources).out
    assert operator("loads", "time", name).rows == [["orders", "-"], ["broken", "-"]]

    printed = operator("loads", "run", name, status=1)
    assert printed.out.startswith("orders: 3 rows in ")
    assert "Step broken: Line 1 of the script" in printed.err
    set_time = operator("loads", "time", name, "orders", "--set", "2020-01-03").out
    assert (
        set_time == operator("loads", "time", name, "orders").out == "2020-01-03T00:00:00+00:00\n"
    )
    operator("loads", "run", name, "--no-wait")
    assert operator.json("loads", "watch", name, status=1)["steps"][0]["row_count"] == "1"
    assert "has no time" in operator("loads", "time", name, "orders", "--clear").err
    operator("loads", "time", name, "--clear", status=2)

    assert [row[1] for row in operator("loads", "history", name).rows] == ["failed"] * 2
    assert [name, "failed"] in [row[:2] for row in operator("loads", "list").rows]
    assert "delete from absent" in operator("loads", "get", name).out
    assert "is not running" in operator.refused("loads", "cancel", name)
    operator("loads", "delete", name)
    assert name in operator.refused("loads", "get", name)
