"""Datasets as Parquet files in an engine's folder, where DuckDB can scan them again and again."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import accumulate, count
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
from sqlglot import exp

from pressrun.api.common.v1.manifest_pb2 import ParquetFile
from pressrun.tables.columns import Kind, kind_of
from pressrun.tables.dataset import Dataset
from pressrun.tables.parquet import StoredDataset, check_file, read_file
from pressrun_refresher.queries.engine import MAX_DIGITS, Engine

_FETCHES_AT_ONCE = 4


@dataclass(frozen=True)
class Staged:
    scan: str
    """What to select from."""
    position: str
    """SQL for a number that rises in the order of the rows."""
    values: Mapping[str, str]
    """SQL for each column, by its name. Numbers that were kept as text are decimals here."""
    places: Mapping[str, str]
    """For each of those, SQL for how many places a row's value was written with."""

    @property
    def sql(self) -> str:
        """A SELECT of the rows in order, with the columns `c0`, `c1` and so on."""
        columns = (f"{value} as c{index}" for index, value in enumerate(self.values.values()))
        return f"select {', '.join(columns)} from {self.scan}"


def stage(engine: Engine, name: str, dataset: Dataset) -> Staged:
    folder = engine.folder / engine.new_name("dataset")
    folder.mkdir()
    schema = dataset.schema
    if isinstance(dataset, StoredDataset) and dataset.manifest.files:
        paths = _fetch(engine, dataset, folder)
    else:
        paths = [folder / "0.parquet"]
        with pq.ParquetWriter(paths[0], schema) as writer:
            for batch in dataset.batches():
                engine.workspace.checkpoint()
                writer.write_batch(batch)
    files = ", ".join(_text(str(path)) for path in paths)
    names = ", ".join(f"c{index}" for index in range(len(schema)))
    scan = f"read_parquet([{files}], hive_partitioning = false) as stored({names})"
    values, places = {}, {}
    for index, column in enumerate(schema):
        values[column.name] = f"c{index}"
        if kind_of(column) is Kind.NUMBER:
            values[column.name] = _as_decimal(engine, scan, f"c{index}", f"{column.name} of {name}")
            places[column.name] = f"length(split_part(c{index}, '.', 2))"
    # It breaks ties in every sort, which is much quicker with a short key.
    held = "integer" if _stride(dataset) * len(paths) < 2**31 else "bigint"
    position = f"(file_index::{held} * {_stride(dataset)} + file_row_number::{held})"
    return Staged(scan, position, values, places)


def row_numbers(dataset: StoredDataset, positions: Sequence[int]) -> list[int]:
    """From values of `Staged.position`, counted from 0."""
    starts = [0, *accumulate(file.row_count for file in dataset.manifest.files)]
    stride = _stride(dataset)
    return [starts[each // stride] + each % stride for each in positions]


def _stride(dataset: Dataset) -> int:
    """The most rows in one staged file."""
    files = dataset.manifest.files if isinstance(dataset, StoredDataset) else ()
    return max((file.row_count for file in files), default=dataset.row_count)


def _fetch(engine: Engine, dataset: StoredDataset, folder: Path) -> list[Path]:
    schema = dataset.schema

    def fetch(index: int, file: ParquetFile) -> Path:
        engine.workspace.checkpoint()
        path = folder / f"{index}.parquet"
        dataset.blobs.download(file.key, path)
        with pa.memory_map(str(path)) as mapped:
            check_file(file, memoryview(mapped.read_buffer()))
            has_schema = pq.read_schema(mapped).equals(schema)
        if not has_schema:
            # The download may be a link to the stored file, which must not change.
            path.unlink()
            pq.write_table(read_file(dataset.blobs, file, schema), path)
        return path

    with ThreadPoolExecutor(_FETCHES_AT_ONCE) as pool:
        return list(pool.map(fetch, count(), dataset.manifest.files))


def _as_decimal(engine: Engine, scan: str, column: str, title: str) -> str:
    """SQL for a column of numbers as the one DECIMAL that holds them all."""
    whole, places = f"split_part({column}, '.', 1)", f"split_part({column}, '.', 2)"
    [(odd, digits, written, needed)] = engine.rows(
        f"select any_value({column}) filter (regexp_matches({column}, '[A-Za-z]')),"
        f" coalesce(max(length(ltrim({whole}, '-0'))), 0), coalesce(max(length({places})), 0),"
        f" coalesce(max(length(rtrim({places}, '0'))), 0) from {scan}"
    )
    if odd is None and digits + needed <= MAX_DIGITS:
        scale = min(written, MAX_DIGITS - digits)
        return f"cast({column} as decimal({MAX_DIGITS}, {scale}))"
    fact = f"holds {odd}" if odd else f"needs {digits + needed} digits"
    message = _text(
        f"Column {title} {fact}, and a query takes only finite numbers of up to {MAX_DIGITS} "
        "digits. Leave the column out, or round it or cast it to text in its source"
    )
    # Only a query that uses the column is refused.
    refusal = f"case when {column} is not null then error({message}) end"
    return f"cast({refusal} as decimal({MAX_DIGITS}, 0))"


def _text(value: str) -> str:
    return exp.Literal.string(value).sql("duckdb")
