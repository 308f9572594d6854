"""Feeds a parser its inputs, and tells refusals from crashes and hangs."""

import re
import reprlib
import signal
import traceback
from collections import Counter
from collections.abc import Callable
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from random import Random

from pressrun.runtime.errors import Internal, PressrunError

HANG_SECONDS = 5
"""Of processor time, so that a busy machine does not look like a hang."""

_SENTENCE = re.compile(r"[^\ud800-\udfff]{20,}[.?]")
_BRIEF = reprlib.Repr()
_BRIEF.maxstring = _BRIEF.maxother = 1500


@dataclass(frozen=True)
class Target:
    make: Callable[[Random], object]
    use: Callable[[object, Path], None]
    """Parses an input and puts the result to work, with a scratch folder. Raises to refuse."""


@dataclass
class Tally:
    tried: int = 0
    accepted: int = 0
    refused: Counter = field(default_factory=Counter)
    """By reason."""
    faults: dict[str, str] = field(default_factory=dict)
    """A report of the first input for each place at which one went wrong."""


class Hang(BaseException):
    """Not an Exception, which the code under test might catch."""


def try_next(target, seed, tally, scratch):
    """An input depends only on the seed and its number, so any one can be made again."""
    given = target.make(Random(f"{seed}/{tally.tried}"))
    try:
        with time_bound(HANG_SECONDS):
            target.use(given, scratch)
        tally.accepted += 1
    except (Exception, Hang) as error:
        if _is_clear(error):
            tally.refused[error.reason] += 1
        else:
            tally.faults.setdefault(_place(error), _report(error, tally.tried, given))
    tally.tried += 1


@contextmanager
def time_bound(seconds):
    def interrupt(*_):
        raise Hang(f"No answer after {seconds} seconds of processor time")

    before = signal.signal(signal.SIGPROF, interrupt)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, before)


def _is_clear(error):
    is_refusal = isinstance(error, PressrunError) and not isinstance(error, Internal)
    return is_refusal and _SENTENCE.fullmatch(error.message)


def _place(error):
    frames = traceback.extract_tb(error.__traceback__)
    ours = [frame for frame in frames if re.search(r"/pressrun\w*/", frame.filename)]
    last = (ours or frames)[-1]
    return f"{type(error).__name__} in {Path(last.filename).name}, line {last.lineno}"


def _report(error, number, given):
    frames = "".join(traceback.format_tb(error.__traceback__, limit=-6))
    return f"Input {number}: {_BRIEF.repr(given)}\n{frames}{_BRIEF.repr(error)}"
