"""Errors that point at a line of `report.xml`."""

from collections.abc import Iterator
from contextlib import contextmanager

from pressrun.definition.problems import REPORT_FILE, place, problem
from pressrun.runtime.errors import Aborted, Cancelled, PressrunError


def bad_layout(line: int, message: str) -> PressrunError:
    return problem(line, "BAD_LAYOUT", message)


@contextmanager
def at_line(line: int) -> Iterator[None]:
    """Give errors this line, unless an element further in has given them its own."""
    try:
        yield
    except PressrunError as error:
        if isinstance(error, Aborted | Cancelled) or error.message.startswith(REPORT_FILE):
            raise
        raise error.within(place(line)) from None
