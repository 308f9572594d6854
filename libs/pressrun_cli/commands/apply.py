"""`apply`."""

from pathlib import Path
from typing import Annotated

import typer


def apply(
    paths: Annotated[
        list[Path],
        typer.Argument(metavar="PATH...", help="YAML files, report folders, or folders of both."),
    ],
    move_schedules: Annotated[
        bool,
        typer.Option("--move-schedules", help="Move schedules to their reports' newest versions."),
    ] = False,
) -> None:
    """Create or update resources, and publish reports that changed.

    Applying twice changes nothing. ${NAME} in a YAML value comes from the environment.
    """
    from pressrun.client import Client
    from pressrun_cli.resources.applying import Applier
    from pressrun_cli.resources.files import read_project

    project = read_project(paths)
    with Client() as client:
        Applier(client.channel, print, move_schedules).apply(project)
