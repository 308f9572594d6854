"""Puts stored rows in an order. Their types stay as they are, and so does the order of ties."""

from collections.abc import Generator

import pyarrow as pa

from pressrun.api.common.v1.manifest_pb2 import Manifest
from pressrun.api.refresher.v1.work_pb2 import SortTask
from pressrun.tables.columns import Kind, kind_of
from pressrun.tables.manifest import schema_of
from pressrun.tables.parquet import StoredDataset
from pressrun_refresher.queries.engine import Engine, Workspace
from pressrun_refresher.queries.numbers import in_order
from pressrun_refresher.queries.staging import stage
from pressrun_refresher.sources.interface import column_named
from pressrun_refresher.work.context import TaskContext


async def sort(task: SortTask, context: TaskContext) -> Manifest:
    return await context.job.in_thread(context.store, _sorted(task, context))


def _sorted(task: SortTask, context: TaskContext) -> Generator[pa.RecordBatch, None, None]:
    schema = schema_of(task.rows)
    terms = []
    for key in task.order:
        field = column_named(schema, key.column)
        column = f"c{schema.get_field_index(field.name)}"
        value = in_order(column) if kind_of(field) is Kind.NUMBER else column
        terms.append(f"{value} {'desc' if key.descending else 'asc'} nulls last")
    workspace = Workspace(context.job.scratch, "UTC", context.settings, context.job.checkpoint)
    with Engine(workspace) as engine:
        staged = stage(engine, StoredDataset(context.blobs, task.rows))
        sql = f"select * from {staged.scan} order by {', '.join(terms)}, {staged.position}"
        for batch in engine.batches(sql):
            columns = [
                pa.nulls(len(batch)) if kind_of(field) is Kind.NULL else column.cast(field.type)
                for column, field in zip(batch.columns, schema, strict=True)
            ]
            yield pa.RecordBatch.from_arrays(columns, schema=schema)
