"""Numbers and dates as people write them, in the one spelling that Arrow reads.

Each function gives NULL for a text that is not of its kind.
"""

import pyarrow as pa
import pyarrow.compute as pc

from pressrun.tables.digits import without_exponents
from pressrun.tables.kernels import concat, holds_any, patch

_CLOCK = (
    r"(?P<hour>\d\d?):(?P<minute>\d\d)(?::(?P<second>\d\d)(?:(?P<fraction>\.\d{1,6})0*)?)?"
    r"[ \x{202f}]?(?P<half>[AaPp][Mm])?"
)
_AFTER_DAY = rf"(?:(?:T|,? +){_CLOCK} ?(?P<offset>Z|UTC|[+-]\d\d(?::?\d\d)?)?)?$"
_ISO = r"^\d{4}-\d\d-\d\d([ T]\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[+-]\d\d:\d\d)?)?$"
_MONTHS = (
    *("january", "february", "march", "april", "may", "june"),
    *("july", "august", "september", "october", "november", "december"),
)
_MONTH_NAMES = [*_MONTHS, *(name[:3] for name in _MONTHS)]
_MONTH = rf"(?P<month>(?i:{'|'.join(_MONTH_NAMES)}))"
_UNAMBIGUOUS_DAYS = (
    r"^(?P<year>\d{4})[-/.](?P<month>\d\d?)[-/.](?P<day>\d\d?)",
    rf"^(?P<day>\d\d?)[- ]{_MONTH}[- ](?P<year>\d{{4}})",
    rf"^{_MONTH} (?P<day>\d\d?),? (?P<year>\d{{4}})",
)
_ORDERED_DAYS = {
    "dmy": r"^(?P<day>\d\d?)[-/.](?P<month>\d\d?)[-/.](?P<year>\d{4}|\d\d)",
    "mdy": r"^(?P<month>\d\d?)[-/.](?P<day>\d\d?)[-/.](?P<year>\d{4}|\d\d)",
}
_SPACES = r" '’\x{a0}\x{202f}"


def numbers(text: pa.StringArray, mark: str | None, *, is_declared: bool = False) -> pa.StringArray:
    """Plain digits. Thousands may be grouped only where `mark` says which sign is the point.

    `00420`, `+4420`, `12E3` and `(1)` are more often codes, and are numbers only if `is_declared`.
    """
    point, other = (",", r"\.") if mark == "," else (r"\.", ",")
    whole = r"\d+" if is_declared else r"0|[1-9]\d*"
    if mark:
        whole += rf"|[1-9]\d{{0,2}}([{other}{_SPACES}]\d{{2,3}})*[{other}{_SPACES}]\d{{3}}"
    exponent = rf"\d({point}\d+)?[eE][+-]{'?' if is_declared else ''}\d{{1,3}}"
    sign = "[-+]?" if is_declared else "-?"
    if holds_any(text, b"(-\xe2"):
        amount = r"[^()-]+" if is_declared else rf"[^()-]*{point}\d+"
        text = pc.replace_substring_regex(
            text, rf"^(?:\(({amount})\)|({amount})-|−(.+))$", r"-\1\2\3"
        )
    text = _only(text, rf"^{sign}(({whole})({point}\d+)?|{point}\d+|{exponent})$")
    if text.null_count == len(text):
        return text
    if mark:
        text = pc.replace_substring_regex(text, f"[{other}{_SPACES}]", "")
        text = pc.replace_substring(text, mark, ".")
    if is_declared:
        text = pc.replace_substring_regex(text, r"^(?:\+|(-))?0*(\d)", r"\1\2")
    if holds_any(text, b"."):
        bare = pc.or_(pc.starts_with(text, "."), pc.starts_with(text, "-."))
        text = patch(text, bare, lambda part: pc.replace_substring(part, ".", "0."))
    return without_exponents(text)


def moments(text: pa.StringArray, order: str | None) -> pa.StringArray:
    """ISO 8601: a day, with its time and offset if it has them."""
    found = _only(text, _ISO)
    for day in (*_UNAMBIGUOUS_DAYS, *([_ORDERED_DAYS[order]] if order else [])):
        if found.null_count == text.null_count:
            break
        parts = pc.extract_regex(text, day + _AFTER_DAY)
        if parts.null_count < len(parts):
            found = pc.coalesce(found, _moment(parts))
    return found


def clocks(text: pa.StringArray) -> pa.StringArray:
    """Times of day, as `06:30:00`."""
    clock = _clock(pc.extract_regex(text, f"^{_CLOCK}$"))
    return _only(clock, r"^([01]\d|2[0-3]):[0-5]\d:[0-5]\d")


def booleans(text: pa.StringArray, *, is_declared: bool = False) -> pa.BooleanArray:
    words = ["false", "true", *(["0", "1", "no", "yes", "n", "y", "f", "t"] if is_declared else [])]
    return pc.bit_wise_and(pc.index_in(pc.ascii_lower(text), pa.array(words)), 1).cast(pa.bool_())


def _only(text: pa.StringArray, pattern: str) -> pa.StringArray:
    matches = pc.match_substring_regex(text, pattern)
    return pc.if_else(matches, text, None) if matches.false_count else text


def _moment(parts: pa.StructArray) -> pa.StringArray:
    year, month, day, hour, offset = (
        pc.struct_field(parts, name) for name in ("year", "month", "day", "hour", "offset")
    )
    century = pc.if_else(pc.less(year, "69"), "20", "19")
    year = pc.if_else(pc.equal(pc.binary_length(year), 2), concat(century, year), year)
    by_name = pc.index_in(pc.ascii_lower(month), pa.array(_MONTH_NAMES))
    month = pc.coalesce(pa.array([str(n) for n in range(1, 13)] * 2).take(by_name), month)
    date = concat(year, "-", _two_digits(month), "-", _two_digits(day))
    timed = concat(date, " ", _clock(parts), pc.replace_substring(offset, "UTC", "Z"))
    return pc.if_else(pc.equal(hour, ""), date, timed)


def _clock(parts: pa.StructArray) -> pa.StringArray:
    hour, minute, second, fraction, half = (
        pc.struct_field(parts, name) for name in ("hour", "minute", "second", "fraction", "half")
    )
    hours, half = _two_digits(hour).cast(pa.int64()), pc.ascii_lower(half)
    hours = pc.if_else(pc.and_(pc.not_equal(half, ""), pc.equal(hours, 12)), 0, hours)
    hours = pc.if_else(pc.equal(half, "pm"), pc.add(hours, 12), hours)
    hour = _two_digits(hours.cast(pa.string()))
    return concat(hour, ":", minute, ":", _two_digits(second), fraction)


def _two_digits(text: pa.StringArray) -> pa.StringArray:
    return pc.ascii_lpad(text, 2, "0")
