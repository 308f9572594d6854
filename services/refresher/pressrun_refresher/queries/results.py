"""From DuckDB's types to those that datasets hold."""

from collections import Counter
from collections.abc import Collection
from datetime import date

import duckdb
import pyarrow as pa
import pyarrow.compute as pc
from sqlglot import exp

from pressrun.runtime.errors import FailedPrecondition
from pressrun.tables.columns import Kind, kind_of, number_field
from pressrun_refresher.sources.failures import duplicate_column
from pressrun_refresher.sources.text_columns import INSTANT

_KEPT = {
    *("null", "boolean", "float", "double", "decimal", "varchar", "blob"),
    *("tinyint", "smallint", "integer", "bigint", "utinyint", "usmallint", "uinteger", "ubigint"),
    *("date", "time", "timestamp", "timestamp with time zone"),
}
_CAST = {"hugeint": "decimal(38, 0)", "timestamp_s": "timestamp", "timestamp_ms": "timestamp"}
_LONG_NUMBERS = ("uhugeint", "bignum")
_FIRST_DAY, _LAST_DAY = ((day - date(1970, 1, 1)).days for day in (date.min, date.max))
_DAY_MICROSECONDS = 86_400_000_000


def quote(name: str) -> str:
    """A name as DuckDB reads it."""
    return exp.to_identifier(name, quoted=True).sql("duckdb")


def storable(relation: duckdb.DuckDBPyRelation) -> tuple[duckdb.DuckDBPyRelation, set[str]]:
    """The same rows with other types as text, and the names of the texts that are numbers."""
    for name, count in Counter(relation.columns).items():
        if count > 1:
            raise duplicate_column(name)
    types = dict(zip(relation.columns, (each.id for each in relation.types), strict=True))
    if _KEPT.issuperset(types.values()):
        return relation, set()
    columns = [
        f"#{position}{'' if held in _KEPT else '::' + _CAST.get(held, 'varchar')} as {quote(name)}"
        for position, (name, held) in enumerate(types.items(), 1)
    ]
    numbers = {name for name, held in types.items() if held in _LONG_NUMBERS}
    return relation.project(", ".join(columns)), numbers


def conform(batch: pa.RecordBatch, numbers: Collection[str]) -> pa.RecordBatch:
    fields, columns = [], []
    for held, column in zip(batch.schema, batch.columns, strict=True):
        kind = kind_of(held)
        if kind in (Kind.DATE, Kind.TIMESTAMP, Kind.INSTANT):
            _check_years(held.name, column, 1 if kind is Kind.DATE else _DAY_MICROSECONDS)
        columns.append(column.cast(INSTANT) if kind is Kind.INSTANT else column)
        plain = pa.field(held.name, columns[-1].type)
        fields.append(number_field(held.name) if held.name in numbers else plain)
    return pa.RecordBatch.from_arrays(columns, schema=pa.schema(fields))


def _check_years(name: str, column: pa.Array, units_a_day: int) -> None:
    """Arrow has no infinite dates, and would show one as some other date."""
    extremes = pc.min_max(column.view(pa.int32() if units_a_day == 1 else pa.int64())).as_py()
    days = [value // units_a_day for value in extremes.values() if value is not None]
    if any(not _FIRST_DAY <= day <= _LAST_DAY for day in days):
        raise FailedPrecondition(
            "DATE_OUT_OF_RANGE",
            f"Column {name} has a date outside the years 1 to 9999. Cast it to text.",
        )
