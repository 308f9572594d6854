import csv
import sqlite3
from contextlib import closing
from decimal import Decimal
from pathlib import Path

# Each names those that follow it, so they can be applied only in another order.
RESOURCES = """
{kind: Schedule, name: daily, report: sales, cron: "0 6 * * *", run_as: bot, recipients: [hook]}
---
{kind: Recipient, name: hook, principal: bot, webhook: {url: "http://127.0.0.1/", secret: first}}
---
{kind: Folder, name: board, roles: [finance]}
---
{kind: Principal, name: bot, bot: true, roles: [analyst, finance]}
---
{kind: Role, name: finance}
"""
SECOND_VERSION = '<query name="q">select 2 as n</query>'


def outcomes(printed):
    return dict(line.split(": ", 1) for line in printed.out.splitlines())


def project(commands, resources=RESOURCES):
    commands.report("sales")
    commands.write("project/resources.yaml", resources)
    return "project"


def version(commands):
    return commands.json("schedules", "get", "daily")["version"]


def test_a_new_project_runs(operator, shared_up):
    folder = shared_up.folder / "new project 100%"
    operator("init", folder)
    operator("apply", folder)
    operator("run", "sales", "--out", "out")

    with closing(sqlite3.connect(folder / "sample.sqlite")) as database:
        (cents,) = database.execute("select sum(net_cents) from invoices").fetchone()
    rows = csv.DictReader(Path("out/sales.csv").read_text("utf-8-sig").splitlines())
    assert sum(Decimal(row["revenue"]) for row in rows) * 100 == cents
    assert {path.suffix for path in Path("out").iterdir()} == {".csv", ".xlsx", ".pdf"}
    assert all("unchanged" in line for line in operator("apply", folder).out.splitlines())


def test_apply_orders_resources_and_changes_nothing_the_second_time(tenant):
    assert list(outcomes(tenant("apply", project(tenant))).items()) == [
        ("Role finance", "created"),
        ("Principal bot", "created"),
        ("Folder board", "created"),
        ("Recipient hook", "created"),
        ("Report sales", "published as version 1"),
        ("Schedule daily", "created"),
    ]
    before = tenant.json("schedules", "get", "daily")
    again = outcomes(tenant("apply", "project"))
    assert set(again.values()) == {"unchanged", "unchanged, at version 1"}
    assert tenant.json("schedules", "get", "daily")["update_time"] == before["update_time"]


def test_a_dry_run_of_a_new_project_saves_nothing(tenant):
    planned = outcomes(tenant("apply", project(tenant), "--dry-run"))
    assert len(planned) == 6
    assert planned["Role finance"] == "would be created"
    assert planned["Principal bot"] == "would be created (not fully checked: needs finance)"
    assert planned["Report sales"] == "would be published as version 1"
    for group in ("reports", "folders", "recipients", "schedules"):
        assert tenant.json(group, "list") == []


def test_a_dry_run_shows_what_differs_and_no_secret(tenant):
    tenant("apply", project(tenant))
    changed = RESOURCES.replace("0 6", "0 7").replace("first", "second")
    printed = tenant("apply", project(tenant, changed), "--dry-run").out
    assert "Schedule daily: would be updated\n  cron: 0 6 * * * -> 0 7 * * *\n" in printed
    assert "Recipient hook: would be updated\n  a secret" in printed
    assert "Role finance: unchanged" in printed
    assert "second" not in printed
    assert tenant.json("schedules", "get", "daily")["cron"] == "0 6 * * *"


def test_a_dry_run_still_finds_mistakes(tenant):
    for wrong, right in (("0 66 * * *", "0 6 * * *"), ("run_as: nobody", "run_as: bot")):
        folder = project(tenant, RESOURCES.replace(right, wrong))
        error = tenant.refused("apply", folder, "--dry-run")
        assert "resources.yaml, line 2: Schedule daily" in error
        assert wrong.removeprefix("run_as: ") in error


def test_schedules_stay_on_their_version_until_they_are_moved(tenant):
    tenant("apply", project(tenant))
    folder = tenant.report("sales", SECOND_VERSION)
    assert (
        "Schedule daily: would be"
        in tenant("apply", "project", "--move-schedules", "--dry-run").out
    )
    assert "daily: left on version 1 of sales; --move-schedules" in tenant("apply", "project").out
    assert version(tenant) == 1
    assert "daily: moved to version 2" in tenant("apply", folder, "--move-schedules").out
    assert version(tenant) == 2


def test_a_schedules_file_alone_moves_it_unless_it_is_pinned(tenant):
    tenant("apply", project(tenant))
    tenant("reports", "publish", tenant.report("sales", SECOND_VERSION))
    pinned = RESOURCES.replace("report: sales", "report: sales, version: 1")
    assert "as its file says" in tenant.apply(pinned, "--move-schedules").out
    assert version(tenant) == 1
    tenant.apply(RESOURCES, "--move-schedules")
    assert version(tenant) == 2


def test_a_mistake_in_a_report_changes_nothing(tenant):
    project(tenant)
    tenant.report("wrong", '<query name="q">select :undeclared</query>')
    assert "project/wrong: " in tenant.refused("apply", "project")
    assert tenant.json("reports", "list") == []
    assert "finance" not in tenant("roles", "list").out
