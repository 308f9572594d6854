"""The tables that the runtime keeps in every service's database."""

from google.protobuf.any_pb2 import Any
from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
)

from pressrun.runtime.state.claims import claim_columns
from pressrun.runtime.state.columns import Instant, Proto, trace_column

metadata = MetaData()

outbox = Table(
    "outbox",
    metadata,
    Column("id", Text, primary_key=True),
    Column("queue", Text, nullable=False),
    Column("envelope", LargeBinary, nullable=False),
    Column("publish_time", Instant, nullable=False),
    Column("publish_count", Integer, nullable=False),
    Index("outbox_by_publish_time", "publish_time"),
)

tasks = Table(
    "tasks",
    metadata,
    Column("id", Text, primary_key=True),
    Column("owner", Text, nullable=False),
    Column("payload", Proto(Any), nullable=False),
    Column("attempt", Integer, nullable=False),
    Column("lost_worker", Boolean, nullable=False),
    Column("worker", Text),
    Column("row_count", BigInteger, nullable=False),
    *claim_columns(),
    trace_column(),
    Index("tasks_by_owner", "owner"),
)
