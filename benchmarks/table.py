"""The table that every benchmark uses, with the same rows in Parquet and in PostgreSQL."""

import hashlib
import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from pressrun.tables.dataset import BATCH_ROWS

SCHEMA = pa.schema(
    [
        ("id", pa.int64()),
        ("customer_id", pa.int32()),
        ("quantity", pa.int32()),
        ("region", pa.string()),
        ("status", pa.string()),
        ("sku", pa.string()),
        ("amount", pa.decimal128(12, 2)),
        ("paid", pa.bool_()),
        ("due", pa.date32()),
        ("placed_at", pa.timestamp("us", "UTC")),
        ("note", pa.string()),
    ]
)

# PostgreSQL and DuckDB read this alike.
_SELECT = """
select
    n as id,
    (n * 7919 % 50000 + 1)::integer as customer_id,
    (n * 31 % 20 + 1)::integer as quantity,
    (array['North', 'South', 'East', 'West', 'Central'])[(n * 7 % 5 + 1)::integer] as region,
    (array['open', 'packed', 'shipped', 'returned'])[(n % 11 % 4 + 1)::integer] as status,
    'SKU-' || (n * 613 % 9000 + 1000)::text as sku,
    (n * 104729 % 1000000 * 0.01)::numeric(12, 2) as amount,
    n % 3 <> 0 as paid,
    date '2024-01-01' + (n * 17 % 1096)::integer as due,
    timestamptz '2024-01-01 00:00:00+00' + n * interval '7.000013 seconds' as placed_at,
    case when n % 10 <> 0 then 'note ' || md5(n::text) end as note
from generate_series({first}::bigint, {last}::bigint) as numbers (n)
"""


def postgresql_sql(rows: int, name: str = "orders") -> str:
    """Statements that create and fill the table, with `id` as its primary key."""
    return (
        f"create table {name} as {_SELECT.format(first=1, last=rows)};\n"
        f"alter table {name} add primary key (id);\n"
        f"analyze {name};\n"
    )


def parquet_file(rows: int) -> Path:
    """The table as one file with a row group per batch, kept in the temporary folder."""
    edition = hashlib.sha256(_SELECT.encode()).hexdigest()[:8]
    folder = Path(tempfile.gettempdir(), f"pressrun-benchmarks-{os.getuid()}")
    path = folder / f"orders-{edition}-{rows}.parquet"
    if not path.exists():
        folder.mkdir(exist_ok=True)
        unfinished = path.with_suffix(f".{os.getpid()}")
        _write(unfinished, rows)
        unfinished.replace(path)
    return path


def _write(path: Path, rows: int) -> None:
    # Imported here, so that it does not count towards the memory of contenders.
    import duckdb

    with duckdb.connect() as database, pq.ParquetWriter(path, SCHEMA) as writer:
        for first in range(1, rows + 1, BATCH_ROWS):
            select = _SELECT.format(first=first, last=min(first + BATCH_ROWS - 1, rows))
            writer.write_table(pa.table(database.sql(select + "order by n")).cast(SCHEMA))


@dataclass(frozen=True)
class ParquetFileDataset:
    """A `Dataset` over `parquet_file`."""

    path: Path

    @property
    def schema(self) -> pa.Schema:
        return pq.read_schema(self.path)

    @property
    def row_count(self) -> int:
        return int(pq.read_metadata(self.path).num_rows)

    def batches(self) -> Iterator[pa.RecordBatch]:
        with pq.ParquetFile(self.path) as file:
            for group in range(file.num_row_groups):
                yield from file.read_row_group(group, use_threads=False).to_batches()
