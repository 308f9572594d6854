"""Puts stored rows in an order. Their types stay as they are, and so does the order of ties."""

from collections.abc import Generator

import pyarrow as pa

from pressrun.api.common.v1.manifest_pb2 import Manifest
from pressrun.api.refresher.v1.work_pb2 import SortTask
from pressrun.tables.columns import Kind, kind_of
from pressrun.tables.manifest import schema_of
from pressrun.tables.parquet import StoredDataset
from pressrun_refresher.queries.engine import Engine, Workspace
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
        terms += _terms(column, kind_of(field), key.descending)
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


def _terms(column: str, kind: Kind, descending: bool) -> list[str]:
    forward, backward = ("desc", "asc") if descending else ("asc", "desc")
    if kind is not Kind.NUMBER:
        return [f"{column} {forward} nulls last"]
    # Numbers that are equal as floats differ in their digits, once those are lined up.
    digits = f"lpad(length(split_part({column}, '.', 1))::text, 6, '0') || rtrim({column}, '0.')"
    return [
        f"{column}::double {forward} nulls last",
        f"case when {column} not like '-%' then {digits} end {forward}",
        f"case when {column} like '-%' then {digits} end {backward}",
    ]
