"""Column types that behave alike on SQLite and PostgreSQL."""

from datetime import UTC, datetime
from typing import Generic, TypeVar

from google.protobuf.message import Message
from sqlalchemy import Column, DateTime, Dialect, LargeBinary, Text, TypeDecorator

from pressrun.runtime.telemetry.tracing import current_trace

M = TypeVar("M", bound=Message)


def trace_column() -> Column[str]:
    """Filled with the trace of whatever inserts the row. In a migration: a nullable `Text`."""
    return Column("trace", Text, default=lambda: current_trace() or None)


class Instant(TypeDecorator[datetime]):
    """An aware datetime, stored and returned in UTC. In a migration: `DateTime(timezone=True)`."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        if value is not None and value.tzinfo is None:
            raise ValueError("An instant needs a time zone.")
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        # SQLite keeps no zone, and PostgreSQL sessions are set to UTC.
        return value and value.replace(tzinfo=UTC)


class Proto(TypeDecorator[M], Generic[M]):
    """A protobuf message. In a migration: `LargeBinary`."""

    impl = LargeBinary
    cache_ok = True

    def __init__(self, kind: type[M]) -> None:
        super().__init__()
        self.kind = kind

    def process_bind_param(self, value: M | None, dialect: Dialect) -> bytes | None:
        return None if value is None else value.SerializeToString(deterministic=True)

    def process_result_value(self, value: bytes | None, dialect: Dialect) -> M | None:
        return None if value is None else self.kind.FromString(value)
