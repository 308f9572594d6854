"""Keep an installation at work through seeded faults, and check what came of it."""

import argparse
import random
import shutil
import signal
import sys
import tempfile
from pathlib import Path

from tests.chaos.rig import PROFILES, Scale
from tests.chaos.trial import trial
from tests.support.servers import MissingServer


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    parser.add_argument("--profile", choices=PROFILES, help="default: both")
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--faults", type=int, default=200, help="in each profile")
    parser.add_argument("--only", action="append", default=[], metavar="FAULT", help="by name")
    parser.add_argument("--lease", type=float, default=Scale.lease_seconds, help="in seconds")
    parser.add_argument("--keep", action="store_true", help="keep the logs even if all is well")
    given = parser.parse_args()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    passed = [_passes(profile, given) for profile in PROFILES if given.profile in (profile, None)]
    return 0 if all(passed) else 1


def _passes(profile, given):
    folder, passed = Path(tempfile.mkdtemp(prefix=f"pressrun-chaos-{profile}-")).resolve(), False
    try:
        scale = Scale(lease_seconds=given.lease)
        passed = not trial(profile, folder, scale, given.seed, given.faults, given.only)
    except MissingServer as missing:
        print(f"error: {missing}")
    finally:
        if passed and not given.keep:
            shutil.rmtree(folder)
        else:
            print(f"The logs are in {folder / 'pressrun-logs'}")
    return passed


if __name__ == "__main__":
    sys.exit(main())
