"""The commands that work alike for every kind of named resource."""

from typing import Annotated

import typer

from pressrun_cli.calls import Service
from pressrun_cli.commands.options import AsJson, Yes, ask_first, name_of
from pressrun_cli.display import Columns, show, show_list
from pressrun_cli.output import confirm_done, say


def group(help: str) -> typer.Typer:
    return typer.Typer(help=help, no_args_is_help=True)


def add_list(app: typer.Typer, service: Service, columns: Columns) -> None:
    @app.command("list", help=f"List the {service.noun}s.")
    def list_all(as_json: AsJson = False) -> None:
        show_list(service.all(), columns, as_json)


def add_get(app: typer.Typer, service: Service) -> None:
    @app.command(help=f"Show one {service.noun} in full.")
    def get(name: Annotated[str, name_of(service)], as_json: AsJson = False) -> None:
        show(service.get(name), as_json)


def add_delete(app: typer.Typer, service: Service, help: str) -> None:
    @app.command(help=help)
    def delete(name: Annotated[str, name_of(service)], yes: Yes = False) -> None:
        ask_first(f"Delete the {service.noun} {name}?", yes)
        service.call(f"Delete{service.name}", name=name)
        say(f"{service.name} {name}: deleted")


def add_verb(app: typer.Typer, service: Service, verb: str, help: str) -> None:
    """`pause` calls `PauseSchedule`, and says "paused"."""

    @app.command(verb, help=help)
    def command(name: Annotated[str, name_of(service)], as_json: AsJson = False) -> None:
        changed = service.call(f"{verb.title()}{service.name}", name=name)
        confirm_done(changed, f"{service.name} {name}: {verb.removesuffix('e')}ed", as_json)
