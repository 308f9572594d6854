"""A file source's rows, as Arrow batches."""

import pickle
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import ExitStack
from functools import reduce
from pathlib import Path
from tempfile import TemporaryFile
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc

from pressrun.definition.file_sources import format_of
from pressrun.definition.model import FileFormat, FileSource
from pressrun.definition.problems import located, quoted, suggestion
from pressrun.runtime.errors import FailedPrecondition
from pressrun.tables.dataset import BATCH_ROWS
from pressrun.tables.text import column_text
from pressrun_refresher.files.csv_file import CsvFile
from pressrun_refresher.files.grid import TextRows, column_names
from pressrun_refresher.files.parquet_file import parquet_batches
from pressrun_refresher.files.settings import FileSettings
from pressrun_refresher.files.stores import open_store
from pressrun_refresher.files.text_types import TextColumn
from pressrun_refresher.files.xlsx_file import Sheet
from pressrun_refresher.sources.text_columns import batch_of


def read_source(
    url: str,
    source: FileSource,
    scratch: Path,
    *,
    zone: ZoneInfo,
    limits: FileSettings,
    checkpoint: Callable[[], None] = lambda: None,
) -> Generator[pa.RecordBatch, None, None]:
    """The file's rows in its own order, all under one schema. There is always a batch. Blocks.

    `url` is a login's. `zone` is that of times without an offset in a DATETIME column. The rows
    count only if the iteration ends without an error.
    """
    with located(f"File {source.file}"):
        store = open_store(url, limits)
        with store.local_file(source.file, scratch, checkpoint) as path:
            yield from FileReader(path, source, scratch, zone, limits, checkpoint).batches()


class FileReader:
    def __init__(
        self,
        path: Path,
        source: FileSource,
        scratch: Path,
        zone: ZoneInfo,
        limits: FileSettings,
        checkpoint: Callable[[], None],
    ) -> None:
        self._path = path
        self._source = source
        self._scratch = scratch
        self._zone = zone
        self._limits = limits
        self._checkpoint = checkpoint
        self._declared = {column.name: column for column in source.types}

    def batches(self) -> Iterator[pa.RecordBatch]:
        kind = format_of(self._source.file)
        arguments = self._path, self._source, self._limits, self._checkpoint
        with ExitStack() as open_files:
            if kind is FileFormat.PARQUET:
                batches = self._from_parquet()
            elif kind is FileFormat.CSV:
                batches = self._from_text(CsvFile(*arguments))
            else:
                batches = self._from_text(Sheet(*arguments, open_files))
            for batch in batches:
                self._checkpoint()
                for start in range(0, max(batch.num_rows, 1), BATCH_ROWS):
                    yield batch.slice(start, BATCH_ROWS)

    def _from_text(self, grid: CsvFile | Sheet) -> Iterator[pa.RecordBatch]:
        """A column's type depends on its last value too, so the text waits on disk until then."""
        titles = [" ".join((cell or "").split()) for cell in grid.header.cells]
        columns: list[TextColumn] = []
        filled: list[bool] = []

        def widen_to(width: int) -> None:
            for position in range(len(columns), width):
                title = titles[position] if position < len(titles) else ""
                columns.append(self._column(title or f"column{position + 1}"))
                filled.append(False)

        widen_to(len(titles))
        with TemporaryFile(dir=self._scratch) as waiting:
            count = 0
            for rows in grid.rows():
                self._checkpoint()
                rows, has_values = self._cleaned(rows)
                widen_to(len(rows.columns))
                for position, text in enumerate(rows.columns):
                    columns[position].observe(text, rows.numbers)
                    filled[position] |= has_values[position]
                pickle.dump(rows, waiting, pickle.HIGHEST_PROTOCOL)
                count += 1
            names = column_names(grid.header, filled, self._source)
            self._require_declared(names.values())
            fields = {position: columns[position].field(name) for position, name in names.items()}
            schema = pa.schema(fields.values())
            yield pa.RecordBatch.from_pylist([], schema)
            waiting.seek(0)
            for _ in range(count):
                rows = pickle.load(waiting)
                absent = pa.nulls(len(rows.numbers), pa.string())
                texts = rows.columns + [absent] * (len(columns) - len(rows.columns))
                arrays = [columns[p].convert(texts[p], rows.numbers, f) for p, f in fields.items()]
                yield pa.RecordBatch.from_arrays(arrays, schema=schema)

    def _cleaned(self, rows: TextRows) -> tuple[TextRows, list[bool]]:
        """Without empty rows, and with the source's NULLs. Also which columns have any text."""
        trimmed = [pc.utf8_trim_whitespace(text) for text in rows.columns]
        has_text = [pc.greater(pc.binary_length(text), 0).fill_null(False) for text in trimmed]
        numbers, columns = rows.numbers, rows.columns
        if self._source.nulls:
            nulls = pa.array(self._source.nulls)
            pairs = zip(trimmed, columns, strict=True)
            columns = [pc.if_else(pc.is_in(bare, nulls), None, text) for bare, text in pairs]
        if (kept := reduce(pc.or_, has_text)).false_count:
            numbers, columns = numbers.filter(kept), [text.filter(kept) for text in columns]
        return TextRows(numbers, columns), [marks.true_count > 0 for marks in has_text]

    def _from_parquet(self) -> Iterator[pa.RecordBatch]:
        """A column that `types` names is read as if it were text."""
        columns = {name: self._column(name) for name in self._declared}
        if columns:
            for batch, numbers in self._numbered_parquet():
                self._checkpoint()
                self._require_declared(batch.schema.names)
                for name, column in columns.items():
                    column.observe(self._as_text(batch, name), numbers)
        for batch, numbers in self._numbered_parquet():
            held = {
                f.name: (f, array) for f, array in zip(batch.schema, batch.columns, strict=True)
            }
            for name, column in columns.items():
                field = column.field(name)
                held[name] = field, column.convert(self._as_text(batch, name), numbers, field)
            yield batch_of(list(held.values()))

    def _numbered_parquet(self) -> Iterator[tuple[pa.RecordBatch, pa.Array]]:
        first = 1
        for batch in parquet_batches(self._path, self._limits):
            yield batch, pa.arange(first, first + batch.num_rows)
            first += batch.num_rows

    def _as_text(self, batch: pa.RecordBatch, name: str) -> pa.StringArray:
        field = batch.schema.field(name)
        text = column_text(batch.column(name), field, self._zone)
        if pa.types.is_floating(field.type) or pa.types.is_decimal(field.type):
            return pc.replace_substring(text, ".", self._source.decimal_mark or ".")
        return text

    def _column(self, name: str) -> TextColumn:
        return TextColumn(self._source, self._declared.get(name), self._zone)

    def _require_declared(self, names: Iterable[str]) -> None:
        present = list(names)
        for name in self._declared:
            if name not in present:
                remedy = suggestion(name, present, "Correct types, or headerRow.")
                raise FailedPrecondition(
                    "UNKNOWN_COLUMN", f"It has no column {quoted(name)}, as types says. {remedy}"
                )
