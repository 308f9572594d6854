"""The command line: its groups, and how a failure ends it."""

import os
import sys

import typer

from pressrun.runtime.errors import PressrunError
from pressrun_cli.commands import apply, demo, runs, servers, tokens, views

app = typer.Typer(
    name="pressrun",
    help="Exact, scheduled CSV, XLSX and PDF reports from SQL.",
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
app.command()(demo.demo)
app.command()(servers.up)
app.command()(servers.serve)
app.command()(servers.worker)
app.command()(servers.bootstrap)
app.command()(apply.apply)
app.command()(runs.run)
app.add_typer(views.app, name="views")
app.add_typer(tokens.app, name="tokens")


def main() -> None:
    # gRPC's core would add its own lines to errors that we already explain.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    try:
        app(prog_name="pressrun")
    except PressrunError as error:
        sys.exit(f"error: {error.message}")
    except OSError as error:
        if error.filename is None:
            raise
        sys.exit(f"error: {error.filename}: {error.strerror}.")
