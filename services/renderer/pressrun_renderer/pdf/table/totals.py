"""A column's totals, in exact decimals."""

from collections.abc import Sequence
from decimal import ROUND_HALF_UP, Decimal
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc

from pressrun.definition.layout.model import TableColumn, Total
from pressrun.tables.columns import is_numeric
from pressrun_renderer.pdf.numbers import (
    EXACT,
    decimals,
    exact_sum,
    number_texts,
    places_of,
    quotient,
)

_EXTRA_PLACES = 2


def totals(
    column: TableColumn,
    rows: pa.Table,
    texts: Sequence[str],
    groups: Sequence[Sequence[int]],
    zone: ZoneInfo,
) -> list[str]:
    """The text below each group of row numbers. `texts` are the column's cells."""
    valid = rows.column(column.field).is_valid().to_pylist()
    groups = [[row for row in group if valid[row]] for group in groups]
    if column.total is Total.COUNT:
        return number_texts([Decimal(len(group)) for group in groups], None, zone)
    if column.total in (Total.MIN, Total.MAX):
        if not any(valid):
            return [""] * len(groups)
        ranks = _ranks(rows, column.field, zone)
        pick = min if column.total is Total.MIN else max
        return [texts[pick(group, key=ranks.__getitem__)] if group else "" for group in groups]
    values = decimals(rows, column.field, zone, "A sum or an average")
    results: list[Decimal | None] = []
    for group in groups:
        members = [value for row in group if (value := values[row]) is not None]
        if not members:
            results.append(None)
        elif column.total is Total.SUM:
            results.append(exact_sum(members))
        else:
            results.append(_average(members, column.format))
    return number_texts(results, column.format, zone)


def _average(values: Sequence[Decimal], pattern: str | None) -> Decimal:
    total, count = exact_sum(values), Decimal(len(values))
    if not total.is_finite():
        return total
    if pattern is not None:
        # No pattern shows more places than it has characters, plus two for a percentage.
        return quotient(total, count, len(pattern) + 3)
    places = places_of(total) + _EXTRA_PLACES
    unit = Decimal(1).scaleb(-places)
    return quotient(total, count, places + 1).quantize(unit, ROUND_HALF_UP, EXACT)


def _ranks(rows: pa.Table, column: str, zone: ZoneInfo) -> Sequence[Decimal]:
    """Something for each row that sorts as its value does. NaN is the highest, as in SQL."""
    if is_numeric(rows.schema.field(column)):
        values = decimals(rows, column, zone, "A total")
        return [Decimal("Infinity") if v is None or v.is_nan() else v for v in values]
    return [Decimal(rank) for rank in pc.rank(rows.column(column)).to_pylist()]
