"""The wording of a definition's errors: where, what, and the name that was probably meant."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches

from pressrun.runtime.errors import InvalidArgument, PressrunError

REPORT_FILE = "report.xml"
_SHOWN_CHARACTERS = 60
_LISTED_NAMES = 20


def place(line: int | None, file: str = REPORT_FILE) -> str:
    return f"{file}, line {line or 1}"


def problem(line: int | None, reason: str, message: str) -> InvalidArgument:
    """An error at a line of `report.xml`."""
    return InvalidArgument(reason, f"{place(line)}: {message}")


@contextmanager
def located(where: str) -> Iterator[None]:
    """Start the message of any refusal from this block with `where`."""
    try:
        yield
    except PressrunError as error:
        raise error.within(where) from None


def quoted(text: str) -> str:
    """A user's text, short enough for a message and with nothing invisible in it."""
    shown = "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text[:_SHOWN_CHARACTERS])
    return f'"{shown}..."' if len(text) > _SHOWN_CHARACTERS else f'"{shown}"'


def suggestion(written: str, known: Iterable[str], otherwise: str = "") -> str:
    """A sentence that offers the nearest known name, or else lists them, or else `otherwise`."""
    names = list(dict.fromkeys(known))
    by_folded = {name.casefold(): name for name in names}
    folded = written[:_SHOWN_CHARACTERS].casefold()
    if folded in by_folded:
        return f"Letter case matters: write {by_folded[folded]}."
    if near := get_close_matches(folded, by_folded, n=1, cutoff=0.7):
        return f"Did you mean {by_folded[near[0]]}?"
    if names and len(names) <= _LISTED_NAMES:
        return f"Choose from: {', '.join(names)}."
    return otherwise
