"""Rows written under a manifest come back whole and exact, or reading fails."""

import random
from datetime import date
from decimal import Decimal
from itertools import pairwise

import duckdb
import pyarrow as pa
import pytest

from pressrun.runtime.blobs.opening import open_blobs
from pressrun.runtime.errors import DataLoss, FailedPrecondition
from pressrun.runtime.settings import Settings
from pressrun.tables.columns import Kind, kind_of
from pressrun.tables.manifest import concatenate
from pressrun.tables.parquet import ManifestWriter, StoredDataset
from pressrun.tables.widening import common_schema, widen


@pytest.fixture
def blobs(tmp_path):
    return open_blobs(Settings.load(home=tmp_path))


def store(blobs, batches, prefix="rows/", file_rows=1000, file_bytes=10**6):
    writer = ManifestWriter(blobs, prefix, file_rows=file_rows, file_bytes=file_bytes)
    for batch in batches:
        writer.write(pa.record_batch(batch))
    return writer.finish()


def values(blobs, manifest, column="v"):
    return [v for batch in StoredDataset(blobs, manifest).batches() for v in batch[column].tolist()]


@pytest.mark.parametrize("seed", range(10))
def test_rows_keep_their_order_in_files_within_both_limits(blobs, tmp_path, seed):
    chance = random.Random(seed)
    texts = ["x" * chance.choice([0, 5, 300]) + str(n) for n in range(chance.randrange(1, 400))]
    cuts = sorted([0, len(texts), *(chance.randrange(len(texts)) for _ in range(5))])
    batches = [{"v": pa.array(texts[a:b], pa.string())} for a, b in pairwise(cuts)]
    manifest = store(blobs, batches, file_rows=37, file_bytes=3000)
    read_back = []
    for number, file in enumerate(manifest.files):
        blobs.download(file.key, path := tmp_path / f"{number}.parquet")
        rows = [text for (text,) in duckdb.read_parquet(str(path)).fetchall()]
        assert len(rows) == file.row_count <= 37
        assert sum(map(len, rows)) <= 3000
        read_back += rows
    assert read_back == values(blobs, manifest) == texts
    assert manifest.row_count == len(texts)


def test_no_rows_keep_their_columns(blobs):
    manifest = store(blobs, [{"v": pa.array([], pa.date32())}])
    assert StoredDataset(blobs, manifest).schema == pa.schema({"v": pa.date32()})
    assert (manifest.row_count, list(manifest.files)) == (0, [])


@pytest.mark.parametrize(
    ("early", "late", "kind", "expected"),
    [
        ([None], [7], Kind.INTEGER, [None, 7]),
        (
            [Decimal("0.5")],
            [Decimal("123456.789")],
            Kind.DECIMAL,
            [Decimal("0.5"), Decimal("123456.789")],
        ),
        ([9007199254740995], [2.5], Kind.NUMBER, ["9007199254740995", "2.5"]),
        ([1, None], ["n/a"], Kind.TEXT, ["1", None, "n/a"]),
        ([date(1500, 1, 1)], ["infinity"], Kind.TEXT, ["1500-01-01", "infinity"]),
    ],
)
def test_chunks_of_different_types_widen_without_loss(blobs, early, late, kind, expected):
    parts = [store(blobs, [{"v": early}], "early/"), store(blobs, [{"v": late}], "late/")]
    for manifest in (concatenate(parts), store(blobs, [{"v": early}, {"v": late}])):
        assert kind_of(StoredDataset(blobs, manifest).schema.field("v")) is kind
        assert values(blobs, manifest) == expected


def test_chunks_with_different_columns_are_refused(blobs):
    with pytest.raises(FailedPrecondition, match="from v to w"):
        concatenate([store(blobs, [{"v": [1]}], "a/"), store(blobs, [{"w": [1]}], "b/")])


def test_a_changed_byte_is_an_error_and_not_a_wrong_value(blobs):
    manifest = store(blobs, [{"v": ["paid"]}])
    key = manifest.files[0].key
    blobs.put(key, blobs.get(key).replace(b"paid", b"void"))
    with pytest.raises(DataLoss, match="checksum"):
        values(blobs, manifest)


def test_a_manifest_from_a_newer_release_is_refused(blobs):
    manifest = store(blobs, [{"v": [1]}])
    manifest.version += 1
    with pytest.raises(FailedPrecondition, match="Upgrade"):
        values(blobs, manifest)


def test_floats_widen_to_plain_digits():
    floats, integers = pa.record_batch({"x": [1e-7, 1e21]}), pa.record_batch({"x": [1]})
    widened = widen(floats, common_schema([floats.schema, integers.schema]))
    assert widened["x"].to_pylist() == ["0.0000001", "1" + "0" * 21]
