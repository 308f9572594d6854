"""MySQL's column types, and its values in the text that the server sends."""

from collections.abc import Sequence
from datetime import timezone
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pymysql.constants import FIELD_TYPE, FLAG

from pressrun.tables.columns import Kind, kind_of
from pressrun_refresher.sources.text_columns import INSTANT, Column, decimal_field, from_text

INTEGERS = (
    FIELD_TYPE.TINY,
    FIELD_TYPE.SHORT,
    FIELD_TYPE.INT24,
    FIELD_TYPE.LONG,
    FIELD_TYPE.LONGLONG,
    FIELD_TYPE.YEAR,
)
DECIMALS = (FIELD_TYPE.DECIMAL, FIELD_TYPE.NEWDECIMAL)
_TYPES = dict.fromkeys((*INTEGERS, FIELD_TYPE.BIT), pa.int64()) | {
    FIELD_TYPE.FLOAT: pa.float64(),
    FIELD_TYPE.DOUBLE: pa.float64(),
    FIELD_TYPE.DATE: pa.date32(),
    FIELD_TYPE.TIME: pa.time64("us"),
    FIELD_TYPE.DATETIME: pa.timestamp("us"),
    FIELD_TYPE.NULL: pa.null(),
    FIELD_TYPE.JSON: pa.string(),
}
_BINARY_CHARSET = 63


def field_of(column: Any, offset: timezone | None) -> pa.Field:
    """`column` is PyMySQL's description, and `offset` the session's, if it has a fixed one."""
    if column.type_code in DECIMALS:
        sign = not column.flags & FLAG.UNSIGNED
        return decimal_field(column.name, column.length - sign - bool(column.scale), column.scale)
    if column.type_code == FIELD_TYPE.TIMESTAMP:
        # It is sent as a wall time, which names no one instant where clocks go back.
        return pa.field(column.name, INSTANT if offset else pa.timestamp("us"))
    other = pa.binary() if column.charsetnr == _BINARY_CHARSET else pa.string()
    return pa.field(column.name, _TYPES.get(column.type_code, other))


def sorts_as_it_compares(column: Any) -> bool:
    """An ENUM sorts by number but compares as text, and a FLOAT is sent with too few digits."""
    listed = column.flags & (FLAG.ENUM | FLAG.SET)
    return not listed and column.type_code not in (FIELD_TYPE.FLOAT, FIELD_TYPE.BIT)


def column_of(column: Any, values: Sequence[Any], offset: timezone | None) -> Column:
    field = field_of(column, offset)
    kind = kind_of(field)
    if kind in (Kind.BINARY, Kind.NULL):
        return field, pa.array(values, field.type)
    if column.type_code == FIELD_TYPE.BIT:
        values = [None if bits is None else str(int.from_bytes(bits)) for bits in values]
    texts = pa.array(values, pa.string())
    if kind is not Kind.INSTANT:
        return from_text(field, texts)
    assert offset is not None
    walls_field, walls = from_text(field.with_type(pa.timestamp("us")), texts)
    if kind_of(walls_field) is Kind.TEXT:
        return walls_field, walls
    return field, pc.subtract(walls, pa.scalar(offset.utcoffset(None))).cast(INSTANT)
