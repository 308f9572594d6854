"""`views rows`, `runs rows`, `values`, views that read views in YAML, and `reports new`."""

from pathlib import Path

import openpyxl
import pdfplumber
import psycopg
import pytest

from tests.support.catalog import fresh_name


def pdf_text(path):
    with pdfplumber.open(path) as document:
        return " ".join(" ".join(page.extract_text() for page in document.pages).split())


def sheet_rows(path, sheet):
    return list(openpyxl.load_workbook(path)[sheet].values)


@pytest.fixture
def view(operator, shop):
    shop.execute("insert into orders values (4, 'O''Brien #2', null), (5, '', null)")
    operator.apply(
        f"{{kind: View, name: {shop.name}, connection: {shop.name}, "
        "sql: 'select id, town from orders'}"
    )
    return shop.name


def test_rows_and_values_of_a_view(operator, view):
    page = operator("views", "rows", view, "-f", "id ne 3", "-s", "id desc", "--limit", 3)
    named = operator.json(
        "views", "rows", view, "-f", 'town in "o\'brien #2" oslo', "--ignore-case"
    )

    assert page.rows == [["5", '""'], ["4", "O'Brien", "#2"], ["2", "NULL"]]
    assert "1 to 3 of 4 rows. --skip 3" in page.err
    assert [row["cells"][0]["text"] for row in named["rows"]] == ["3", "4"]
    assert operator("views", "values", view, "town", "-f", "id lt 3").rows == [
        ["NULL", "1"],
        ["Łódź", "1"],
    ]
    assert "COLUMN OP" in operator("views", "rows", view, "-f", "id>3", status=2).err


def test_rows_and_values_of_a_run(operator, view):
    body = f'<source name="all" view="{view}"/><query name="q">select 7 as n</query>'
    run = operator.json("run", operator.report("browsed", body))["id"]

    first = operator("runs", "rows", run, "--skip", 4)

    assert (first.rows, "all, q" in first.err) == ([["5", '""']], True)
    assert operator("runs", "values", run, "n", "--dataset", "q").rows == [["7", "1"]]


def test_apply_saves_a_view_after_those_that_it_reads(operator, shop):
    def reading(name, other):
        return f"kind: View\nname: {name}\nquery: |\n  <source name='a' view='{other}'/>\n---\n"

    top, middle, base = (fresh_name(each) for each in ("top", "middle", "base"))
    plain = f"{{kind: View, name: {base}, connection: {shop.name}, sql: select id from orders}}"
    files = reading(top, middle) + reading(middle, base) + plain

    assert operator.apply(files, "--dry-run").out.count("would be created") == 3
    assert operator.apply(files).out.count("created") == 3
    assert operator.apply(files).out.count("unchanged") == 3
    assert operator("views", "rows", top).rows == [["1"], ["2"], ["3"]]
    operator.write("cycle.yaml", reading("one", "two") + reading("two", "one"))
    assert "cannot read itself" in operator.refused("apply", "cycle.yaml")


@pytest.fixture
def sales(operator, postgres_url):
    """A connection and a view of one name. Each row is worth 1.25."""
    name = fresh_name("sales")
    with psycopg.connect(postgres_url, autocommit=True) as database:
        database.execute(
            "create table sales as select n as id, current_date - 9000 as founded,"
            " now() - n * interval '1 day' as placed, 'r' || n % 3 as region,"
            " 1.25 as amount from unnest(array[-2, 0, 3, 20, 60, 200, 500]) n"
        )
    operator.apply(
        f"{{kind: Connection, name: {name}, url: '{postgres_url}'}}\n---\n"
        f"{{kind: View, name: {name}, connection: {name}, sql: table sales, main_date: placed}}"
    )
    return name


def test_each_period_covers_its_rows(operator, sales):
    periods = {None: 3, "1d": 1, "7d": 2, "90d": 4, "12m": 5, "all": 7}
    for period, count in periods.items():
        name = f"last-{period}"
        operator("reports", "new", name, "--view", sales, *(["--period", period] if period else []))
        operator("run", f"./{name}", "--out", "out")

        totals = sheet_rows(f"out/{name}.xlsx", "Totals")
        assert totals == [("Amount", "Rows"), (1.25 * count, count)], period
        assert f"{1.25 * count:.2f}" in pdf_text(f"out/{name}.pdf")


def test_report_on_a_table_takes_options_and_another_number_of_days(operator, sales):
    table = ("--connection", sales, "--table", "public.sales")
    operator(
        "reports", "new", "r", *table, "--main-date", "PLACED", "--sum", "id", "--by", "amount"
    )

    operator("run", "./r", "-p", "days=100", "--out", "out")

    assert sheet_rows("out/r.xlsx", "Largest groups") == [("Amount", "Id", "Rows"), (1.25, 83, 4)]
    assert "Placed in the 100 days to" in pdf_text("out/r.pdf")


def test_report_on_a_mariadb_table(operator, mariadb, mariadb_url):
    with mariadb.connect(mariadb_url.rpartition("/")[2]) as database, database.cursor() as cursor:
        cursor.execute("create table `order` (day date, kind enum('a'), net decimal(6,2))")
        cursor.execute("insert into `order` values (current_date - interval 2 day, 'a', 2.5)")
        database.commit()
    name = fresh_name("maria")
    operator.apply(f"{{kind: Connection, name: {name}, url: '{mariadb_url}'}}")

    operator("reports", "new", "r", "--connection", name, "--table", "order")
    operator("run", "./r", "--out", "out")

    assert sheet_rows("out/r.xlsx", "Largest groups") == [("Kind", "Net", "Rows"), ("a", 2.5, 1)]


def test_odd_names_stay_text_and_a_period_may_have_no_rows(operator, shop):
    shop.execute(
        'create table "R&D <1>" ("when {x}" date, "a ""b"" [c]" integer, "row_count" text);'
        "insert into \"R&D <1>\" values ('2001-02-03', 5, '<b>');"
    )
    table = ("--connection", shop.name, "--table", "R&D <1>")
    for name, period in (("all", "all"), ("none", "12m")):
        operator("reports", "new", name, *table, "--period", period)
        operator("run", f"./{name}", "--out", "out")

    assert all(text in pdf_text("out/all.pdf") for text in ("When {x}", 'A "b" [c]', "<b>"))
    assert "There are no rows in this period." in pdf_text("out/none.pdf")


def test_without_a_date_it_covers_all_rows_and_refuses_a_period(operator, view):
    operator("reports", "new", "plain", "--view", view)
    operator("run", "./plain", "--out", "out")

    assert sheet_rows("out/plain.xlsx", "Totals") == [("Rows",), (5,)]
    new = ("reports", "new", "other", "--view", view)
    assert "--main-date" in operator.refused(*new, "--period", "7d")
    assert "suits --sum" in operator.refused(*new, "--sum", "town")
    assert "exists already" in operator.refused(*new, "--out", "plain")
    assert "orders?" in operator.refused(*new[:3], "--connection", view, "--table", "order")
    assert not Path("other").exists()
