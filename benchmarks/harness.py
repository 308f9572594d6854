"""Measuring contenders, each in a fresh process.

A suite is a module of this package with `run(scale: float) -> Iterable[Result]`:

    def run(scale):
        ours = measure(with_pressrun, path)
        yield Result("CSV, 2,000,000 rows", "Pressrun", ours)
        peer = measure(with_pandas, path)
        yield Result("CSV, 2,000,000 rows", "pandas", peer, faster(ours, peer, times=10))
"""

import multiprocessing
import os
import resource
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

_timed_seconds: list[float] = []


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_bytes: int | None = None
    """The most resident memory of the contender's process, with the interpreter and libraries."""
    value: object = None
    """What the contender returned, for the suite to check."""


@dataclass(frozen=True)
class Verdict:
    ratio: str
    """What was found, in words: `12.5x as fast`."""
    target: str = ""
    met: bool | None = None
    """None: there is no target."""


@dataclass(frozen=True)
class Result:
    """A line of the table."""

    work: str
    contender: str
    measurement: Measurement | None = None
    verdict: Verdict | None = None


def measure(contender: Callable[..., object], *arguments: object) -> Measurement:
    """Call a module-level function in a new process. It should import its libraries itself."""
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("spawn")) as process:
        return process.submit(_observe, contender, arguments).result()


def best_in_turn(*contenders: Callable[[], Measurement], rounds: int = 3) -> list[Measurement]:
    """Each one's least time and most memory. They take turns, so that noise hits them alike."""
    measured = [[contender() for contender in contenders] for _ in range(rounds)]
    return [
        replace(
            min(runs, key=lambda run: run.seconds),
            peak_bytes=max(run.peak_bytes or 0 for run in runs),
        )
        for runs in zip(*measured, strict=True)
    ]


@contextmanager
def timed() -> Iterator[None]:
    """Within a contender, the part to time, leaving out imports and set-up. Default: all of it."""
    start = time.perf_counter()
    yield
    _timed_seconds.append(time.perf_counter() - start)


def without_pandas() -> None:
    """Call first in a contender that needs no pandas: Arrow imports it wherever it is installed."""
    sys.meta_path.insert(0, _PandasHider())


class _PandasHider:
    def find_spec(self, name: str, *_: object) -> None:
        if name == "pandas":
            raise ModuleNotFoundError(name=name)


def faster(ours: Measurement, peer: Measurement, times: float | None = None) -> Verdict:
    """Pressrun must be at least `times` as fast as the peer."""
    ratio = peer.seconds / ours.seconds
    found = f"{ratio:.1f}x as fast"
    return Verdict(found) if times is None else Verdict(found, f">= {times:g}x", ratio >= times)


def leaner(ours: Measurement, other: Measurement, most: float) -> Verdict:
    """Pressrun's peak memory must be at most `most` times the other's."""
    assert ours.peak_bytes
    assert other.peak_bytes
    ratio = ours.peak_bytes / other.peak_bytes
    return Verdict(f"{ratio:.2f}x the memory", f"<= {most:g}x", ratio <= most)


def scaled(count: int, scale: float) -> int:
    return max(1, round(count * scale))


def _observe(contender: Callable[..., object], arguments: tuple[object, ...]) -> Measurement:
    start = time.perf_counter()
    value = contender(*arguments)
    seconds = sum(_timed_seconds) or time.perf_counter() - start
    return Measurement(seconds, _peak_bytes(), value)


def _peak_bytes() -> int:
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    # On Linux, getrusage would report the parent's peak if that was higher.
    return peak_bytes_of(os.getpid())


def peak_bytes_of(pid: int) -> int:
    """The most resident memory that a running process has had. Linux only."""
    status = Path(f"/proc/{pid}/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) * 1024
