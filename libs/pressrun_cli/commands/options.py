"""Arguments and options that several commands take."""

import sys
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import typer

from pressrun.runtime.errors import PressrunError
from pressrun_cli.calls import Service

DEFAULT_LIMIT = 50

AsJson = Annotated[bool, typer.Option("--json", help="Print protobuf JSON.")]
Limit = Annotated[
    int, typer.Option(min=0, max=10**9, metavar="N", help="How many to list. 0 lists them all.")
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Don't ask, even on a terminal.")]
NoWait = Annotated[bool, typer.Option("--no-wait", help="Return at once.")]
Out = Annotated[Path, typer.Option(metavar="DIR", help="Where to save the outputs.")]
Key = Annotated[
    str | None, typer.Option(help="Repeating a request with the same key starts nothing new.")
]
Parameters = Annotated[
    list[str] | None,
    typer.Option(
        "--parameter", "-p", metavar="NAME=VALUE", help="Repeat a name for a list parameter."
    ),
]
Labels = Annotated[
    list[str] | None, typer.Option("--label", "-l", metavar="NAME=VALUE", help="May be repeated.")
]


def name_of(service: Service, metavar: str = "NAME", help: str | None = None) -> Any:
    """An argument that the shell completes with the names that the server has."""

    def complete(incomplete: str) -> list[str]:
        try:
            return [each.name for each in service.all() if each.name.startswith(incomplete)]
        except PressrunError:
            return []

    help = help or f"The {service.noun}'s name."
    return typer.Argument(metavar=metavar, help=help, autocompletion=complete)


def ask_first(question: str, yes: bool) -> None:
    """Only a person at a terminal is asked."""
    if not yes and sys.stdin.isatty():
        typer.confirm(question, abort=True, err=True)


def given(options: Mapping[str, Any]) -> dict[str, Any]:
    """The fields that an `update` was given. `--role ""` stands for an empty list."""
    fields = {
        name: [item for item in value if item] if isinstance(value, list) else value
        for name, value in options.items()
        if value is not None
    }
    if not fields:
        raise typer.BadParameter("Give an option that says what to change.")
    return fields


def parameters_from(texts: list[str] | None) -> dict[str, list[str]]:
    return _pairs(texts, "--parameter")


def labels_from(texts: list[str] | None) -> dict[str, str]:
    labels = _pairs(texts, "--label")
    for name, values in labels.items():
        if len(values) > 1:
            raise typer.BadParameter(f"{name!r} is given more than once.", param_hint="--label")
    return {name: values[0] for name, values in labels.items()}


def _pairs(texts: list[str] | None, option: str) -> dict[str, list[str]]:
    values = defaultdict(list)
    for text in texts or ():
        name, equals, value = text.partition("=")
        if not (name and equals):
            raise typer.BadParameter(f"{text!r} is not NAME=VALUE.", param_hint=option)
        values[name].append(value)
    return dict(values)
