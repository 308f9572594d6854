"""`run`."""

from collections import defaultdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from pressrun_cli.output import AsJson, note, print_json, progress_bars

if TYPE_CHECKING:
    from pressrun.client import Run

ParameterOption = Annotated[
    list[str] | None,
    typer.Option(
        "--parameter", "-p", metavar="NAME=VALUE", help="Repeat a name for a list parameter."
    ),
]
LabelOption = Annotated[
    list[str] | None, typer.Option("--label", "-l", metavar="NAME=VALUE", help="May be repeated.")
]
OutOption = Annotated[Path, typer.Option(metavar="DIR", help="Where to save the outputs.")]


def run(
    report: Annotated[
        str, typer.Argument(help="A name, NAME@VERSION, or a report folder to run without saving.")
    ],
    parameter: ParameterOption = None,
    key: Annotated[
        str | None, typer.Option(help="The same key and request give the same run.")
    ] = None,
    label: LabelOption = None,
    out: OutOption = Path(),
    no_wait: Annotated[
        bool, typer.Option("--no-wait", help="Print the run's id, and return at once.")
    ] = False,
    as_json: AsJson = False,
) -> None:
    """Run a report, wait for it, and save its outputs."""
    from pressrun.client import Client, NotFound

    parameters, labels = pairs(parameter, "--parameter"), single_pairs(label, "--label")
    with Client() as client:
        try:
            started = client.start(_name_or_folder(report), parameters, key=key, labels=labels)
        except NotFound as error:
            if error.reason != "REPORT_NOT_FOUND" or not Path(report, "report.xml").exists():
                raise
            started = client.start(Path(report), parameters, key=key, labels=labels)
        if not no_wait:
            wait_and_save(started, out, as_json)
        elif as_json:
            print_json(started.message)
        else:
            print(started.id)


def wait_and_save(started: "Run", out: Path, as_json: bool) -> None:
    ended = started
    with progress_bars() as bars:
        bar = bars.add_task("", total=None)
        for ended in started.watch():
            bars.update(bar, description=f"{ended.message.report}: {ended.state.lower()}")
    if as_json:
        print_json(ended.message)
    for path in ended.download(out):
        (note if as_json else print)(str(path))


def pairs(texts: list[str] | None, option: str) -> dict[str, list[str]]:
    values = defaultdict(list)
    for text in texts or ():
        name, equals, value = text.partition("=")
        if not (name and equals):
            raise typer.BadParameter(f"{text!r} is not NAME=VALUE.", param_hint=option)
        values[name].append(value)
    return dict(values)


def single_pairs(texts: list[str] | None, option: str) -> dict[str, str]:
    values = pairs(texts, option)
    for name, given in values.items():
        if len(given) > 1:
            raise typer.BadParameter(f"{name} is given more than once.", param_hint=option)
    return {name: given[0] for name, given in values.items()}


def _name_or_folder(report: str) -> str | Path:
    """A bare word is a published report first, and a folder only if there is no such report."""
    path = Path(report)
    if path.name == "report.xml":
        return path.parent
    return path if "/" in report or report in (".", "..") else report
