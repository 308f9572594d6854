"""Puts stored rows in an order. Their types stay as they are, and so does the order of ties."""

from collections.abc import Generator

import pyarrow as pa

from pressrun.api.common.v1.manifest_pb2 import Manifest
from pressrun.api.refresher.v1.work_pb2 import SortTask
from pressrun.tables.columns import Kind, kind_of
from pressrun.tables.manifest import new_manifest, schema_of
from pressrun.tables.parquet import StoredDataset
from pressrun_refresher.queries.engine import Engine, Workspace
from pressrun_refresher.queries.staging import stage
from pressrun_refresher.sources.interface import Query
from pressrun_refresher.work.bench import Bench


async def sort(task: SortTask, bench: Bench) -> Manifest:
    return await bench.store(_sorted(task, bench))


def _sorted(task: SortTask, bench: Bench) -> Generator[pa.RecordBatch, None, None]:
    schema = schema_of(task.rows)
    terms = []
    for key in task.order:
        field = Query("", schema).column(key.column)
        column = f"c{schema.get_field_index(field.name)}"
        terms += _terms(column, kind_of(field), key.descending)
    # As plain text, numbers of any length pass through DuckDB unchanged.
    plain = new_manifest(pa.schema(field.remove_metadata() for field in schema), task.rows.files)
    workspace = Workspace(bench.job.scratch, "UTC", bench.settings, bench.job.checkpoint)
    with Engine(workspace) as engine:
        staged = stage(engine, "rows", StoredDataset(bench.blobs, plain))
        sql = f"select * from ({staged.sql}) order by {', '.join(terms)}, row_number() over ()"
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
    digits = f"lpad(length(split_part({column}, '.', 1))::text, 6, '0') || {column}"
    return [
        f"{column}::double {forward} nulls last",
        f"case when {column} not like '-%' then {digits} end {forward}",
        f"case when {column} like '-%' then {digits} end {backward}",
    ]
