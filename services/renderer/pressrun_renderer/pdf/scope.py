"""The values that a block can see: parameters, and datasets or a section's share of them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc

from pressrun.definition.layout.model import Key
from pressrun.definition.problems import suggestion
from pressrun.runtime.errors import FailedPrecondition
from pressrun.tables.columns import Kind, kind_of
from pressrun.tables.dataset import BATCH_ROWS, Dataset, MemoryDataset
from pressrun.tables.templates import Placeholder, fill
from pressrun.tables.text import column_text
from pressrun_renderer.pdf.characters import drawable


@dataclass(frozen=True)
class Scope:
    datasets: Mapping[str, Dataset]
    names: Mapping[str, object]
    """Parameters, and the built-in placeholders."""
    zone: ZoneInfo

    def dataset(self, name: str) -> Dataset:
        if name not in self.datasets:
            remedy = suggestion(name, self.datasets, "Add it in the prepare script.")
            raise FailedPrecondition("UNKNOWN_DATASET", f"The run has no dataset {name}. {remedy}")
        return self.datasets[name]

    def field(self, dataset: str, column: str) -> pa.Field:
        rows = self.dataset(dataset)
        if column in rows.schema.names:
            return rows.schema.field(column)
        # A script that was given no rows had no chance to add its columns.
        if not rows.row_count:
            return pa.field(column, pa.null())
        remedy = suggestion(column, rows.schema.names, "Add it to the query.")
        raise FailedPrecondition(
            "UNKNOWN_COLUMN", f"Dataset {dataset} has no column {column}. {remedy}"
        )

    def load(self, dataset: str, columns: Sequence[str]) -> pa.Table:
        """These columns in memory. The caller has checked the number of rows."""
        names = list(dict.fromkeys(columns))
        schema = pa.schema([self.field(dataset, name) for name in names])
        batches = [batch.select(names) for batch in _filled_batches(self.dataset(dataset))]
        return pa.Table.from_batches(batches, schema).combine_chunks()

    def text(self, template: str) -> str:
        return drawable(fill(template, self.value, self.zone))

    def value(self, placeholder: Placeholder) -> object:
        if placeholder.column is None:
            return self.names.get(placeholder.name)
        field = self.field(placeholder.name, placeholder.column)
        first = None
        for batch in _filled_batches(self.dataset(placeholder.name)):
            for value in pc.unique(batch.column(field.name))[:2]:
                if first is not None and not value.equals(first):
                    raise FailedPrecondition(
                        "AMBIGUOUS_VALUE",
                        f"{placeholder} needs one value, and the rows of {placeholder.name} have "
                        "several. Read it from a query with one row, or inside a <section>.",
                    )
                first = value
        if first is None or not first.is_valid:
            return None
        try:
            return Decimal(first.as_py()) if kind_of(field) is Kind.NUMBER else first.as_py()
        except (OverflowError, ValueError):
            raise FailedPrecondition(
                "DATE_OUT_OF_RANGE",
                f"{placeholder} is outside the years 1 to 9999. Cast it to text in the query.",
            ) from None

    def with_names(self, **names: object) -> "Scope":
        return replace(self, names={**self.names, **names})

    def groups(self, keys: Sequence[Key]) -> Iterator["Scope"]:
        """A scope for each value of the first key, found only as the pages need them."""
        fields = {key.dataset: self.field(key.dataset, key.column) for key in keys}
        leader = fields[keys[0].dataset]
        seen: set[str | None] = set()
        for batch in _filled_batches(self.dataset(keys[0].dataset)):
            texts = column_text(batch.column(leader.name), leader, self.zone)
            for value in pc.unique(texts).to_pylist():
                if value not in seen:
                    seen.add(value)
                    shares = {
                        name: _share(self.dataset(name), field, value, self.zone)
                        for name, field in fields.items()
                    }
                    yield replace(self, datasets={**self.datasets, **shares})


def held_if_small(dataset: Dataset) -> Dataset:
    """Spare the many blocks that read a small dataset from each opening its files."""
    if dataset.row_count > BATCH_ROWS:
        return dataset
    return MemoryDataset(pa.Table.from_batches(list(dataset.batches()), dataset.schema))


def _filled_batches(dataset: Dataset) -> Iterator[pa.RecordBatch]:
    """Leaves out empty ones, which may lack a column that `Scope.field` allowed."""
    return (batch for batch in dataset.batches() if len(batch))


@dataclass(frozen=True)
class _Share:
    """The rows of a dataset that have one key. Keys match by their text, whatever their types."""

    whole: Dataset
    field: pa.Field
    key: str | None
    zone: ZoneInfo
    row_count: int = 0

    @property
    def schema(self) -> pa.Schema:
        return self.whole.schema

    def batches(self) -> Iterator[pa.RecordBatch]:
        for batch in _filled_batches(self.whole):
            texts = column_text(batch.column(self.field.name), self.field, self.zone)
            yield batch.filter(pc.is_in(texts, pa.array([self.key], pa.string())))


def _share(whole: Dataset, field: pa.Field, key: str | None, zone: ZoneInfo) -> Dataset:
    share = _Share(whole, field, key, zone)
    kept, count = [], 0
    for batch in share.batches():
        count += len(batch)
        if count <= BATCH_ROWS:
            kept.append(batch)
    if count > BATCH_ROWS:
        return replace(share, row_count=count)
    return MemoryDataset(pa.Table.from_batches(kept, whole.schema))
