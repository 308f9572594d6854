"""When a timetable falls due. Pure rules, light enough for a command that needs no server.

croniter fires a missing local time at the end of its gap, so it only walks wall times here, and
`zoneinfo` turns each of those into no instant, one or two.
"""

import re
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cache, lru_cache
from itertools import islice, takewhile
from zoneinfo import ZoneInfo, available_timezones

from croniter import CroniterBadDateError, croniter

from pressrun.definition.problems import quoted, suggestion
from pressrun.runtime.errors import InvalidArgument

TICK = timedelta(microseconds=1)
"""`after(instant - TICK)` includes `instant`."""

# The rarest day that a cron can name, a 29 February on a given weekday, comes every 28 or 40 years.
_SEARCH_YEARS = 50
_YEARS = range(1900, 9900)
_FIELD_SIZES = {"minute": 60, "hour": 24, "day of month": 31, "month": 12, "day of week": 7}
_CRON_FORM = 'Give minute, hour, day of month, month and day of week, such as "0 6 * * mon-fri".'
_TIME = re.compile(r"\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d(:?\d\d)?)?)?")


@dataclass(frozen=True)
class Once:
    at: datetime

    def after(self, instant: datetime) -> Iterator[datetime]:
        if self.at > instant:
            yield self.at


@dataclass(frozen=True)
class Cron:
    expression: str
    zone: ZoneInfo

    def after(self, instant: datetime) -> Iterator[datetime]:
        """The due times strictly after `instant`, in order and in UTC."""
        instant = instant.astimezone(UTC)
        # If clocks are about to go back, wall times that have already passed will come again.
        wall_now = _wall(instant, self.zone)
        wall_after_change = _wall(instant + timedelta(days=1), self.zone) - timedelta(days=1)
        return (due for due in self._from(min(wall_now, wall_after_change)) if due > instant)

    def _from(self, start: datetime) -> Iterator[datetime]:
        walk = croniter(self.expression, start, max_years_between_matches=_SEARCH_YEARS)
        repeats: deque[datetime] = deque()
        wall = last_found = start
        while wall.year - last_found.year <= _SEARCH_YEARS and wall.year in _YEARS:
            try:
                wall = walk.get_next(datetime)
            except CroniterBadDateError:
                break
            if instants := _instants(wall, self.zone):
                last_found = wall
                while repeats and repeats[0] < instants[0]:
                    yield repeats.popleft()
                yield instants[0]
                repeats.extend(instants[1:])
        yield from repeats


Timetable = Cron | Once


def next_occurrences(cron: str, zone_name: str, after: datetime, count: int) -> list[datetime]:
    """The first `count` due times strictly after `after`, in UTC.

    An `after` without an offset is a wall time of the zone.
    """
    zone = parse_zone(zone_name)
    timetable = parse_cron(cron, zone)
    if count < 1:
        raise InvalidArgument("BAD_COUNT", f"Cannot list {count} occurrences. Ask for 1 or more.")
    found = list(islice(timetable.after(parse_time(after.isoformat(), zone)), count))
    if not found:
        raise InvalidArgument(
            "CRON_NEVER_DUE",
            f"The cron {quoted(cron)} does not fall due in {zone_name} in the next "
            f"{_SEARCH_YEARS} years. Choose days that exist, and a time that clocks don't skip.",
        )
    return found


def between(timetable: Timetable, start: datetime, end: datetime) -> Iterator[datetime]:
    """The due times from `start` (included) until `end` (excluded)."""
    return takewhile(lambda due: due < end, timetable.after(start - TICK))


def latest(timetable: Timetable, first: datetime, now: datetime) -> datetime:
    """The last due time that is not after `now`, given that `first` is one."""
    # Look back ever further, as a walk from `first` could be a year of minutes.
    span = timedelta(minutes=1)
    while now - span > first:
        if found := max(between(timetable, now - span, now + TICK), default=None):
            return found
        span *= 4
    return max(between(timetable, first, now + TICK), default=first)


