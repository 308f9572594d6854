"""What is particular to the folder: tidiness, and disks that fail."""

import errno
import os
import time

import pytest

from pressrun.runtime.blobs.opening import open_blobs
from pressrun.runtime.errors import FailedPrecondition, Unavailable
from pressrun.runtime.settings import Settings


@pytest.fixture
def blobs(tmp_path):
    return open_blobs(Settings(home=tmp_path))


def contents(home):
    return sorted(path.relative_to(home / "blobs").as_posix() for path in home.glob("blobs/**/*"))


def failing_with(number):
    def fail(*_):
        raise OSError(number, os.strerror(number))

    return fail


def test_delete_removes_the_folders_that_it_empties(blobs, tmp_path):
    blobs.put("runs/1/deep/a", b"x")
    blobs.put("runs/2/b", b"x")

    blobs.delete(["runs/1/deep/a"])

    assert contents(tmp_path) == [".incoming", "runs", "runs/2", "runs/2/b"]


def test_full_disk_is_unavailable_and_leaves_only_the_old_blob(blobs, tmp_path, monkeypatch):
    blobs.put("a", b"old")
    monkeypatch.setattr(os, "fsync", failing_with(errno.ENOSPC))

    with pytest.raises(Unavailable, match="is full"):
        blobs.put("a", b"new")

    assert blobs.get("a") == b"old"
    assert contents(tmp_path) == [".incoming", "a"]


def test_download_to_another_file_system_is_a_copy(blobs, tmp_path, monkeypatch):
    blobs.put("a", b"content")
    monkeypatch.setattr(os, "link", failing_with(errno.EXDEV))

    blobs.download("a", tmp_path / "out")

    assert (tmp_path / "out").read_bytes() == b"content"


def test_opening_removes_a_killed_writers_file_and_leaves_a_live_one(blobs, tmp_path):
    blobs.put("a", b"x")
    for name in ("killed", "live"):
        (tmp_path / "blobs" / ".incoming" / name).write_bytes(b"half")
    os.utime(tmp_path / "blobs" / ".incoming" / "killed", (0, 0))

    open_blobs(Settings(home=tmp_path))

    assert contents(tmp_path) == [".incoming", ".incoming/live", "a"]


def test_key_below_another_blob_is_a_permanent_error(blobs):
    blobs.put("a", b"kept")

    for key in ("a/b", "a/b/c"):
        with pytest.raises(FailedPrecondition):
            blobs.put(key, b"x")

    assert blobs.get("a") == b"kept"


def test_home_that_is_a_file_is_a_permanent_error(tmp_path):
    (tmp_path / "home").touch()

    with pytest.raises(FailedPrecondition, match="Make it a folder"):
        open_blobs(Settings(home=tmp_path / "home"))


def test_a_slow_write_outlasts_the_grace_and_a_killed_one_does_not(tmp_path, monkeypatch):
    blobs = open_blobs(Settings(home=tmp_path, blob_grace_seconds=5))

    def stall(_):
        (tmp_path / "blobs" / ".incoming" / "killed").touch()
        for partial in tmp_path.glob("blobs/.incoming/*"):
            os.utime(partial, (time.time() - 10,) * 2)
        blobs.delete([])

    monkeypatch.setattr(os, "fsync", stall)
    blobs.put("a", b"slow")

    assert contents(tmp_path) == [".incoming", "a"]
