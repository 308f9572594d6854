"""The type of a column of text, from every one of its values, and the values in that type."""

from bisect import bisect_left
from collections.abc import Callable
from functools import partial
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc

from pressrun.definition.model import AddedColumn, FileSource
from pressrun.definition.parameters import MAX_DECIMAL_DIGITS
from pressrun.definition.problems import quoted
from pressrun.runtime.errors import FailedPrecondition
from pressrun.scripting.cells import Tag
from pressrun.scripting.column_types import declared_type
from pressrun.scripting.fitting import convert
from pressrun.tables.columns import Kind, kind_of, number_field
from pressrun.tables.digits import digit_counts
from pressrun_refresher.files import spellings

_Reading = Callable[[pa.StringArray], pa.Array]
_Cell = tuple[int, str]
_ANY_ORDER = 'dateOrder="dmy" or dateOrder="mdy"'
_FIRST_LOOK = 16
_INT64_DIGITS = 19
_DAY_CHARACTERS = 10


class TextColumn:
    """Is shown all of a column with `observe`, then gives its `field`, and converts it."""

    def __init__(self, source: FileSource, declared: AddedColumn | None, zone: ZoneInfo) -> None:
        self._source = source
        self._declared = declared
        self._zone = zone
        self._number = partial(
            spellings.numbers, mark=source.decimal_mark, is_declared=declared is not None
        )
        self._moment = partial(spellings.moments, order=source.date_order)
        self._readings = self._candidates()
        """The ways to read the column that have fitted every value so far, best first."""
        self._has_values = False
        self._misfits: dict[str, _Cell] = {}
        """For each way that was dropped, the first value that it did not fit."""
        self._whole_digits = self._scale = 0
        self._fits_int64 = True
        self._has_times = False
        self._has_offsets = False
        self._maybe_thousands: _Cell | None = None
        self._has_clear_point = False

    def observe(self, text: pa.StringArray, rows: pa.Array) -> None:
        if not self._readings:
            return
        text = _trimmed(text)
        text, rows = text.drop_null(), rows.filter(text.is_valid())
        if not len(text):
            return
        self._has_values = True
        for way, read in list(self._readings.items()):
            if way == self._wider_way():
                continue
            values = read(text[:_FIRST_LOOK])
            values = values if values.null_count else read(text)
            if values.null_count:
                index = pc.index(values.is_null(), True).as_py()
                self._misfits[way] = rows[index].as_py(), text[index].as_py()
                del self._readings[way]
            elif way == "number":
                self._observe_numbers(values, text, rows)
            elif way == "moment":
                self._observe_moments(values)

    def field(self, name: str) -> pa.Field:
        if self._declared is not None:
            held = declared_type(self._declared)
            return self._decimal_field(name) if held is None else pa.field(name, held)
        match self._best() if self._has_values else "":
            case "boolean":
                return pa.field(name, pa.bool_())
            case "number":
                self._refuse_possible_thousands(name)
                is_integer = not self._scale and self._fits_int64
                return pa.field(name, pa.int64()) if is_integer else self._decimal_field(name)
            case "moment" if not self._has_times:
                return pa.field(name, pa.date32())
            case "moment":
                return pa.field(name, pa.timestamp("us", "UTC" if self._has_offsets else None))
            case "clock":
                return pa.field(name, pa.time64("us"))
            case "":
                return pa.field(name, pa.string() if self._has_values else pa.null())
            case doubtful:
                raise self._doubt(name, doubtful)

    def convert(self, text: pa.StringArray, rows: pa.Array, field: pa.Field) -> pa.Array:
        if kind_of(field) is Kind.TEXT:
            return text
        text = _trimmed(text)
        if text.null_count == len(text):
            return pa.nulls(len(text), field.type)

        def fails_by(index: int) -> bool:
            try:
                self._typed(text[: index + 1], field)
            except ValueError:
                return True
            return False

        try:
            return self._typed(text, field)
        except ValueError:
            index = bisect_left(range(len(text)), True, key=fails_by)
        cell = rows[index].as_py(), text[index].as_py()
        raise _bad_value(field.name, cell, _misfit(field))

    def _candidates(self) -> dict[str, _Reading]:
        if self._declared is not None:
            needs_size = declared_type(self._declared) is None
            return {"number": self._number} if needs_size else {}
        readings: dict[str, _Reading] = {
            "boolean": spellings.booleans,
            "number": self._number,
            "moment": self._moment,
            "clock": spellings.clocks,
        }
        # These are never taken unasked. A column that only they fit is refused, naming them.
        for mark in {".", ","} - {self._source.decimal_mark}:
            readings[f'decimalMark="{mark}"'] = partial(spellings.numbers, mark=mark)
        if self._source.date_order is None:
            readings[_ANY_ORDER] = _ordered_moments
        return readings

    def _best(self) -> str:
        return next(iter(self._readings), "")

    def _wider_way(self) -> str | None:
        """One that fits whatever the best way fits, and so need not be tried beside it."""
        if self._best() == "number" and self._source.decimal_mark is None:
            return 'decimalMark="."'
        return _ANY_ORDER if self._best() == "moment" else None

    def _observe_numbers(self, digits: pa.StringArray, text: pa.Array, rows: pa.Array) -> None:
        whole, places = digit_counts(digits)
        self._whole_digits = max(self._whole_digits, pc.max(whole).as_py())
        self._scale = max(self._scale, pc.max(places).as_py())
        if self._fits_int64 and not self._scale and self._whole_digits >= _INT64_DIGITS:
            try:
                digits.cast(pa.int64())
            except pa.ArrowInvalid:
                self._fits_int64 = False
        source = self._source
        if source.separator == ";" and not source.decimal_mark and not self._has_clear_point:
            grouped = pc.match_substring_regex(text, r"^-?[1-9]\d{0,2}\.\d{3}$")
            self._has_clear_point = pc.greater(places, 0).true_count > grouped.true_count
            if grouped.true_count and self._maybe_thousands is None:
                index = pc.index(grouped, True).as_py()
                self._maybe_thousands = rows[index].as_py(), text[index].as_py()

    def _observe_moments(self, moments: pa.StringArray) -> None:
        if pc.max(pc.binary_length(moments)).as_py() > _DAY_CHARACTERS:
            self._has_times = True
            self._has_offsets |= pc.match_substring_regex(moments, r":.*[Z+-]").true_count > 0

    def _decimal_field(self, name: str) -> pa.Field:
        if self._whole_digits + self._scale > MAX_DECIMAL_DIGITS:
            return number_field(name)
        return pa.field(name, pa.decimal128(MAX_DECIMAL_DIGITS, self._scale))

    def _refuse_possible_thousands(self, name: str) -> None:
        if self._maybe_thousands and not self._has_clear_point:
            raise _bad_value(
                name,
                self._maybe_thousands,
                "may be a fraction or thousands. "
                'Set decimalMark="." for a fraction, or decimalMark="," for thousands.',
            )

    def _doubt(self, name: str, way: str) -> FailedPrecondition:
        kind = "number" if way.startswith("decimalMark") else "moment"
        settings = " or ".join(sorted(self._readings))
        noun = "number" if kind == "number" else "date"
        return _bad_value(
            name,
            self._misfits[kind],
            f"looks like a {noun}, but how to read it is not certain. Set {settings}, or keep the "
            f"column as text with {_as_text(name)}.",
        )

    def _typed(self, text: pa.StringArray, field: pa.Field) -> pa.Array:
        kind = kind_of(field)
        if kind is Kind.BOOLEAN:
            tag, values = Tag.TRUE, spellings.booleans(text, is_declared=True)
        elif kind in (Kind.INTEGER, Kind.DECIMAL, Kind.NUMBER):
            tag, values = Tag.DECIMAL, self._number(text)
        elif kind is Kind.TIME:
            tag, values = Tag.STRING, spellings.clocks(text)
        else:
            tag, values = Tag.STRING, self._moment(text)
            if kind is Kind.DATE and self._declared:
                values = pc.replace_substring_regex(values, r"[ T]00:00:00(\.0+)?$", "")
            if pc.starts_with(values, "0000").true_count:
                raise ValueError("Arrow would accept the year 0, which its readers do not.")
        if values.null_count > text.null_count:
            raise ValueError
        if values.null_count == len(values):
            return pa.nulls(len(values), field.type)
        if kind is Kind.INTEGER and self._declared is None:
            return values.cast(field.type)
        return convert(tag, values, field, self._zone)


