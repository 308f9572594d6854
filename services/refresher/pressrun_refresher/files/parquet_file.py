"""A Parquet file's rows, in the column types that datasets have."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from pressrun.definition.parameters import MAX_DECIMAL_DIGITS
from pressrun.definition.problems import quoted
from pressrun.runtime.errors import FailedPrecondition
from pressrun.tables.columns import number_field
from pressrun.tables.dataset import BATCH_ROWS
from pressrun.tables.digits import decimal_text
from pressrun_refresher.files.settings import FileSettings
from pressrun_refresher.sources.text_columns import Column, batch_of

_BATCH_BYTES = 8 * 2**20
_BUFFER_BYTES = 2**16


def parquet_batches(path: Path, limits: FileSettings) -> Iterator[pa.RecordBatch]:
    """The first batch is empty. All have its schema."""
    with (
        _reading(),
        pq.ParquetFile(
            path, buffer_size=_BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
        ) as file,
    ):
        schema = file.schema_arrow
        limits.require("max_source_file_columns", len(schema), "columns")
        folded = [name.casefold() for name in schema.names]
        if not folded or len(set(folded)) < len(folded):
            raise FailedPrecondition(
                "BAD_FILE_HEADER",
                f"Its columns are {quoted(', '.join(schema.names))}. Give each its own name.",
            )
        yield _held(pa.RecordBatch.from_pylist([], schema), 0)
        rows_before = 0
        for index in range(file.num_row_groups):
            group = file.metadata.row_group(index)
            rows = group.num_rows * _BATCH_BYTES // max(group.total_byte_size, 1)
            for batch in file.iter_batches(min(rows + 1, BATCH_ROWS), [index], use_threads=False):
                yield _held(batch, rows_before)
                rows_before += batch.num_rows


def _held(batch: pa.RecordBatch, rows_before: int) -> pa.RecordBatch:
    columns = zip(batch.schema, batch.columns, strict=True)
    return batch_of([_column(field, values, rows_before) for field, values in columns])


def _column(field: pa.Field, values: pa.Array, rows_before: int) -> Column:
    name, held, types = field.name, values.type, pa.types
    if types.is_dictionary(held):
        return _column(field, values.dictionary_decode(), rows_before)
    if isinstance(held, pa.BaseExtensionType) and held != pa.uuid():
        return _column(field, values.storage, rows_before)
    is_wide = types.is_decimal(held) and held.precision > MAX_DECIMAL_DIGITS
    if is_wide or number_field(name).equals(field, check_metadata=True):
        return number_field(name), decimal_text(values)
    wanted = _plain_type(held)
    if wanted is None:
        texts = [None if value is None else _text(value) for value in values.to_pylist()]
        return pa.field(name, pa.string()), pa.array(texts, pa.string())
    if getattr(held, "unit", None) == "ns":
        is_cut = pc.not_equal(values.cast(wanted, safe=False).cast(held), values)
        if is_cut.true_count:
            raise FailedPrecondition(
                "BAD_FILE_VALUE",
                f"Row {rows_before + pc.index(is_cut, True).as_py() + 1}, column {name}: the time "
                "has nanoseconds, and datasets keep microseconds. Round it when writing the file.",
            )
    return pa.field(name, wanted), values.cast(wanted)


def _plain_type(held: pa.DataType) -> pa.DataType | None:
    types = pa.types
    if types.is_timestamp(held):
        return pa.timestamp("us", held.tz and "UTC")
    if types.is_decimal(held):
        return pa.decimal128(held.precision, held.scale)
    if types.is_time(held):
        return pa.time64("us")
    if types.is_date(held):
        return pa.date32()
    if types.is_float16(held):
        return pa.float32()
    if held in (pa.string(), pa.large_string(), pa.string_view()):
        return pa.string()
    if held in (pa.binary(), pa.large_binary(), pa.binary_view()):
        return pa.binary()
    if types.is_fixed_size_binary(held):
        return pa.binary()
    is_plain = types.is_integer(held) or types.is_floating(held)
    return held if is_plain or held in (pa.bool_(), pa.null()) else None


def _text(value: object) -> str:
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False, default=_text)
    return "\\x" + value.hex() if isinstance(value, bytes) else str(value)


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except (pa.ArrowException, OSError, ValueError) as error:
        raise FailedPrecondition(
            "BAD_PARQUET", f"It cannot be read as Parquet: {quoted(str(error))}. Write it again."
        ) from None
