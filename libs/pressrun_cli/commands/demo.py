"""`demo`."""

from pathlib import Path
from typing import Annotated

import typer


def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where to save the files.")] = Path(
        "pressrun-demo"
    ),
) -> None:
    """Run the whole product once, on sample data.

    It saves a CSV, an XLSX and a PDF. It uses a temporary home and a free port, and leaves your
    own installation alone.
    """
    from pressrun_cli.demo.tour import run_demo

    run_demo(out)
