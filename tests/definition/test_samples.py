import sqlite3
from contextlib import closing
from datetime import date
from importlib.resources import files

import pytest

from pressrun.definition.checks import check_report
from pressrun.definition.package import Package, PackageLimits
from pressrun_cli.samples.database import SAMPLE_CONNECTION, create_sample_database

TODAY = date(2028, 2, 29)
STARTERS = files("pressrun_catalog") / "starters"
STARTER_NAMES = ["aged-balance", "invoice", "plain-export", "sales-summary"]


@pytest.fixture(scope="module")
def database(tmp_path_factory):
    path = tmp_path_factory.mktemp("sample") / "sample.sqlite"
    create_sample_database(path, TODAY)
    with closing(sqlite3.connect(path)) as connection:
        yield connection


def one(database, sql):
    return database.execute(sql).fetchone()[0]


@pytest.mark.parametrize("name", STARTER_NAMES)
def test_a_starter_can_be_published_and_needs_no_parameter(name):
    report = check_report(Package.from_folder(STARTERS / name, PackageLimits()))

    assert report.name == name
    assert {source.connection for source in report.sources} == {SAMPLE_CONNECTION}
    assert not any(parameter.required for parameter in report.parameters)
    assert "## Limits" in (STARTERS / name / "NOTES.md").read_text(encoding="utf-8")


def test_the_demos_report_can_be_published_and_is_read_in_several_chunks(database):
    folder = files("pressrun_cli.samples") / "monthly-review"
    report = check_report(Package.from_folder(folder, PackageLimits()))
    lines = report.sources[0]
    month = {"from": "2028-01-01", "until": "2028-02-01"}

    assert [output.extension for output in report.outputs] == ["csv", "xlsx", "pdf"]
    assert lines.key == ("id",)
    assert len(database.execute(lines.sql.text, month).fetchall()) > 60_000


def test_the_books_add_up(database):
    unbalanced = """
        select count(*) from invoices i
        where net_cents <> (select sum(net_cents) from invoice_lines where invoice_id = i.id)
           or total_cents <> net_cents + tax_cents
           or total_cents < (select sum(amount_cents) from payments where invoice_id = i.id)
           or issued > (select min(paid) from payments where invoice_id = i.id)
    """

    assert one(database, unbalanced) == 0
    assert database.execute("pragma foreign_key_check").fetchall() == []


def test_the_company_grows_up_to_today_and_has_late_payers(database):
    revenue = dict(
        database.execute("select substr(issued, 1, 7), sum(net_cents) from invoices group by 1")
    )
    overdue = f"""
        select count(*) from invoices
        where due < '{TODAY}' and id not in (select invoice_id from payments)
    """

    assert one(database, "select max(issued) from invoices") == str(TODAY)
    assert one(database, "select max(paid) from payments") == str(TODAY)
    assert revenue["2026-12"] < revenue["2027-12"] > revenue["2028-01"]
    assert one(database, overdue) > 0


def test_generating_again_replaces_the_database_with_the_same_rows(database, tmp_path):
    path = tmp_path / "again.sqlite"
    with closing(sqlite3.connect(path)) as earlier:
        earlier.execute("create table invoices (stale)")

    create_sample_database(path, TODAY)

    with closing(sqlite3.connect(path)) as again:
        for table in ("customers", "invoices", "payments"):
            everything = f"select * from {table}"
            assert again.execute(everything).fetchall() == database.execute(everything).fetchall()
