"""Limits on filtering, sorting and paging stored rows."""

from pydantic import PositiveFloat, PositiveInt

from pressrun.runtime.settings import SettingsGroup


class BrowseSettings(SettingsGroup):
    browse_concurrency: PositiveInt = 2
    """Calls for rows or a column's values that a refresher works on at once. The others wait.
    Each can take `query_memory_bytes`."""
    browse_seconds: PositiveFloat = 30
    """How long such a call may take, its wait included."""
    browse_max_bytes: PositiveInt = 4 * 2**30
    """The size of the largest stored result or dataset that can be filtered or sorted."""
    browse_max_values: PositiveInt = 500
    """The most values that are listed for a column."""
    browse_max_terms: PositiveInt = 1000
    """Sorts, filters and the filters' values in one call, counted together."""
