"""Which stored rows answer a viewer's question. Everything here blocks.

The engine gives only their places. The values then come straight from the files, because the
engine would bring the numbers of a column to one scale, and cannot hold some at all.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from pressrun.definition.query.model import DeclarativeQuery, Input
from pressrun.tables.parquet import StoredDataset
from pressrun_refresher.browsing.criteria import Criteria
from pressrun_refresher.queries.conditions import RunValues
from pressrun_refresher.queries.engine import Engine, Workspace
from pressrun_refresher.queries.expressions import Expressions
from pressrun_refresher.queries.rows import Rows
from pressrun_refresher.queries.staging import row_numbers

_INPUT = Input("these rows", alias=".")
"""No column's name can be taken for one with this alias in front."""


def find_page(
    dataset: StoredDataset, criteria: Criteria, offset: int, size: int, workspace: Workspace
) -> tuple[Sequence[int], int]:
    """The page's row numbers, from 0, and how many rows match in all."""
    with _matching(dataset, criteria, workspace) as rows:
        engine, sql = rows.expressions.engine, rows.filtered()
        [(count,)] = engine.rows(f"select count(*) from ({sql})")
        if offset >= count:
            return [], count
        order = [
            f"{rows.value(each.field, None).sql} {'desc' if each.descending else 'asc'} nulls last"
            for each in criteria.sorts
        ]
        # LIMIT with OFFSET would hold every row before the page in memory. A window spills.
        ordered = f"order by {', '.join([*order, 'p0'])}"
        ranked = f"select p0, row_number() over ({ordered}) as rank from ({sql})"
        page = f"select p0 from ({ranked}) where rank between {offset + 1} and {offset + size}"
        first_page = f"select p0 from ({sql}) {ordered} limit {size}"
        found = engine.rows(f"{page} order by rank" if offset else first_page)
    return row_numbers(dataset, [position for (position,) in found]), count


def find_values(
    dataset: StoredDataset, criteria: Criteria, column: str, most: int, workspace: Workspace
) -> tuple[Sequence[int], Sequence[int]]:
    """For each of the column's first values: a row that has it, and how many do."""
    with _matching(dataset, criteria, workspace) as rows:
        value = rows.value(column, None).sql
        found = rows.expressions.engine.rows(
            f"select min(p0), count(*) from ({rows.filtered()}) group by {value} "
            f"order by {value} nulls first limit {most}"
        )
    return row_numbers(dataset, [row[0] for row in found]), [row[1] for row in found]


@contextmanager
def _matching(dataset: StoredDataset, criteria: Criteria, workspace: Workspace) -> Iterator[Rows]:
    query = DeclarativeQuery("rows", _INPUT, filters=criteria.filters)
    with Engine(workspace) as engine:
        yield Rows(query, {0: dataset}, Expressions(engine, RunValues({}, criteria.now)))
