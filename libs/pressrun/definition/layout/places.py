"""Errors that point at a line of `report.xml`."""

from collections.abc import Iterator
from contextlib import contextmanager

from pressrun.runtime.errors import Cancelled, InvalidArgument, PressrunError

_FILE = "report.xml, line "


def bad_layout(line: int, message: str) -> PressrunError:
    return InvalidArgument("BAD_LAYOUT", f"{_FILE}{line}: {message}")


@contextmanager
def at_line(line: int) -> Iterator[None]:
    """Give errors this line, unless an element further in has given them its own."""
    try:
        yield
    except PressrunError as error:
        if isinstance(error, Cancelled) or error.message.startswith(_FILE):
            raise
        raise error.within(f"{_FILE}{line}") from None
