"""One `pressrun up` for the tests of the commands and the client, and commands run in-process."""

import json
import secrets
import sqlite3
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from textwrap import dedent

import pytest
import typer.main

# Bodies of reports. The first fails for an n over 127, and the second runs until it is cancelled.
ECHO = '<parameter name="n" type="INTEGER"/><query name="q">select cast(:n as tinyint) as n</query>'
ENDLESS = (
    '<query name="q">select 1 as n</query><transform dataset="q">while true do end</transform>'
)
# Typer builds the whole tree of commands at each call, which costs more than most commands do.
_built_once = cache(typer.main.get_command)


@dataclass(frozen=True)
class Printed:
    out: str
    err: str

    @property
    def rows(self):
        """A table's lines below its heading, each split at spaces."""
        return [line.split() for line in self.out.splitlines()[1:]]


class Commands:
    """`commands("runs", "list")` goes through `main`, in a folder of the test's own."""

    def __init__(self, capsys):
        self._capsys = capsys

    def __call__(self, *arguments, status=0):
        from pressrun_cli.main import main

        with pytest.raises(SystemExit) as ended:
            main([str(argument) for argument in arguments])
        printed = Printed(*self._capsys.readouterr())
        assert ended.value.code == status, f"{arguments}:\n{printed.out}\n{printed.err}"
        assert "a defect in Pressrun" not in printed.err
        return printed

    def json(self, *arguments, status=0):
        return json.loads(self(*arguments, "--json", status=status).out)

    def refused(self, *arguments):
        """The one line of its error."""
        lines = self(*arguments, status=1).err.splitlines()
        (line,) = [line for line in lines if not line.startswith("warning: ")]
        assert line.startswith("error: ")
        return line

    def write(self, path, text):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(dedent(text), "utf-8")
        return path

    def report(self, name, body='<query name="q">select 1 as n</query>', attributes=""):
        """Writes a report folder that saves the dataset `q` as `rows.csv`."""
        xml = f'<report name="{name}" {attributes}>{body}<csv name="rows" dataset="q"/></report>'
        self.write(f"project/{name}/report.xml", xml)
        return f"project/{name}"

    def apply(self, text, *options):
        return self("apply", self.write("project/resources.yaml", text), *options)


@dataclass(frozen=True)
class Shop:
    """A SQLite database behind a connection. `orders` has three rows."""

    name: str
    path: Path

    def execute(self, script):
        with closing(sqlite3.connect(self.path)) as database:
            database.executescript(script)


@pytest.fixture(scope="session")
def shared_up(tmp_path_factory):
    from tests.support.deployment import embedded

    folder = tmp_path_factory.mktemp("up") / "files"
    with embedded(folder, workers=1, webhook_allow="127.0.0.0/8") as deployment:
        yield deployment


@pytest.fixture
def offline(capsys, monkeypatch, tmp_path):
    """Commands, with an address of the test's own at which nothing listens."""
    from tests.support.servers import free_port

    monkeypatch.setattr(typer.main, "get_command", _built_once)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PRESSRUN_ADDRESS", f"127.0.0.1:{free_port()}")
    return Commands(capsys)


@pytest.fixture
def operator(offline, shared_up, monkeypatch):
    """Commands as the first account's administrator, who is found through the home."""
    monkeypatch.delenv("PRESSRUN_ADDRESS")
    monkeypatch.setenv("PRESSRUN_HOME", shared_up.environment["PRESSRUN_HOME"])
    return offline


@pytest.fixture
def tenant(operator, monkeypatch):
    """Commands as the administrator of a new, empty account."""
    token = operator("accounts", "create", f"account-{secrets.token_hex(4)}").out.strip()
    monkeypatch.setenv("PRESSRUN_TOKEN", token)
    return operator


@pytest.fixture
def shop(operator, shared_up):
    """In the first account, which tests share: name other resources after it."""
    name = f"shop-{secrets.token_hex(4)}"
    made = Shop(name, shared_up.folder / f"{name}.sqlite")
    made.execute(
        """
        create table orders (id integer primary key, town text, changed timestamp);
        insert into orders values (1, 'Łódź', '2020-01-01 10:00:00'),
            (2, null, '2020-01-02 10:00:00'), (3, 'Oslo', '2020-01-03 10:00:00');
        """
    )
    operator.apply(f"{{kind: Connection, name: {name}, url: 'sqlite:///{name}.sqlite'}}")
    return made
