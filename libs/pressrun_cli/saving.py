"""A view's rows into a local file."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.parquet as pq

from pressrun.client import View
from pressrun.definition.model import Csv
from pressrun.runtime.whole_file import whole_file
from pressrun.tables.csv import write_csv
from pressrun_cli.output import counted, note, progress_bars


@dataclass(frozen=True)
class _Arriving:
    """A dataset that can be read once."""

    schema: pa.Schema
    row_count: int
    batches: Callable[[], Iterator[pa.RecordBatch]]


def save_view(view: View, path: Path) -> None:
    zone = ZoneInfo(view.get().time_zone or "UTC")
    with progress_bars() as bars:
        bar = bars.add_task(view.name, total=None)
        rows = view.read()
        bars.update(bar, total=rows.row_count)

        def batches() -> Iterator[pa.RecordBatch]:
            for batch in rows.batches():
                bars.advance(bar, batch.num_rows)
                yield batch

        with whole_file(path) as file:
            if path.suffix.lower() == ".csv":
                dataset = _Arriving(rows.schema, rows.row_count, batches)
                write_csv(Csv(view.name), dataset, file, zone=zone, checkpoint=lambda: None)
            else:
                with pq.ParquetWriter(file, rows.schema) as writer:
                    for batch in batches():
                        writer.write_batch(batch)
    note(f"{path}: {counted(rows.row_count, 'row')}")
