"""Applies changed rows to the files of one part of a stored result, a file at a time. Blocks."""

from collections.abc import MutableMapping, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from pressrun.api.common.v1.manifest_pb2 import ParquetFile
from pressrun.api.refresher.v1.work_pb2 import KeySpan
from pressrun.tables.parquet import ManifestWriter, read_file
from pressrun_refresher.work import keys
from pressrun_refresher.work.context import TaskContext


class Rewriter:
    """`changes` has the schema of the result to be. `spans` gains those of the new files."""

    def __init__(
        self,
        changes: pa.Table,
        key: Sequence[str],
        spans: MutableMapping[str, KeySpan],
        context: TaskContext,
    ) -> None:
        self._changes = changes
        self._changed_keys = changes.select(key)
        self._key = key
        self._spans = spans
        self._context = context

    def upsert(self, files: Sequence[ParquetFile]) -> list[ParquetFile]:
        """Replace the rows that have changed, and add the other changes after them."""
        packer, matched = self._packer(), []
        for file in files:
            matched.append(self._rewrite(file, None, packer))
        taken = pa.chunked_array(matched, pa.int32()).combine_chunks()
        if pc.count_distinct(taken).as_py() < len(taken):
            keys.check_unique(self._changed_keys.take(taken))
        packer.add(self._changes.filter(pc.invert(pc.is_in(_numbers(self._changes), taken))))
        return packer.finish()

    def update(self, files: Sequence[ParquetFile]) -> list[ParquetFile]:
        """For a part that is known to have the same keys as before."""
        packer = self._packer()
        for file in files:
            self._rewrite(file, None, packer)
        return packer.finish()

    def match(self, files: Sequence[ParquetFile], present: pa.Table) -> list[ParquetFile] | None:
        """Give the part exactly the `present` keys. `None` if the rows of some are not at hand."""
        keys.check_unique(present)
        schema = self._changes.schema
        held = [read_file(self._context.blobs, file, schema, self._key) for file in files]
        stored = pa.concat_tables([self._changed_keys.slice(0, 0), *held])
        new = present.filter(keys.positions(present, stored).is_null())
        arrivals = keys.positions(new, self._changed_keys)
        if arrivals.null_count:
            return None
        alive = keys.positions(stored, present).is_valid()
        packer, start = self._packer(), 0
        for file in files:
            own = alive.slice(start, file.row_count)
            self._rewrite(file, own if own.false_count else None, packer)
            start += file.row_count
        packer.add(self._changes.take(arrivals))
        return packer.finish()

    def _rewrite(self, file: ParquetFile, alive: pa.Array | None, packer: "_Packer") -> pa.Array:
        """Returns the positions among the changes of those that the file has a row for."""
        self._context.job.checkpoint()
        span = self._spans.get(file.key)
        if alive is None and not keys.may_hold(span, self._changed_keys.column(0)):
            packer.keep(file)
            return pa.array([], pa.int32())
        rows = read_file(self._context.blobs, file, self._changes.schema)
        found = keys.positions(rows.select(self._key), self._changed_keys)
        matched = found.drop_null()
        newer = self._changes.take(matched)
        # The overlap brings rows again that have not changed since.
        if alive is None and newer.equals(rows.filter(found.is_valid())):
            packer.keep(file)
            return matched
        # Each changed row is taken from behind the file's own, and so keeps its place.
        behind = pc.add(pc.cumulative_sum(found.is_valid().cast(pa.int32())), len(rows) - 1)
        order = pc.if_else(found.is_valid(), behind, _numbers(rows))
        packer.add(
            pa.concat_tables([rows, newer]).take(order if alive is None else order.filter(alive))
        )
        return matched

    def _packer(self) -> "_Packer":
        return _Packer(self._context, self._changes.schema, self._key[0], self._spans)


class _Packer:
    """Files in order. A small one that stands next to new rows is written again with them."""

    def __init__(
        self,
        context: TaskContext,
        schema: pa.Schema,
        column: str,
        spans: MutableMapping[str, KeySpan],
    ) -> None:
        self._context = context
        self._schema = schema
        self._column = column
        self._spans = spans
        self._files: list[ParquetFile] = []
        self._writer: ManifestWriter | None = None

    def keep(self, file: ParquetFile) -> None:
        if self._writer and self._is_small(file):
            self.add(read_file(self._context.blobs, file, self._schema))
        else:
            self.finish().append(file)

    def add(self, rows: pa.Table) -> None:
        if not rows.num_rows:
            return
        if self._writer is None:
            self._writer = self._context.writer(self._note_span)
            if self._files and self._is_small(self._files[-1]):
                self.add(read_file(self._context.blobs, self._files.pop(), self._schema))
        for batch in rows.to_batches():
            self._writer.write(batch)

    def finish(self) -> list[ParquetFile]:
        if self._writer:
            self._files += self._writer.finish().files
            self._writer = None
        return self._files

    def _is_small(self, file: ParquetFile) -> bool:
        settings = self._context.settings
        few_rows = file.row_count * 2 < settings.chunk_rows
        return few_rows and file.size_bytes * 8 < settings.result_file_bytes

    def _note_span(self, file: ParquetFile, rows: pa.Table) -> None:
        if span := keys.span_of(rows.column(self._column)):
            self._spans[file.key] = span


def _numbers(rows: pa.Table) -> pa.Array:
    return pa.arange(0, rows.num_rows).cast(pa.int32())
