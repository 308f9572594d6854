"""Main dates that are known only in a run: those that views name."""

from collections.abc import Mapping
from dataclasses import replace

from pressrun.definition.model import Query, Report
from pressrun.definition.query.model import DeclarativeQuery, Input


def with_main_dates(report: Report, by_source: Mapping[str, str]) -> Report:
    """A source's own `mainDate` comes first."""

    def dated(each: Input) -> Input:
        return replace(each, main_date=each.main_date or by_source.get(each.dataset) or None)

    def with_dates(query: Query | DeclarativeQuery) -> Query | DeclarativeQuery:
        if isinstance(query, Query):
            return query
        joins = tuple(replace(join, input=dated(join.input)) for join in query.joins)
        return replace(query, first=dated(query.first), joins=joins)

    return replace(report, queries=tuple(map(with_dates, report.queries)))
