"""A read-only transaction on MySQL or MariaDB, and what its errors mean."""

from collections.abc import Iterator, Sequence
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from math import ceil
from typing import Any, cast

import pyarrow as pa
import pymysql
from pymysql.constants import ER
from pymysql.converters import escape_string
from pymysql.cursors import Cursor, SSCursor
from sqlalchemy import URL

from pressrun.definition.sql import tokenize
from pressrun.runtime.errors import PressrunError
from pressrun_refresher.sources import failures, hazards
from pressrun_refresher.sources.driver import RangeDriver, Row, group_tables, split_with
from pressrun_refresher.sources.encoding import Argument
from pressrun_refresher.sources.interface import Access, Query, Table
from pressrun_refresher.sources.mysql import columns, zones
from pressrun_refresher.sources.mysql.connection import (
    Connection,
    code_and_message,
    connect,
    is_passing,
)
from pressrun_refresher.sources.settings import SourceSettings
from pressrun_refresher.sources.text_columns import batch_of
from pressrun_refresher.sources.threaded import ThreadedDriver, transpose

_TABLES = """
    select c.table_schema, c.table_name, t.table_type = 'VIEW',
           c.column_name, c.column_type, c.is_nullable = 'YES'
    from information_schema.columns c
    join information_schema.tables t using (table_schema, table_name)
    where c.table_schema = database() or database() is null
      and c.table_schema not in ('information_schema', 'mysql', 'performance_schema', 'sys')
    order by 1, 2, c.ordinal_position
"""
_UNSTABLE = {"now", "sysdate", "curdate", "curtime", "unix_timestamp", "rand", "random_bytes"}
_UNSTABLE |= {"uuid", "uuid_short", "sys_guid", "connection_id", "sleep", "rownum"}
_CUT_SHORT = (1260, 1301, 1931)
"""Mere warnings, that GROUP_CONCAT, a long value or a recursion was cut short."""
_TIMED_OUT = (1969, 3024)
_NOT_READ_ONLY = 1792
_NOT_GRANTED = (ER.DBACCESS_DENIED_ERROR, ER.TABLEACCESS_DENIED_ERROR, ER.COLUMNACCESS_DENIED_ERROR)


