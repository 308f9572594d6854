"""A partial refresh. All that it asks of the source, it asks in one transaction."""

from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from itertools import islice
from zoneinfo import ZoneInfo

import pyarrow as pa

from pressrun.api.common.v1.manifest_pb2 import ParquetFile
from pressrun.api.refresher.v1.work_pb2 import MergeResult, MergeTask, Part, StoredResult
from pressrun.runtime.clock import from_timestamp, to_timestamp
from pressrun.runtime.settings import variable
from pressrun.tables.manifest import new_manifest, schema_of
from pressrun.tables.widening import common_schema, widen
from pressrun_refresher.sources.interface import Checksum, KeyRange, Query, Session
from pressrun_refresher.sources.modified import newest_time
from pressrun_refresher.work import keys
from pressrun_refresher.work.context import TaskContext
from pressrun_refresher.work.read import as_table, new_part, read_part, refuse_repeats, with_key
from pressrun_refresher.work.rewriting import Rewriter

# Far enough from the calendar's start for any zone's offset.
_EARLIEST = datetime(1, 1, 3, tzinfo=UTC)


class _CannotMerge(Exception):
    """Its text ends the sentence "A full refresh, because ..."."""


async def merge(task: MergeTask, context: TaskContext) -> MergeResult:
    try:
        return await _Merge(task, context).run()
    except _CannotMerge as cause:
        return MergeResult(full_reason=str(cause))


class _Merge:
    def __init__(self, task: MergeTask, context: TaskContext) -> None:
        self._task = task
        self._rules = task.rules
        self._context = context
        self._in_thread = context.job.in_thread
        self._schema = schema_of(task.stored.manifest)
        self._spans = dict(task.stored.spans)

    async def run(self) -> MergeResult:
        stored, watermark = self._task.stored, from_timestamp(self._task.watermark)
        async with self._context.session() as session:
            query = await self._prepare(session)
            source_time = await session.start_time()
            source_time -= await session.clock_lag(query, self._rules.modified_column)
            # Start before the watermark: a slow transaction can commit rows stamped earlier.
            since = _before(watermark, self._task.overlap.ToTimedelta())
            changed = session.changed_since(query, self._rules.modified_column, since)
            changes = await self._read_changes(session, changed)
            rewriter = Rewriter(changes, query.key, self._spans, self._context)
            if self._rules.detect_deletes:
                parts, files = await self._follow_keys(session, query, rewriter)
            elif changes.num_rows:
                await self._refuse_repeats(session, query, changed, changes)
        if not self._rules.detect_deletes:
            files = await self._in_thread(rewriter.upsert, stored.manifest.files)
            parts = [new_part(KeyRange().to_text(), len(files), Checksum())]

        column = query.column(self._rules.modified_column).name
        zone = ZoneInfo(self._context.step.source.time_zone)
        newest = await self._in_thread(newest_time, changes, column, zone)
        merged = StoredResult(
            manifest=new_manifest(self._schema, files),
            login_id=stored.login_id,
            declared_schema=stored.declared_schema,
            parts=parts,
            spans={file.key: self._spans[file.key] for file in files if file.key in self._spans},
        )
        next_watermark = min(newest or watermark, source_time)
        return MergeResult(stored=merged, watermark=to_timestamp(next_watermark))

    async def _prepare(self, session: Session) -> Query:
        query = await session.prepare(self._task.sql)
        declared = pa.ipc.read_schema(pa.py_buffer(self._task.stored.declared_schema))
        if not query.schema.equals(declared, check_metadata=True):
            raise _CannotMerge("the source's columns changed")
        return with_key(query, self._rules)

    async def _read_changes(self, session: Session, query: Query) -> pa.Table:
        batches, most = [], self._context.settings.max_merge_rows
        size, most_bytes = 0, self._context.settings.max_merge_bytes
        async for batch in session.read(query):
            batches.append(batch)
            size += batch.nbytes
            self._context.job.row_count += batch.num_rows
            if self._context.job.row_count > most:
                raise _CannotMerge(f"over {most:,} rows changed ({variable('max_merge_rows')})")
            if size > most_bytes:
                raise _CannotMerge(
                    f"over {most_bytes:,} bytes changed ({variable('max_merge_bytes')})"
                )
        self._widen(query, [batch.schema for batch in batches])
        changes = pa.Table.from_batches([widen(batch, self._schema) for batch in batches])
        await self._in_thread(keys.check_unique, changes.select(query.key))
        return changes.combine_chunks()

    async def _refuse_repeats(
        self, session: Session, query: Query, changed: Query, changes: pa.Table
    ) -> None:
        """A new row with the key of an old one would pass for its update, and replace it."""
        await refuse_repeats(session, session.keys_shared_with(query, changed), self._context)
        if any(changes.column(name).null_count for name in query.key):
            with_null = session.keys_that_may_repeat(query, only_with_null=True)
            await refuse_repeats(session, with_null, self._context)

    def _widen(self, query: Query, schemas: Sequence[pa.Schema]) -> None:
        before, self._schema = self._schema, common_schema([self._schema, *schemas])
        if any(before.field(name) != self._schema.field(name) for name in query.key):
            raise _CannotMerge("the key has values of a new type")

    async def _follow_keys(
        self, session: Session, query: Query, rewriter: Rewriter
    ) -> tuple[list[Part], list[ParquetFile]]:
        """Only where a range's checksum has changed have keys come or gone."""
        stored = self._task.stored
        ranges = [KeyRange.from_text(part.range) for part in stored.parts]
        checksums = await session.checksums(query, query.key, ranges)
        old_files = iter(stored.manifest.files)
        files: list[ParquetFile] = []
        parts, late_schemas = [], []
        for part, key_range, checksum in zip(stored.parts, ranges, checksums, strict=True):
            old = list(islice(old_files, part.file_count))
            new: Sequence[ParquetFile] | None
            if checksum == Checksum(part.checksum_rows, part.checksum_total):
                new = await self._in_thread(rewriter.update, old)
            else:
                present = await self._read_keys(session, query, key_range, part, checksum)
                new = await self._in_thread(rewriter.match, old, present)
            if new is None:
                # A row has come into the query with no new stamp. Reading its range brings it.
                again = await read_part(session, query, key_range, self._rules, self._context)
                self._spans.update(again.spans)
                late_schemas.append(schema_of(again.manifest))
                new = again.manifest.files
            parts.append(new_part(part.range, len(new), checksum))
            files += new
        self._widen(query, late_schemas)
        return parts, files

    async def _read_keys(
        self, session: Session, query: Query, key_range: KeyRange, part: Part, checksum: Checksum
    ) -> pa.Table:
        most = self._context.settings.max_merge_keys
        if max(checksum.rows, part.checksum_rows) > most:
            raise _CannotMerge(
                f"keys came or went in a range of over {most:,} ({variable('max_merge_keys')})"
            )
        held = pa.schema(self._schema.field(name) for name in query.key)
        only_keys = session.only_columns(query, query.key)
        batches = [batch async for batch in session.read(only_keys, key_range)]
        present = as_table([pa.RecordBatch.from_pylist([], held), *batches])
        if present.schema != held:
            raise _CannotMerge("the key has values of a new type")
        return present


def _before(time: datetime, overlap: timedelta) -> datetime:
    return time - overlap if time - _EARLIEST > overlap else _EARLIEST
