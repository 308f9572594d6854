"""The tutorial, the README and the starters, with files and commands taken from the pages."""

import csv
import os
import re
import signal
import subprocess
import sys
from contextlib import suppress
from datetime import date, timedelta
from pathlib import Path

import openpyxl
import pdfplumber
import psycopg
import pytest

from tests.support.deployment import embedded
from tests.support.servers import free_port

ROOT = Path(__file__).parents[2]
README = (ROOT / "README.md").read_text("utf-8")
TUTORIAL = (ROOT / "docs/tutorial.md").read_text("utf-8")

_BLOCK = re.compile(r"(?:as `([^`]+)`:\n\n)?```(\w+)\n(.*?)```", re.DOTALL)
_UP = re.compile(r"^(?:PRESSRUN_(\w+)=(\S+) )?pressrun up\b.*\n", re.MULTILINE)


def blocks(page, language):
    return [text for _, kind, text in _BLOCK.findall(page) if kind == language]


def as_script(page):
    """What a reader does, in the page's order: save its files, and type its commands."""
    script = ""
    for path, kind, text in _BLOCK.findall(page):
        if path:
            script += f"mkdir -p {Path(path).parent}\ncat > {path} <<'END'\n{text}END\n"
        elif kind == "sh":
            script += text
    return script


def shell(pressrun, script):
    """`pressrun up` is left out: it is running, on a port of the test's own."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with (
        (pressrun.logs / "shell.log").open("w") as log,
        subprocess.Popen(
            ["bash", "-ec", _UP.sub("", script)],
            cwd=pressrun.folder,
            env={**pressrun.environment, "PATH": path},
            stdout=log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        ) as process,
    ):
        try:
            status = process.wait(170)
        finally:
            with suppress(ProcessLookupError):  # What a failed script left in the background.
                os.killpg(process.pid, signal.SIGKILL)
    printed = pressrun.log("shell")
    assert status == 0, printed
    return printed


def pdf_text(path):
    with pdfplumber.open(path) as pdf:
        return "\n".join(page.extract_text() for page in pdf.pages)


@pytest.fixture(scope="module")
def pressrun(tmp_path_factory):
    setting, value = _UP.search(TUTORIAL).groups()
    folder = tmp_path_factory.mktemp("pages") / "project"
    with embedded(folder, workers=1, delivery_backoff_seconds=1, **{setting: value}) as running:
        yield running


@pytest.fixture
def database(postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute(*blocks(TUTORIAL, "sql"))
        yield connection


@pytest.fixture(scope="module")
def project(pressrun):
    """What the README's `pressrun init` and the commands after it make."""
    (commands,) = [text for text in blocks(README, "sh") if "pressrun init" in text]
    activation, _, commands = commands.partition("\n")
    assert "activate" in activation
    shell(pressrun, f"mkdir readme && cd readme\n{commands}")
    return pressrun.folder / "readme/shop"


def test_tutorial_ends_with_last_months_pdf_and_its_notification(pressrun, database, postgres_url):
    script = as_script(TUTORIAL).replace("8900", str(free_port()))
    script = re.sub(r"postgresql://\S+", postgres_url, script)

    printed = shell(pressrun, f"mkdir tutorial && cd tutorial\n{script}")

    (run,) = pressrun.client().list_runs(schedule="monthly-revenue")
    since, until = (
        date.fromisoformat(run.message.parameters[n].values[0]) for n in ("from", "until")
    )
    assert since == (until - timedelta(days=1)).replace(day=1)
    sums = "select count(*), sum(total) from invoices where issued >= %s and issued < %s"
    count, total = database.execute(sums, (since, until)).fetchone()
    assert f"{count} {total:,.2f}" in pdf_text(pressrun.folder / "tutorial/inbox/revenue.pdf")
    assert "100 16,187.50" in pdf_text(pressrun.folder / "tutorial/trial/revenue.pdf")
    assert f"Revenue by country for {since}" in printed
    assert run.message.link in printed
    assert "accepted" in printed.splitlines()[-1].lower()


def test_readme_commands_give_three_files(project):
    with (project / "out/sales.csv").open(encoding="utf-8") as file:
        _, (region, invoices, _), *_ = csv.reader(file)

    assert openpyxl.load_workbook(project / "out/sales.xlsx").active["B2"].value == int(invoices)
    assert region in pdf_text(project / "out/sales.pdf")


def test_readme_report_runs_from_its_python_example(pressrun, project, database, postgres_url):
    database.execute("""
        update invoices set issued = '2026-12-31';
        insert into invoices (issued, country, total) values ('2027-01-01', 'Peru', 10.05)""")
    folder = pressrun.folder / "example"
    folder.mkdir()
    for name, text in (
        ("report.xml", *blocks(README, "xml")),
        ("start.py", *blocks(README, "python")),
        ("shop.yaml", f"{{kind: Connection, name: shop, url: '{postgres_url}', roles: [analyst]}}"),
    ):
        (folder / name).write_text(text, "utf-8")

    shell(pressrun, "cd example\npressrun apply shop.yaml .\npython start.py")

    assert (folder / "out/sales.csv").read_bytes() == b"country,revenue\r\nPeru,10.05\r\n"
    assert "Sales since 1 Jan 2027" in pdf_text(folder / "out/sales.pdf")


def test_every_starter_runs_on_the_sample_database(pressrun, project, offline, monkeypatch):
    names = ("aged-balance", "invoice", "plain-export", "sales-summary")
    monkeypatch.delenv("PRESSRUN_ADDRESS")
    monkeypatch.setenv("PRESSRUN_HOME", pressrun.environment["PRESSRUN_HOME"])
    assert tuple(row[0] for row in offline("reports", "starters").rows) == names
    for name in names:
        offline("reports", "starters", name, "--out", f"starters/{name}")
    offline("apply", "starters")

    client = pressrun.client()
    for started in [client.start(name) for name in names]:
        run = started.wait(timeout=90)
        run.raise_if_failed()
        assert min(output.row_count for output in run.message.outputs) > 0
