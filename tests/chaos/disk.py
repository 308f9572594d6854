"""A small file system of its own, which can be filled without touching the machine's disk."""

import errno
import subprocess
import time
from contextlib import contextmanager

_MEGABYTES = 256
_PIECE = bytes(2**20)


@contextmanager
def small_disk(folder):
    """A tmpfs at `folder` where this user may mount one, and otherwise a plain folder."""
    folder.mkdir(parents=True)
    mount = ["mount", "-t", "tmpfs", "-o", f"size={_MEGABYTES}m", "pressrun-chaos", folder]
    subprocess.run(mount, capture_output=True, check=False)
    try:
        yield folder
    finally:
        if folder.is_mount():
            subprocess.run(["umount", "--lazy", folder], check=True)


def keep_full(folder, seconds):
    """Also takes whatever room is freed meanwhile."""
    if not folder.is_mount():
        raise ValueError(f"{folder} is part of the machine's own disk.")
    ballast, deadline = folder / "ballast", None
    try:
        with ballast.open("wb", buffering=0) as file:
            while deadline is None or time.monotonic() < deadline:
                try:
                    file.write(_PIECE)
                except OSError as error:
                    if error.errno != errno.ENOSPC:
                        raise
                    deadline = deadline or time.monotonic() + seconds
                    time.sleep(0.01)
    finally:
        ballast.unlink(missing_ok=True)
