import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from typer.main import get_command

from pressrun_cli.main import app, main

PAGE = (Path(__file__).parents[2] / "docs" / "commands.md").read_text("utf-8")


def commands(command=None, path=()):
    command = command or get_command(app)
    if not hasattr(command, "commands"):
        return {path: command}
    visible = {name: inner for name, inner in command.commands.items() if not inner.hidden}
    return {
        k: v for name, inner in visible.items() for k, v in commands(inner, (*path, name)).items()
    }


def test_every_command_has_help_and_is_in_the_manual():
    found = commands()
    assert ("schedules", "next") in found
    assert [path for path, command in found.items() if not command.help] == []
    assert [path for path in found if not re.search(rf"`{' '.join(path)}[ `]", PAGE)] == []


def test_no_line_in_a_list_of_commands_is_cut_off(offline, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    for group in {path[:-1] for path in commands()}:
        assert not re.findall(r"^  .*\.\.\.$", offline(*group, "--help").out, re.MULTILINE)


def test_help_imports_nothing_heavy():
    script = """
import contextlib, json, sys
from pressrun_cli.main import main
for arguments in (["--help"], ["views", "--help"], ["run", "-h"]):
    with contextlib.suppress(SystemExit):
        main(arguments)
print(json.dumps(sorted({name.partition(".")[0] for name in sys.modules})))
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    loaded = set(json.loads(done.stdout.splitlines()[-1]))
    assert "--no-wait" in done.stdout
    assert not loaded & {"grpc", "pydantic_settings", "pyarrow", "duckdb", "yaml", "sqlalchemy"}
    assert {name for name in loaded if name.startswith("pressrun_")} == {"pressrun_cli"}


def test_version(offline):
    assert re.fullmatch(r"pressrun \d+\.\d+\.\d+\S*\n", offline("--version").out)


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["run"], "REPORT"),
        (["run", "sales", "-p", "from"], "NAME=VALUE"),
        (["run", "sales", "-l", "a=1", "-l", "a=2"], "more than once"),
        (["runs", "list", "--state", "done"], "succeeded"),
        (["views", "read", "orders", "--out", "orders.xlsx"], ".parquet"),
        (["views", "watermark", "orders", "--set", "2027-01-01", "--clear"], "not both"),
        (["principals", "update", "ana"], "what to change"),
        (["reports", "export", "sales@1", "--draft"], "no version"),
        (["viwes"], "views"),
    ],
)
def test_wrong_usage_exits_with_2(offline, arguments, named):
    printed = offline(*arguments, status=2)
    assert named in printed.err
    assert not printed.out


def test_a_server_that_is_away_is_named(offline):
    assert os.environ["PRESSRUN_ADDRESS"] in offline.refused("run", "./" + offline.report("r"))


def test_an_argument_that_is_not_unicode_is_refused(offline):
    assert "UTF-8" in offline.refused("views", "get", "caf\udce9")


def test_a_bad_setting_is_named(offline, monkeypatch):
    monkeypatch.setenv("PRESSRUN_CLIENT_CALL_SECONDS", "soon")
    assert "PRESSRUN_CLIENT_CALL_SECONDS" in offline.refused("whoami")


def test_a_defect_is_one_line_unless_debugging(capsys, monkeypatch):
    monkeypatch.setattr("pressrun_scheduler.calendar.parse_zone", lambda _: 1 / 0)
    with pytest.raises(SystemExit, match="1"):
        main(["schedules", "next", "0 6 * * *"])
    assert capsys.readouterr().err.startswith("error: ZeroDivisionError")
    monkeypatch.setenv("PRESSRUN_LOG_LEVEL", "debug")
    with pytest.raises(ZeroDivisionError):
        main(["schedules", "next", "0 6 * * *"])


@pytest.mark.parametrize(
    ("cron", "after", "due"),
    [
        ("15 1 * * *", "2027-11-06T12:00", ["2027-11-07T05:15:00Z", "2027-11-07T06:15:00Z"]),
        ("30 2 * * *", "2027-03-13T00:00:00Z", ["2027-03-13T07:30:00Z", "2027-03-15T06:30:00Z"]),
    ],
)
def test_next_follows_clock_changes(offline, cron, after, due):
    options = ["--zone", "America/New_York", "--after", after, "--count", 2]
    lines = offline("schedules", "next", cron, *options).out.splitlines()
    assert [line.split()[0] for line in lines] == due


def test_next_refuses_what_is_never_due(offline):
    assert "0 5 31 4 *" in offline.refused("schedules", "next", "0 5 31 4 *")
    assert "Europe/London" in offline.refused(
        "schedules", "next", "0 5 * * *", "--zone", "Europe/Londn"
    )


def test_check_reports_each_folder_and_fails_if_any_does(offline):
    offline.report("good")
    offline.report("bad", '<query name="q">select 1</query>\n<transform dataset="q">if</transform>')
    printed = offline("reports", "check", "project", status=1)
    assert printed.out == "project/good: good is valid, with 1 output\n"
    assert re.match(r"error: project/bad: .*report.xml, line 2", printed.err)
    offline("reports", "check", "project/good/report.xml")
    assert "nowhere is not a folder" in offline.refused("reports", "check", "nowhere")


def test_init_replaces_nothing(offline):
    offline.write("mine/sales/report.xml", "my own")
    assert "report.xml exists already" in offline.refused("init", "mine")
    assert [path.name for path in Path("mine").rglob("*.*")] == ["report.xml"]
    assert Path("mine/sales/report.xml").read_text() == "my own"
