"""What commands print. Results go to standard output, and everything else to standard error.

Any text may be another user's, so all of it passes through `printable`.
"""

import json
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from google.protobuf.message import Message

# Control characters but tab and newline, and the marks that reverse a line's direction.
_TERMINAL_COMMANDS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """With what a terminal would obey written out, as in `\\x1b`."""
    return _TERMINAL_COMMANDS.sub(lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def say(text: str) -> None:
    print(printable(text), flush=True)


def note(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def print_json(shown: "Message | Iterable[Message]") -> None:
    from google.protobuf.json_format import MessageToDict
    from google.protobuf.message import Message

    def as_dict(message: Message) -> object:
        return MessageToDict(
            message, preserving_proto_field_name=True, always_print_fields_with_no_presence=True
        )

    value = as_dict(shown) if isinstance(shown, Message) else [as_dict(each) for each in shown]
    say(json.dumps(value, indent=2))


def confirm_done(message: "Message", sentence: str, as_json: bool) -> None:
    """The end of a command that changed a resource."""
    if as_json:
        print_json(message)
    else:
        say(sentence)


class Progress(Protocol):
    def __call__(self, text: str, done: int = 0, total: int | None = None) -> None: ...


@contextmanager
def progress_bar(first_text: str) -> Iterator[Progress]:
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
        bar = bars.add_task(printable(first_text), total=None)

        def show(text: str, done: int = 0, total: int | None = None) -> None:
            bars.update(bar, description=printable(text), completed=done, total=total or None)

        yield show


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
