"""Limits on Lua scripts."""

from pydantic import PositiveFloat, PositiveInt

from pressrun.runtime.settings import SettingsGroup


class ScriptSettings(SettingsGroup):
    """What the scripts of a report or a view may use."""

    script_seconds: PositiveFloat = 60
    """How long each Lua script may take, from its start to its last row."""
    script_memory_bytes: PositiveInt = 512 * 2**20
    """The memory that a Lua script may hold, the rows that it is given included."""
    max_prepare_cells: PositiveInt = 2_000_000
    """The values (rows times columns) that `<prepare>` may load, over the datasets that it uses."""
    max_script_columns: PositiveInt = 1000
    """The undeclared columns that a Lua script may add to one dataset."""
    script_instructions: PositiveInt = 500_000_000
    """The Lua instructions that one call of a view's `map`, `reduce` or `summarize` may take."""
