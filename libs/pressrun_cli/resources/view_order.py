"""A view is saved after the views that it reads, wherever they stand in the files."""

from collections.abc import Sequence
from contextlib import suppress
from graphlib import CycleError, TopologicalSorter

from pressrun.runtime.errors import InvalidArgument
from pressrun_cli.resources.files import Resource
from pressrun_cli.resources.kinds import VIEWS


def with_views_in_order(resources: Sequence[Resource]) -> list[Resource]:
    """The views change places among themselves, and nothing else moves."""
    views = {each.message.name: each for each in resources if each.kind is VIEWS}
    sorter: TopologicalSorter[str] = TopologicalSorter(dict.fromkeys(views, ()))
    for name, view in views.items():
        sorter.add(name, *(other for other in _read_by(view) if other in views))
    try:
        ordered = iter([views[name] for name in sorter.static_order()])
    except CycleError as error:
        first, *rest = reversed(error.args[1])
        raise InvalidArgument(
            "VIEW_CYCLE",
            f"{views[first].place}: View {first} reads {', which reads '.join(rest)}. "
            "A view cannot read itself.",
        ) from None
    return [next(ordered) if each.kind is VIEWS else each for each in resources]


def _read_by(view: Resource) -> list[str]:
    if view.message.query:
        from pressrun.definition.limits import PackageLimits
        from pressrun.definition.view_query import parse_view_query

        with suppress(InvalidArgument):  # The server says what is wrong, when the view is saved.
            return parse_view_query(view.message.query, PackageLimits.load()).views
    return []
