"""Which of a view's rows a page's address asks for."""

from dataclasses import dataclass
from itertools import zip_longest

from starlette.datastructures import QueryParams

from pressrun.api.refresher.v1.rows_pb2 import RowFilter, RowSort

OPERATORS = {
    "eq": "is",
    "ne": "is not",
    "contains": "contains",
    "not-contains": "does not contain",
    "starts-with": "starts with",
    "ends-with": "ends with",
    "lt": "is less than",
    "le": "is at most",
    "gt": "is more than",
    "ge": "is at least",
    "last-days": "is in the last … days",
    "next-days": "is in the next … days",
    "empty": "is empty",
    "not-empty": "is not empty",
}
_WITHOUT_VALUE = ("empty", "not-empty")
_SEARCHES = ("contains", "not-contains", "starts-with", "ends-with")


@dataclass(frozen=True)
class Condition:
    """A line of the filter form."""

    column: str
    op: str
    value: str

    @property
    def is_complete(self) -> bool:
        return bool(self.value) or self.op in _WITHOUT_VALUE


@dataclass(frozen=True)
class RowQuery:
    conditions: list[Condition]
    sort: str
    descending: bool

    @classmethod
    def read(cls, query: QueryParams) -> "RowQuery":
        lines = zip_longest(*map(query.getlist, ("column", "op", "value")), fillvalue="")
        conditions = [Condition(column, op or "eq", value) for column, op, value in lines if column]
        return cls(conditions, query.get("sort", ""), "descending" in query)

    @property
    def filters(self) -> list[RowFilter]:
        return [
            RowFilter(
                column=condition.column,
                op=condition.op,
                values=[] if condition.op in _WITHOUT_VALUE else [condition.value],
                ignore_case=condition.op in _SEARCHES,
            )
            for condition in self.conditions
            if condition.is_complete
        ]

    @property
    def sorts(self) -> list[RowSort]:
        return [RowSort(column=self.sort, descending=self.descending)] if self.sort else []

    @property
    def unfinished(self) -> Condition | None:
        """The first condition that still needs its value."""
        return next((each for each in self.conditions if not each.is_complete), None)

    def without(self, index: int) -> dict[str, list[str]]:
        """The query's fields for the other conditions."""
        kept = [each for position, each in enumerate(self.conditions) if position != index]
        return {name: [getattr(each, name) for each in kept] for name in ("column", "op", "value")}