@lru_cache(maxsize=1024)
def parse_cron(text: str, zone: ZoneInfo) -> Cron:
    fields = text.lower().split()
    if len(fields) != len(_FIELD_SIZES):
        raise _bad_cron(text, f"It has {len(fields)} of 5 fields. {_CRON_FORM}")
    for (name, size), field in zip(_FIELD_SIZES.items(), fields, strict=True):
        for item in field.split(","):
            if objection := _objection(item, size):
                raise _bad_cron(text, f"Its {name} {objection}")
    expression = " ".join(fields)
    try:
        croniter.expand(expression, strict=True)
    except ValueError as error:
        cause = str(error).removeprefix(f"[{expression}]").strip(" ,.")
        raise _bad_cron(text, f"It {cause}. {_CRON_FORM}") from None
    return Cron(expression, zone)


def parse_zone(name: str) -> ZoneInfo:
    if name not in _zone_names():
        remedy = suggestion(name, _zone_names(), "Give an IANA name, such as Europe/London or UTC.")
        raise InvalidArgument("UNKNOWN_TIME_ZONE", f"{quoted(name)} is not a time zone. {remedy}")
    return ZoneInfo(name)


def parse_time(text: str, zone: ZoneInfo) -> datetime:
    """An ISO 8601 date or time, in UTC. Without an offset it is in `zone`."""
    written = text.strip().upper()
    try:
        moment = datetime.fromisoformat(written) if _TIME.fullmatch(written) else None
    except ValueError:
        moment = None
    if moment is None or moment.year - 1 not in _YEARS:
        raise InvalidArgument(
            "BAD_TIME", f"{quoted(text)} is not a date and time. Write it as 2027-01-04T06:00."
        )
    if moment.tzinfo:
        return moment.astimezone(UTC)
    if ":" not in written:
        # A day has a first instant even where a clock change removes or repeats its midnight.
        return moment.replace(tzinfo=zone).astimezone(UTC)
    instants = _instants(moment, zone)
    if not instants:
        raise InvalidArgument(
            "TIME_SKIPPED", f"Clocks in {zone.key} skip {written}. Choose another time."
        )
    if len(instants) > 1:
        choices = " or ".join(instant.astimezone(zone).isoformat() for instant in instants)
        raise InvalidArgument(
            "TIME_REPEATED", f"Clocks in {zone.key} show {written} twice. Write {choices}."
        )
    return instants[0]


def utc_text(instant: datetime) -> str:
    """`2027-03-28T00:30:00Z`."""
    return instant.astimezone(UTC).isoformat().replace("+00:00", "Z")


def _objection(item: str, size: int) -> str | None:
    """What croniter would accept, and then do something else with than its author means."""
    span, _, step = item.partition("/")
    low, _, high = span.partition("-")
    if span.startswith(("r", "h")):
        return "is random or hashed, which has no fixed due time. Give a number."
    if high and low.lstrip("0") == high.lstrip("0"):
        return f"has the range {span}, whose ends are the same. Write {low} or *."
    if step.isdecimal() and (len(step) > 4 or int(step) > size):
        return f"has a step above {size}. Steps don't carry over into the next field."
    return None


def _bad_cron(text: str, cause: str) -> InvalidArgument:
    return InvalidArgument("BAD_CRON", f"{quoted(text)} is not a valid cron. {cause}")


def _wall(instant: datetime, zone: ZoneInfo) -> datetime:
    return instant.astimezone(zone).replace(tzinfo=None, fold=0)


def _instants(wall: datetime, zone: ZoneInfo) -> list[datetime]:
    # In UTC, as datetimes of one zone that differ only in `fold` compare equal.
    candidates = {wall.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1)}
    return sorted(instant for instant in candidates if _wall(instant, zone) == wall)


@cache
def _zone_names() -> frozenset[str]:
    # "localtime" would mean something else on each replica.
    return frozenset(available_timezones() - {"localtime"})
