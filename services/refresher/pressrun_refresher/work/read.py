"""Reads a query, or one range of its keys, into files."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from zoneinfo import ZoneInfo

import pyarrow as pa

from pressrun.api.common.v1.manifest_pb2 import Manifest, ParquetFile
from pressrun.api.refresher.v1.work_pb2 import (
    KeySpan,
    MergeRules,
    Part,
    ReadResult,
    ReadTask,
    ReadTogetherResult,
    ReadTogetherTask,
)
from pressrun.definition.problems import located
from pressrun.runtime.clock import to_timestamp
from pressrun.tables.parquet import ManifestWriter
from pressrun.tables.widening import common_schema, widen
from pressrun_refresher.sources.interface import Checksum, KeyRange, Query, Session
from pressrun_refresher.sources.modified import newest_time
from pressrun_refresher.work import keys
from pressrun_refresher.work.context import TaskContext


async def read(task: ReadTask, context: TaskContext) -> ReadResult:
    query, key_range = Query.from_bytes(task.query), KeyRange.from_text(task.range)
    if not task.HasField("merge_rules"):
        writer = context.writer()
        async with context.session() as session:
            await _copy(session, query, key_range, writer, context)
        return ReadResult(manifest=await context.job.in_thread(writer.finish))
    async with context.session() as session:
        return await read_part(session, query, key_range, task.merge_rules, context)


async def read_together(task: ReadTogetherTask, context: TaskContext) -> ReadTogetherResult:
    manifests = []
    async with context.postgres_session() as session:
        for each in task.reads:
            writer = context.writer()
            with located(each.place):
                await session.change_zone(each.time_zone)
                await _copy(session, Query.from_bytes(each.query), KeyRange(), writer, context)
                manifests.append(await context.job.in_thread(writer.finish))
    return ReadTogetherResult(manifests=manifests)


async def read_part(
    session: Session, query: Query, key_range: KeyRange, rules: MergeRules, context: TaskContext
) -> ReadResult:
    """A range of a partial view, with what later merges must know of it."""
    query = with_key(query, rules)
    survey = _Survey(query, rules, context)
    writer = context.writer(survey.look_at)
    await _copy(session, query, key_range, writer, context)
    manifest = await context.job.in_thread(survey.finish, writer)
    spans = [survey.spans.get(file.key) for file in manifest.files]
    if manifest.row_count > context.settings.max_merge_keys and not keys.lie_apart(spans):
        await refuse_repeats(session, session.keys_that_may_repeat(query), context)
    checksum = Checksum()
    if rules.detect_deletes:
        # In the same transaction, so that it is that of exactly these rows.
        (checksum,) = await session.checksums(query, query.key, [key_range])
    return ReadResult(
        manifest=manifest,
        part=new_part(key_range.to_text(), len(manifest.files), checksum),
        spans=survey.spans,
        newest_time=to_timestamp(survey.newest_time),
    )


async def refuse_repeats(session: Session, sorted_keys: Query, context: TaskContext) -> None:
    before: list[pa.RecordBatch] = []
    async for batch in session.read(sorted_keys):
        await context.job.in_thread(keys.check_unique, as_table([*before, batch]))
        before = [batch]


def with_key(query: Query, rules: MergeRules) -> Query:
    return replace(query, key=tuple(dict.fromkeys(query.column(name).name for name in rules.key)))


def new_part(key_range: str, file_count: int, checksum: Checksum) -> Part:
    return Part(
        range=key_range,
        file_count=file_count,
        checksum_rows=checksum.rows,
        checksum_total=checksum.total,
    )


def as_table(batches: Sequence[pa.RecordBatch]) -> pa.Table:
    """One or more batches, whose types may differ, under one schema."""
    schema = common_schema(batch.schema for batch in batches)
    return pa.Table.from_batches([widen(batch, schema) for batch in batches])


async def _copy(
    session: Session,
    query: Query,
    key_range: KeyRange,
    writer: ManifestWriter,
    context: TaskContext,
) -> None:
    async for batch in session.read(query, key_range):
        await context.job.in_thread(writer.write, batch)
        context.job.row_count += batch.num_rows


class _Survey:
    """Looks at each file as it is written."""

    def __init__(self, query: Query, rules: MergeRules, context: TaskContext) -> None:
        self.spans: dict[str, KeySpan] = {}
        self.newest_time: datetime | None = None
        self._key = query.key
        self._modified = query.column(rules.modified_column).name
        self._zone = ZoneInfo(context.step.source.time_zone)
        self._most_keys = context.settings.max_merge_keys
        self._unchecked: list[pa.RecordBatch] = []

    def look_at(self, file: ParquetFile, rows: pa.Table) -> None:
        if span := keys.span_of(rows.column(self._key[0])):
            self.spans[file.key] = span
        if newest := newest_time(rows, self._modified, self._zone):
            self.newest_time = max(newest, self.newest_time or newest)
        self._unchecked += rows.select(self._key).to_batches()
        # Repeats that lie further apart in a stream are for the source to find.
        if sum(map(len, self._unchecked)) >= self._most_keys:
            self._check_keys()

    def finish(self, writer: ManifestWriter) -> Manifest:
        manifest = writer.finish()
        self._check_keys()
        return manifest

    def _check_keys(self) -> None:
        if self._unchecked:
            keys.check_unique(as_table(self._unchecked))
            self._unchecked = []
