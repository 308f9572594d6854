"""The conformance suite: what both blob stores do alike."""

import random
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from pressrun.runtime.blobs.opening import open_blobs
from pressrun.runtime.errors import DataLoss, InvalidArgument
from pressrun.runtime.settings import Settings

MIB = 1024 * 1024


@pytest.fixture(params=["folder", "s3"])
def blobs(request, tmp_path):
    s3_url = request.getfixturevalue("s3_url") if request.param == "s3" else None
    return open_blobs(Settings(home=tmp_path / "home", s3_url=s3_url))


def keys(blobs, prefix):
    return sorted(blob.key for blob in blobs.list(prefix))


@pytest.mark.parametrize("size", [0, 10, 17 * MIB], ids=["empty", "small", "multipart"])
def test_every_way_of_reading_gives_what_was_uploaded(blobs, tmp_path, size):
    content = random.Random(size).randbytes(size)
    (tmp_path / "in").write_bytes(content)

    blobs.upload("a/b", tmp_path / "in")
    (tmp_path / "in").write_bytes(b"changed afterwards")
    blobs.download("a/b", tmp_path / "out")
    pieces = list(blobs.stream("a/b"))

    assert blobs.get("a/b") == b"".join(pieces) == (tmp_path / "out").read_bytes() == content
    assert all(len(piece) <= MIB for piece in pieces)


def test_download_outlives_its_blob_and_a_second_one_leaves_the_first_blob(blobs, tmp_path):
    blobs.put("a/first", b"first")
    blobs.put("a/second", b"second")

    blobs.download("a/first", tmp_path / "new" / "out")
    blobs.download("a/second", tmp_path / "new" / "out")
    blobs.delete(["a/second"])

    assert (tmp_path / "new" / "out").read_bytes() == b"second"
    assert blobs.get("a/first") == b"first"


@pytest.mark.parametrize("key", ["a/missing", "a", "a/there/below"])
def test_reading_a_missing_blob_is_data_loss_and_leaves_no_file(blobs, tmp_path, key):
    blobs.put("a/there", b"x")

    with pytest.raises(DataLoss, match=f"{key} is missing"):
        blobs.get(key)
    with pytest.raises(DataLoss):
        list(blobs.stream(key))
    with pytest.raises(DataLoss):
        blobs.download(key, tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_list_gives_all_below_the_prefix_and_nothing_beside_it(blobs):
    for key in ("runs/1/a", "runs/1/deep/b", "runs/10/c", "views/d"):
        blobs.put(key, key.encode())

    found = sorted(blobs.list("runs/1/"), key=lambda blob: blob.key)

    assert [(blob.key, blob.size) for blob in found] == [("runs/1/a", 8), ("runs/1/deep/b", 13)]
    assert abs(found[0].write_time - datetime.now(UTC)) < timedelta(minutes=5)
    assert keys(blobs, "nothing/") == []


def test_delete_passes_over_missing_blobs_and_leaves_others(blobs):
    for key in ("a/1", "a/2", "a/deep/3"):
        blobs.put(key, b"x")

    blobs.delete([])
    blobs.delete(key for key in ("a/1", "a/never", "a/deep"))

    assert keys(blobs, "a/") == ["a/2", "a/deep/3"]


def test_keys_keep_their_odd_characters(blobs):
    odd = sorted(["a/Łódź 倉庫.pdf", "a/1+1 = 2", "a/50%20", "a/R&D <x>?#", "a/.hidden", "a/1:30"])
    for key in odd:
        blobs.put(key, key.encode())

    assert keys(blobs, "a/") == odd
    assert [blobs.get(key).decode() for key in odd] == odd
    blobs.delete(odd)
    assert keys(blobs, "a/") == []


def test_key_that_is_not_a_plain_relative_path_is_refused(blobs, tmp_path):
    outside = tmp_path / "outside"
    outside.write_bytes(b"kept")
    bad = ["", str(outside), "../../outside", "a/../../../outside", "a//b", "a/", "a/./b", "a\\b"]
    for key in [*bad, "a\0", ".incoming/a", "C:a", "a/" + "é" * 128, "a/" * 400 + "a"]:
        with pytest.raises(InvalidArgument):
            blobs.put(key, b"x")
        with pytest.raises(InvalidArgument):
            blobs.get(key)
        with pytest.raises(InvalidArgument):
            blobs.download(key, tmp_path / "out")
        with pytest.raises(InvalidArgument):
            blobs.delete([key])
    for prefix in ("a", "../", "/"):
        with pytest.raises(InvalidArgument):
            keys(blobs, prefix)
    assert outside.read_bytes() == b"kept"


def test_reader_sees_one_whole_version_while_a_blob_is_written_again(blobs):
    versions = [bytes([number]) * 300_000 for number in range(8)]
    blobs.put("a/b", versions[0])

    with ThreadPoolExecutor(2) as pool:
        writes = [pool.submit(blobs.put, "a/b", version) for version in versions]
        while not all(write.done() for write in writes):
            assert blobs.get("a/b") in versions

    assert [write.exception() for write in writes] == [None] * 8


def test_threads_write_and_delete_in_one_folder(blobs):
    def churn(thread):
        for number in range(15):
            key = f"a/b/c/{thread}-{number}"
            blobs.put(key, key.encode())
            assert blobs.get(key) == key.encode()
            blobs.delete([key])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(churn, range(4)))

    assert keys(blobs, "a/") == []


def test_stream_that_is_dropped_halfway_does_not_spoil_the_next_read(blobs):
    blobs.put("a/large", bytes(3 * MIB))
    blobs.put("a/small", b"small")

    next(blobs.stream("a/large"))

    assert blobs.get("a/small") == b"small"
