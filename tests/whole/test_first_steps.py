"""What a newcomer meets first: the demo from a built wheel, and the usual mistakes."""

import os
import socket
import sqlite3
import subprocess
import sys
import zipfile
from contextlib import closing
from pathlib import Path

import openpyxl
import pdfplumber
import pytest

from tests.support.deployment import Deployment, embedded
from tests.support.servers import free_port

ROOT = Path(__file__).parents[2]


def test_demo_runs_from_a_built_wheel_with_no_other_program(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(tmp_path / "site")
    environment = {**os.environ, "PYTHONPATH": str(tmp_path / "site"), "PATH": ""}

    done = subprocess.run(
        [sys.executable, "-m", "pressrun_cli", "demo", "--out", "out"],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )

    assert (done.returncode, done.stderr) == (0, "")
    saved = {path.suffix: path for path in (tmp_path / "out").iterdir()}
    assert set(saved) == {".csv", ".xlsx", ".pdf"}
    assert all(str(path) in done.stdout for path in saved.values())
    assert openpyxl.load_workbook(saved[".xlsx"]).active.max_row > 1
    with pdfplumber.open(saved[".pdf"]) as pdf:
        assert len(pdf.pages) == 2


@pytest.fixture(scope="module")
def pressrun(tmp_path_factory):
    folder = tmp_path_factory.mktemp("mistakes") / "project"
    with embedded(folder, workers=1, task_retry_seconds=0.05) as running, socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with closing(sqlite3.connect(folder / "shop.sqlite")) as database:
            database.execute("create table orders (id integer)")
        (folder / "connections.yaml").write_text(
            "kind: Connection\nname: shop\nurl: sqlite:///shop.sqlite\n---\n"
            "kind: Connection\nname: gone\n"
            f"url: postgresql://me:hush@127.0.0.1:{deaf.getsockname()[1]}/shop\n"
        )
        running.command("apply", "connections.yaml")
        yield running


def report(pressrun, name, sql, connection="shop", before=""):
    (pressrun.folder / name).mkdir()
    (pressrun.folder / name / "report.xml").write_text(
        f'<report name="{name}">{before}\n'
        f'<source name="rows" connection="{connection}">{sql}</source>\n'
        '<csv name="rows" dataset="rows"/></report>'
    )
    return name


def one_message(pressrun, *arguments):
    done = pressrun.command(*arguments, status=1)
    assert "Traceback" not in done.stderr
    (message,) = [line for line in done.stderr.splitlines() if line.startswith("error: ")]
    assert done.stderr.splitlines()[-1] == message
    return message


def test_wrong_definition_names_its_line_and_the_remedy(pressrun):
    message = one_message(pressrun, "apply", report(pressrun, "wrong", "select 1 where 1 < 2"))

    assert "report.xml" in message
    assert "2" in message
    assert "CDATA" in message


def test_missing_parameter_is_named(pressrun):
    declared = '<parameter name="since" type="DATE"/>'
    pressrun.command("apply", report(pressrun, "needy", "select :since as d", before=declared))

    assert "since" in one_message(pressrun, "run", "needy")


def test_bad_sql_gives_the_databases_own_words(pressrun):
    folder = report(pressrun, "misspelt", "select * from odrers")

    assert "no such table: odrers" in one_message(pressrun, "run", f"./{folder}")


def test_unreachable_database_is_named_without_its_password(pressrun):
    folder = report(pressrun, "lonely", "select 1 as n", connection="gone")

    message = one_message(pressrun, "run", f"./{folder}")

    assert "127.0.0.1" in message
    assert "hush" not in message + pressrun.log("up")


def test_file_outside_the_roots_is_refused_with_its_place_said_once(pressrun):
    (pressrun.folder / "far.yaml").write_text(
        "{kind: Connection, name: far, url: 'sqlite:///../x'}"
    )

    message = one_message(pressrun, "apply", "far.yaml")

    assert message.startswith('error: far.yaml, line 1: Connection far: "x" leads outside')


def test_second_up_on_a_home_in_use_is_refused_and_a_restart_keeps_everything(pressrun):
    assert "already running" in one_message(pressrun, "up", "--port", 0)

    pressrun.restart("up")

    assert pressrun.command("apply", "connections.yaml").stdout.count("unchanged") == 2


def test_port_in_use_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken, Deployment(tmp_path / "p") as second:
        port = taken.getsockname()[1]

        assert str(port) in one_message(second, "up", "--port", port)


def test_server_that_is_not_running_gets_the_command_that_starts_it(tmp_path):
    address = f"127.0.0.1:{free_port()}"
    with Deployment(tmp_path / "p", address=address, token="pr_any") as nothing:
        message = one_message(nothing, "run", "sales")

    assert address in message
    assert "pressrun up" in message
