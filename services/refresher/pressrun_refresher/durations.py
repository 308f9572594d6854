"""Durations as people write them: 90s, 15m, 1h, 1d."""

import re
from datetime import datetime, timedelta

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days"}
_DURATION = re.compile(r"\s*([0-9]{1,5})\s*([smhd])\s*")


def parse_duration(text: str) -> timedelta | None:
    found = _DURATION.fullmatch(text)
    return timedelta(**{_UNITS[found[2]]: int(found[1])}) if found else None


def next_due(interval: str, last: datetime | None, now: datetime) -> datetime | None:
    """When the interval has passed since `last`, or at once without one. `None` for `manual`."""
    duration = parse_duration(interval)
    if duration is None:
        return None
    return last + duration if last else now