def _trimmed(text: pa.StringArray) -> pa.StringArray:
    """Without spaces at either end. NULL if nothing else is there."""
    text = pc.utf8_trim_whitespace(text)
    is_empty = pc.equal(pc.binary_length(text), 0)
    return pc.if_else(is_empty, None, text) if is_empty.true_count else text


def _ordered_moments(text: pa.StringArray) -> pa.StringArray:
    """Those that are dates in one order or the other. 1.2.10 is more often a version."""
    day_first, month_first = (spellings.moments(text, order) for order in ("dmy", "mdy"))
    plausible = r"^\d{4}-(0[1-9]|1[0-2])-(0[1-9]|[12]\d|3[01])"
    is_date = pc.or_(*(pc.match_substring_regex(m, plausible) for m in (day_first, month_first)))
    is_version = pc.match_substring_regex(text, r"^(\d\.\d\d?|\d\d\.\d)\.\d\d$")
    return pc.if_else(pc.and_not(is_date, is_version), text, None)


def _misfit(field: pa.Field) -> str:
    as_text = f"keep the column as text with {_as_text(field.name)}."
    match kind_of(field):
        case Kind.BOOLEAN:
            return f"is not true or false. List it in nulls, or {as_text}"
        case Kind.INTEGER:
            return f"is not an INTEGER. Check types and decimalMark, list it in nulls, or {as_text}"
        case Kind.DECIMAL | Kind.NUMBER:
            held = field.type
            size = f"({held.precision},{held.scale})" if pa.types.is_decimal(held) else ""
            return (
                f"does not fit DECIMAL{size}, and nothing is rounded. Check types and decimalMark, "
                f"list it in nulls, or {as_text}"
            )
        case Kind.INSTANT:
            return (
                "is not one point in time. Check dateOrder, add an offset if the clocks skip or "
                f"repeat that time, list it in nulls, or {as_text}"
            )
    return f"is not a date that exists. Check dateOrder, list it in nulls, or {as_text}"


def _as_text(name: str) -> str:
    if name.isidentifier():
        return f'types="{name}:STRING"'
    return f"types='\"{name}\":STRING'"


def _bad_value(name: str, cell: _Cell, fact: str) -> FailedPrecondition:
    row, text = cell
    return FailedPrecondition("BAD_FILE_VALUE", f"Row {row}, column {name}: {quoted(text)} {fact}")
