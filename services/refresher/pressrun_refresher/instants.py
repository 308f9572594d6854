"""Instants as people write them: 2027-01-31, 2027-01-31T09:30:00Z."""

from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from pressrun.definition.problems import quoted
from pressrun.runtime.errors import InvalidArgument


def parse_instant(text: str, zone: ZoneInfo) -> datetime:
    try:
        time = datetime.fromisoformat(text.strip().upper())
        instant = (time if time.tzinfo else time.replace(tzinfo=zone)).astimezone(UTC)
        instant.astimezone(zone)  # Raises at the ends of the calendar.
    except (ValueError, OverflowError):
        raise InvalidArgument(
            "BAD_WATERMARK",
            f"{quoted(text)} is not a time. Write it as 2027-01-31 or 2027-01-31T09:30:00Z.",
        ) from None
    return instant
