"""The periods that a new report can cover."""

from dataclasses import dataclass
from enum import StrEnum


class Period(StrEnum):
    DAY = "1d"
    WEEK = "7d"
    MONTH = "30d"
    QUARTER = "90d"
    YEAR = "12m"
    ALL = "all"


@dataclass(frozen=True)
class Preset:
    days: int | None
    """The default of its parameter `days`, if it has one."""
    step: str
    """What its chart groups by."""
    step_format: str


PRESETS = {
    Period.DAY: Preset(None, "day", "d MMM"),
    Period.WEEK: Preset(7, "day", "EEE d MMM"),
    Period.MONTH: Preset(30, "day", "d MMM"),
    Period.QUARTER: Preset(90, "week", "d MMM"),
    Period.YEAR: Preset(None, "month", "MMM yyyy"),
    Period.ALL: Preset(None, "month", "MMM yyyy"),
}
