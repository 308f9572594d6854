"""`views`."""

from pathlib import Path
from typing import Annotated

import typer

from pressrun_cli.output import AsJson

app = typer.Typer(help="Views: named queries and their stored results.", no_args_is_help=True)


@app.command()
def refresh(
    names: Annotated[list[str], typer.Argument(metavar="NAME...")],
    full: Annotated[
        bool, typer.Option("--full", help="Read every row, whatever the mode and the cooldown.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Refresh views, and wait for them."""
    from pressrun.client import Client
    from pressrun_cli.refreshing import refresh_views

    with Client() as client:
        if not refresh_views(client, names, full, as_json):
            raise typer.Exit(1)


@app.command()
def read(
    name: str,
    out: Annotated[Path, typer.Option(metavar="FILE", help="Ends in .parquet or .csv.")],
) -> None:
    """Save a view's rows in a file."""
    if out.suffix.lower() not in (".parquet", ".csv"):
        raise typer.BadParameter("The name must end in .parquet or .csv.", param_hint="--out")
    from pressrun.client import Client
    from pressrun_cli.saving import save_view

    with Client() as client:
        save_view(client.view(name), out)
