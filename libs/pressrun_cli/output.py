"""What commands print. Results go to standard output, and everything else to standard error."""

import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Annotated

import typer

if TYPE_CHECKING:
    from google.protobuf.message import Message
    from rich.progress import Progress

AsJson = Annotated[bool, typer.Option("--json", help="Print protobuf JSON.")]


def note(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def print_json(shown: "Message | Iterable[Message]") -> None:
    from google.protobuf.json_format import MessageToDict
    from google.protobuf.message import Message

    def as_dict(message: Message) -> object:
        return MessageToDict(
            message, preserving_proto_field_name=True, always_print_fields_with_no_presence=True
        )

    value = as_dict(shown) if isinstance(shown, Message) else [as_dict(each) for each in shown]
    print(json.dumps(value, indent=2, ensure_ascii=False))


@contextmanager
def progress_bars() -> Iterator["Progress"]:
    """Drawn only on a terminal, and gone when the block ends."""
    from rich import progress
    from rich.console import Console

    with progress.Progress(
        progress.SpinnerColumn(),
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        disable=not sys.stderr.isatty(),
    ) as bars:
        yield bars


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