class MysqlDriver(ThreadedDriver, RangeDriver):
    dialect = "mysql"
    indexes_row_comparisons = False

    def __init__(self, url: URL, access: Access, settings: SourceSettings) -> None:
        super().__init__(access, settings)
        self._url = url
        self._offset: timezone | None = None
        self._cursor: Cursor | None = None

    def _new_connection(self) -> Connection:
        seconds = self.settings.source_connect_seconds
        return connect(self._url, self.access.application_name, seconds, self.timeout + seconds)

    def _connect(self) -> None:
        self._connection = self._new_connection()
        self._is_mariadb = "MariaDB" in self._connection.get_server_info()
        limits = f"max_execution_time = {ceil(self.timeout * 1000)}"
        if self._is_mariadb:
            # Only the first warnings are kept. On MySQL, keeping more takes an administrator.
            limits = f"max_statement_time = {self.timeout:f}, max_error_count = 65535"
        self._fetch(
            f"set {limits}, net_write_timeout = {ceil(self.timeout)}, "
            "group_concat_max_len = 4294967295, sql_select_limit = 18446744073709551615, "
            # The tokenizer and our literals both take a backslash for an escape.
            "sql_mode = replace(replace(@@sql_mode, 'NO_BACKSLASH_ESCAPES', ''), "
            # In a SELECT this only adds warnings, which would crowd out those that matter.
            "'ERROR_FOR_DIVISION_BY_ZERO', '')"
        )
        self._set_zone()
        self._fetch("set session transaction isolation level repeatable read, read only")
        self._began = self._fetch("select utc_timestamp(6)")[0][0]
        self._fetch("start transaction with consistent snapshot")

    def _set_zone(self) -> None:
        if not zones.never_changes(self.zone):
            try:
                self._fetch(f"set time_zone = {_literal(self.access.time_zone)}")
                return
            except pymysql.MySQLError as error:
                if code_and_message(error)[0] != ER.UNKNOWN_TIME_ZONE:
                    raise
        self._offset = zones.current_offset(self.zone)
        self._fetch(f"set time_zone = '{zones.offset_name(self._offset)}'")

    def _disconnect(self) -> None:
        self._connection.close()
        # Once collected, an unfinished result would try to read its remaining rows.
        if result := self._cursor and cast(Any, self._cursor)._result:
            result.unbuffered_active = False

    def _interrupt(self) -> None:
        with self._new_connection() as other, other.cursor() as cursor:
            cursor.execute(f"kill {cast(Any, self._connection).thread_id()}")

    def _fetch(self, sql: str) -> list[Row]:
        with self._connection.cursor() as cursor:
            cursor.execute(sql)
            types = [column[1] for column in cursor.description or ()]
            return [tuple(map(_exact, types, row)) for row in cursor.fetchall()]

    async def fetch(self, sql: str, arguments: Sequence[Argument] = ()) -> Sequence[Row]:
        return await self._call(lambda: self._fetch(sql))

    async def _columns(self, query: Query) -> list[Any]:
        # Not a subquery: the server works out a one-row subquery even under LIMIT 0.
        steps, main = split_with(query.sql, self.dialect)

        def describe() -> list[Any]:
            with self._connection.cursor() as cursor:
                cursor.execute(f"{steps}({main}) limit 0")
                return _described(cursor)

        return await self._call(describe, query)

    async def describe(self, query: Query) -> pa.Schema:
        tokens = tokenize(query.sql, self.dialect)
        if any(text.startswith(("!", "M!")) for token in tokens for text in token.comments):
            raise failures.bad_sql("It has a /*! comment, which the server would run", query)
        described = await self._columns(query)
        if self._offset and not zones.never_changes(self.zone):
            hidden = await hazards.view_tokens(self, tokens)
            words = hazards.words(tokens + hidden)
            found = await self.fetch(
                "select lower(column_name) from information_schema.columns "
                f"where data_type = 'timestamp' and {_among('table_name', words)} "
                f"and (table_schema = database() or {_among('table_schema', words)})"
            )
            timestamps = {row[0] for row in found}
            zones.check_needs_no_zone(tokens + hidden, timestamps, self.access.time_zone)
        return pa.schema(columns.field_of(column, self._offset) for column in described)

    def _read(self, query: Query) -> Iterator[pa.RecordBatch]:
        self._cursor = cursor = self._connection.cursor(SSCursor)
        cursor.execute(query.sql)
        described = _described(cursor)
        if len(described) != len(query.schema):
            raise failures.columns_changed()
        for rows in self._slices(cursor.fetchmany):
            pairs = zip(described, transpose(rows, len(described)), strict=True)
            batch = batch_of([columns.column_of(*pair, self._offset) for pair in pairs])
            yield batch.rename_columns(query.schema.names)
        if cursor.warning_count:
            for _, code, message in self._fetch("show warnings"):
                if code in _CUT_SHORT:
                    raise failures.query_failed(message)

    async def default_offset(self) -> timedelta:
        local = "convert_tz(utc_timestamp(), '+00:00', @@global.time_zone)"
        rows = await self.fetch(f"select timestampdiff(second, utc_timestamp(), {local})")
        return timedelta(seconds=int(rows[0][0] or 0))

    async def version(self) -> str:
        number = (await self.fetch("select version()"))[0][0].partition("-")[0]
        return f"{'MariaDB' if self._is_mariadb else 'MySQL'} {number}"

    async def now(self) -> datetime:
        return datetime.fromisoformat(self._began).replace(tzinfo=UTC)

    async def tables(self) -> list[Table]:
        return group_tables(await self.fetch(_TABLES))

    async def view_definitions(self, names: set[str]) -> list[str]:
        sql = "select view_definition from information_schema.views"
        return [row[0] for row in await self.fetch(f"{sql} where {_among('table_name', names)}")]

    async def unstable_function(self, names: set[str]) -> str | None:
        stored = await self.fetch(
            "select routine_name from information_schema.routines "
            f"where is_deterministic = 'NO' and {_among('routine_name', names)}"
        )
        return min((names & _UNSTABLE) | {row[0] for row in stored}, default=None)

    async def obstacle(self, query: Query, hop: str, chunk_rows: int) -> str | None:
        for column in await self._columns(query):
            if column.name in query.key and not columns.sorts_as_it_compares(column):
                return f"ranges of an ENUM, SET, BIT or FLOAT such as {column.name} are unreliable"
        key = ", ".join(map(self.quote, query.key))
        first_key = f"{self.wrap(query, key)} order by {key} limit 1"
        # Newer MySQL draws a tree by default, which has no word for a filesort.
        steps = await self.fetch(f"explain format = traditional {first_key}")
        if any("filesort" in (step[-1] or "") for step in steps):
            return f"there is no index on {', '.join(query.key)} for it to use"
        return None

    def key_hash(self, key: Sequence[pa.Field]) -> str:
        # Each part is hashed apart, as their collations may not mix. MySQL 9.6 has no MD5 or SHA1.
        parts = ", ".join(f"coalesce(sha2({self.quote(column.name)}, 256), '-')" for column in key)
        return f"cast(conv(left(sha2(concat({parts}), 256), 15), 16, 10) as unsigned)"

    def quote(self, name: str) -> str:
        return "`" + name.replace("`", "``") + "`"

    def value(self, value: Argument, arguments: list[Argument]) -> str:
        """A literal, as PyMySQL would make it, but with no need to touch the author's `%`."""
        match value:
            case None:
                return "null"
            case str():
                return _literal(value)
            case bytes():
                return f"x'{value.hex()}'"
            case datetime():
                wall = value.astimezone(self._offset or self.zone) if value.tzinfo else value
                return f"timestamp '{wall.replace(tzinfo=None)}'"
            case date():
                return f"date '{value}'"
        # The space keeps a minus sign from joining the author's.
        return f" {Decimal(value):f} "

    def _classify(self, error: Exception, query: Query | None) -> PressrunError | None:
        if not isinstance(error, pymysql.MySQLError):
            return None
        code, message = code_and_message(error)
        if code in _TIMED_OUT:
            return failures.timed_out(self.timeout)
        if is_passing(code):
            return failures.interrupted(message)
        if code in _NOT_GRANTED:
            return failures.not_granted(message)
        if code == _NOT_READ_ONLY:
            return failures.not_read_only(message)
        if code == ER.DUP_FIELDNAME:
            return failures.duplicate_column(message.partition("'")[2].rpartition("'")[0])
        if query is None or query.schema.names:
            return failures.query_failed(message)
        start, _, line = message.rpartition(" at line ")
        if line.isdigit():
            start = start.replace(") limit 0", "")
            return failures.bad_sql(start, query, int(line))
        return failures.bad_sql(message, query)


def _described(cursor: Cursor) -> list[Any]:
    """The public `description` lacks the flags and character sets."""
    return list(cast(Any, cursor)._result.fields)


def _exact(type_code: int, text: Any) -> Any:
    """Numbers as numbers, since the server would compare their text as a float."""
    if text is not None and type_code in columns.INTEGERS:
        return int(text)
    return Decimal(text) if text is not None and type_code in columns.DECIMALS else text


def _literal(text: str) -> str:
    return f"'{escape_string(text)}'"


def _among(column: str, names: set[str]) -> str:
    return f"convert(lower({column}) using utf8mb4) in ({', '.join(map(_literal, names))})"
