"""`init`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from pressrun_cli.output import say


def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="Default: here.")] = Path(),
) -> None:
    """Start a project, with sample data to run it on.

    It has a connection, a view, a report and a schedule. No existing file is replaced.
    """
    from pressrun_cli.scaffold.project import create_project

    say("\n".join(f"Created {folder / name}" for name in create_project(folder)))
    say("\nNext:")
    if folder != Path():
        say(f"  cd {shlex.quote(str(folder))}")
    say(
        "  pressrun up                    # in a terminal of its own\n"
        "  pressrun apply .\n"
        "  pressrun run sales --out out"
    )
