"""Date patterns, such as `d MMM yyyy HH:mm`: the Unicode codes that a spreadsheet can show too."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import groupby

import pyarrow as pa
import pyarrow.compute as pc

from pressrun.tables.kernels import concat, cut
from pressrun.tables.patterns.tokens import Token, bad_pattern, excel_literal

_Kernel = Callable[[pa.Array], pa.Array]

# Spelled out, because the standard library's names follow the worker's locale.
_MONTHS = (
    *("January", "February", "March", "April", "May", "June"),
    *("July", "August", "September", "October", "November", "December"),
)
_DAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")


def _padded(part: _Kernel, width: int) -> _Kernel:
    return lambda wall: pc.utf8_zero_fill(part(wall).cast(pa.string()), width)


def _named(part: _Kernel, names: Sequence[str]) -> _Kernel:
    return lambda wall: pa.array(names, pa.string()).take(part(wall))


def _fraction(places: int) -> _Kernel:
    return lambda wall: cut(_padded(pc.millisecond, 3)(wall), 0, places)


_CODES: dict[str, tuple[str, _Kernel]] = {
    "yyyy": ("yyyy", _padded(pc.year, 4)),
    "yy": ("yy", lambda wall: cut(_padded(pc.year, 4)(wall), -2)),
    "MMMM": ("mmmm", _named(pc.month, ["", *_MONTHS])),
    "MMM": ("mmm", _named(pc.month, ["", *(name[:3] for name in _MONTHS)])),
    "MM": ("mm", _padded(pc.month, 2)),
    "M": ("m", _padded(pc.month, 1)),
    "dd": ("dd", _padded(pc.day, 2)),
    "d": ("d", _padded(pc.day, 1)),
    "EEEE": ("dddd", _named(pc.day_of_week, _DAYS)),
    "EEE": ("ddd", _named(pc.day_of_week, [name[:3] for name in _DAYS])),
    "HH": ("hh", _padded(pc.hour, 2)),
    "H": ("h", _padded(pc.hour, 1)),
    "hh": ("hh", _named(pc.hour, [f"{hour % 12 or 12:02}" for hour in range(24)])),
    "h": ("h", _named(pc.hour, [f"{hour % 12 or 12}" for hour in range(24)])),
    "mm": ("mm", _padded(pc.minute, 2)),
    "m": ("m", _padded(pc.minute, 1)),
    "ss": ("ss", _padded(pc.second, 2)),
    "s": ("s", _padded(pc.second, 1)),
    "SSS": ("000", _fraction(3)),
    "SS": ("00", _fraction(2)),
    "S": ("0", _fraction(1)),
    "a": ("AM/PM", _named(pc.hour, ["AM"] * 12 + ["PM"] * 12)),
}
"""Each code, as a spreadsheet writes it and as a kernel."""


@dataclass(frozen=True)
class DatePattern:
    parts: tuple[Token, ...]
    """Codes, and as quoted tokens the text between them."""

    @property
    def shows_date(self) -> bool:
        return any(part.is_letters and part.text[0] in "yMdE" for part in self.parts)

    @property
    def shows_time(self) -> bool:
        return any(part.is_letters and part.text[0] in "Hhms" for part in self.parts)

    @property
    def excel(self) -> str:
        codes = (excel_literal(p.text) if p.quoted else _CODES[p.text][0] for p in self.parts)
        # Only a bare point starts a fraction of a second.
        return "".join(codes).replace('s"."0', "s.0")

    def apply(self, wall: pa.TimestampArray) -> pa.StringArray:
        return concat(*(p.text if p.quoted else _CODES[p.text][1](wall) for p in self.parts))


def parse_date_pattern(pattern: str, tokens: list[Token]) -> DatePattern:
    parts: list[Token] = []
    for is_code, run in groupby(tokens, key=lambda token: token.is_letters):
        alike = list(run)
        parts.extend(alike if is_code else [Token("".join(t.text for t in alike), quoted=True)])
    codes = [part.text for part in parts if not part.quoted]
    if not codes:
        raise bad_pattern(pattern, "it shows no value. Write one such as #,##0.00 or d MMM yyyy")
    for code in codes:
        if code not in _CODES:
            raise bad_pattern(
                pattern,
                f"{code} is not a date code. Use {' '.join(_CODES)}, "
                f"or quote text to print it: '{code}'",
            )
    _check_unambiguous(pattern, codes)
    for index, part in enumerate(parts):
        lead = "".join(before.text for before in parts[:index])
        if part.is_letters and part.text[0] == "S" and not lead.endswith("s."):
            raise bad_pattern(pattern, "a fraction follows the seconds and a point: ss.SSS")
    return DatePattern(tuple(parts))


def _check_unambiguous(pattern: str, codes: list[str]) -> None:
    """Refuse what a spreadsheet would read otherwise. These are the usual slips, too."""
    letters = ["", *(code[0] for code in codes), ""]
    for before, code, after in zip(letters, codes, letters[2:], strict=False):
        within_time = before in ("H", "h") or after == "s"
        if code in ("m", "mm") and not within_time:
            raise bad_pattern(pattern, f"{code} is minutes, as in HH:mm. The month is MM")
        if code in ("M", "MM") and within_time:
            raise bad_pattern(pattern, f"{code} is the month. Minutes are mm, as in HH:mm")
    if ("h" in letters) != ("a" in letters) or ("H" in letters and "a" in letters):
        raise bad_pattern(pattern, "write HH:mm for the 24-hour clock, or h:mm a for the 12-hour")
