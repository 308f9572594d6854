"""Results that come in parts: pages of a list, states of something under way, pieces of a file."""

import os
import secrets
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from pressrun.runtime.errors import DeadlineExceeded, Unavailable

T = TypeVar("T")

_RECONNECT_SECONDS = 0.5
_MAX_OUTAGE_SECONDS = 60


def paged(method: Callable[[Any], Any], request: Any, field: str) -> Iterator[Any]:
    """The items in `field` of every page."""
    while True:
        page = method(request)
        yield from getattr(page, field)
        if not page.next_page_token:
            return
        request.page_token = page.next_page_token


def watched(
    watch: Callable[[float | None], Iterable[T]], timeout: float | None, what: str
) -> Iterator[T]:
    """A watch stream that outlasts a restart of its service."""
    started = last_heard = time.monotonic()
    while True:
        left = None if timeout is None else max(started + timeout - time.monotonic(), 0)
        answered = False
        try:
            for state in watch(left):
                answered = True
                yield state
            return
        except DeadlineExceeded:
            raise DeadlineExceeded(
                "WAIT_TIMED_OUT", f"{what} has not ended within {timeout} s. It goes on."
            ) from None
        except Unavailable:
            if answered:
                last_heard = time.monotonic()
            if time.monotonic() - last_heard > _MAX_OUTAGE_SECONDS:
                raise
            time.sleep(_RECONNECT_SECONDS)


@contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    """A file that appears complete or not at all."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_name(f".{secrets.token_hex(6)}.part")
    try:
        with unfinished.open("xb") as file:
            yield file
        unfinished.replace(path)
    except OSError as error:
        error.filename, error.filename2 = os.fspath(path), None
        raise
    finally:
        unfinished.unlink(missing_ok=True)
