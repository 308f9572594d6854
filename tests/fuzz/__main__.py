"""Fuzzes Pressrun's own parsers for a bounded time. Exits with 1 after a crash or a hang."""

import argparse
import faulthandler
import sys
import tempfile
import time
from pathlib import Path

from tests.fuzz.campaign import HANG_SECONDS, Tally, try_next
from tests.fuzz.targets import TARGETS

_ROW = "{:<14}{:>9}{:>10}{:>9}{:>8}"


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="in all (default: 60)")
    parser.add_argument("--seed", type=int, default=1, help="the same seed gives the same inputs")
    parser.add_argument("--only", nargs="+", choices=TARGETS, default=TARGETS, metavar="PARSER")
    options = parser.parse_args()
    print(
        f"Seed {options.seed}\n" + _ROW.format("parser", "tried", "accepted", "refused", "faults")
    )
    faults = []
    for name in options.only:
        tally = _fuzz(TARGETS[name], options.seed, options.seconds / len(options.only))
        refused = tally.refused.total()
        failed = tally.tried - tally.accepted - refused
        print(_ROW.format(name, tally.tried, tally.accepted, refused, failed), flush=True)
        faults += [f"\n{name}: {place}\n{report}" for place, report in tally.faults.items()]
    print(*faults, sep="\n")
    return 1 if faults else 0


def _fuzz(target, seed, seconds):
    tally, end = Tally(), time.monotonic() + seconds
    with tempfile.TemporaryDirectory() as scratch:
        while time.monotonic() < end:
            # For a hang in compiled code, where no signal's handler gets to run.
            faulthandler.dump_traceback_later(HANG_SECONDS * 20, exit=True)
            try_next(target, seed, tally, Path(scratch))
    faulthandler.cancel_dump_traceback_later()
    return tally


if __name__ == "__main__":
    sys.exit(main())
