"""The Arrow schema of a statement, from the server's description of it."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import pyarrow as pa

from pressrun.tables.columns import number_field
from pressrun_refresher.sources import failures
from pressrun_refresher.sources.interface import Query
from pressrun_refresher.sources.postgres.pool import Connection
from pressrun_refresher.sources.text_columns import INSTANT, decimal_field

_NUMERIC = 1700
_TYPES_BY_OID = {
    16: pa.bool_(),
    17: pa.binary(),
    20: pa.int64(),
    21: pa.int64(),
    23: pa.int64(),
    26: pa.int64(),
    700: pa.float64(),
    701: pa.float64(),
    1082: pa.date32(),
    1083: pa.time64("us"),
    1114: pa.timestamp("us"),
    1184: INSTANT,
}
_MESSAGE_HEAD = struct.Struct("!ci")
_COLUMN = struct.Struct("!IhIhih")
"""Table, column number, type, size, type modifier and format. It follows the column's name."""


async def describe(connection: Connection, query: Query) -> pa.Schema:
    with _recording(connection) as received:
        statement = await connection.prepare(query.sql)
    if statement.get_parameters():
        raise failures.bad_sql("It has a placeholder such as $1. Write parameters as :name", query)
    return pa.schema(_field(*column) for column in _described_columns(bytes(received)))


@contextmanager
def _recording(connection: Connection) -> Iterator[bytearray]:
    """Copy what the server sends.

    asyncpg drops the type modifiers, which hold a numeric's precision and scale. No SQL gives
    them for an expression, and another driver would need a second connection.
    """
    protocol = cast(Any, connection)._protocol
    deliver = protocol.data_received
    received = bytearray()

    def record(data: bytes) -> None:
        received.extend(data)
        deliver(data)

    protocol.data_received = record
    try:
        yield received
    finally:
        del protocol.data_received


def _described_columns(messages: bytes) -> Iterator[tuple[str, int, int]]:
    """The name, type and type modifier of each column in the first RowDescription message."""
    position = 0
    while True:
        kind, length = _MESSAGE_HEAD.unpack_from(messages, position)
        if kind == b"n":
            return
        if kind == b"T":
            break
        position += 1 + length
    end = position + 1 + length
    position += _MESSAGE_HEAD.size + 2
    while position < end:
        name_end = messages.index(0, position)
        _, _, oid, _, modifier, _ = _COLUMN.unpack_from(messages, name_end + 1)
        yield messages[position:name_end].decode(), oid, modifier
        position = name_end + 1 + _COLUMN.size


def _field(name: str, oid: int, modifier: int) -> pa.Field:
    if oid != _NUMERIC:
        return pa.field(name, _TYPES_BY_OID.get(oid, pa.string()))
    if modifier < 0:
        return number_field(name)
    # A negative scale reads as a large one here, and so gives a NUMBER.
    precision, scale = divmod(modifier - 4, 1 << 16)
    return decimal_field(name, precision, scale)
