"""`apply`."""

from pathlib import Path
from typing import Annotated

import typer

from pressrun_cli.calls import client
from pressrun_cli.output import note, say


def apply(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH", help="YAML files, report folders, or folders of both."),
    ],
    move_schedules: Annotated[
        bool,
        typer.Option("--move-schedules", help="Move schedules to their reports' newest versions."),
    ] = False,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Show what would change, and change nothing.")
    ] = False,
) -> None:
    """Create or update resources, and publish reports.

    Applying twice changes nothing, and nothing is ever deleted. ${NAME} in a YAML value comes
    from the environment.
    """
    from pressrun_cli.resources.applying import Applier
    from pressrun_cli.resources.files import read_project

    project = read_project(paths)
    if not (project.resources or project.reports):
        note("These files describe no resources.")
    Applier(client().channel, say, move_schedules, dry_run).apply(project)
