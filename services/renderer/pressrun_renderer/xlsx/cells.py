"""A column's values as the XML of cells. Cells carry no address: each follows the one before."""

import math
import sys
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from typing import Protocol
from zoneinfo import ZoneInfo

import pyarrow as pa
import pyarrow.compute as pc
from openpyxl.styles import Alignment

from pressrun.tables.columns import Kind, is_numeric, kind_of
from pressrun.tables.formats import (
    excel_format,
    excel_whole_format,
    format_column,
    format_value,
    shows_whole,
)
from pressrun.tables.kernels import concat, holds_any, joined_bytes
from pressrun.tables.selection import ShownColumn
from pressrun.tables.text import DAY_MICROSECONDS, column_text, wall_times
from pressrun_renderer.xlsx.skeleton import Skeleton
from pressrun_renderer.xlsx.strings import first_too_long, string_content

Parts = list[pa.StringArray | str]

WIDEST_COLUMN = 60
"""In characters, unless the author gives a width."""

_DIGITS = 15
_MOST_PLACES = 30
_DATE_PATTERNS = {
    Kind.DATE: "yyyy-MM-dd",
    Kind.TIME: "HH:mm:ss",
    Kind.TIMESTAMP: "yyyy-MM-dd HH:mm:ss",
    Kind.INSTANT: "yyyy-MM-dd HH:mm:ss",
}
_DAY_ZERO = datetime(1899, 12, 30)
# Excel believes in 29 February 1900, so programs disagree about any earlier day. Readers round to
# milliseconds, which would carry the last one of 9999 out of the calendar.
_FIRST_DATE, _LAST_DATE = datetime(1900, 3, 1), datetime(9999, 12, 31, 23, 59, 59, 999_000)
_WIDEST_DATE = datetime(2000, 9, 27, 22, 22, 22)


@dataclass(frozen=True)
class Cells:
    parts: Parts
    """End to end, each row's cell. What they give for a NULL is not used."""
    width: int
    """Characters needed to show the widest."""
    lines: pa.Int64Array | None = None
    """The lines that each cell takes, if any has a line break."""


class CellTooLongError(Exception):
    def __init__(self, index: int, units: int) -> None:
        self.index = index
        self.units = units


class CellWriter(Protocol):
    aligns_right: bool

    def cells(self, array: pa.Array) -> Cells: ...


def cell_writer(
    column: ShownColumn, skeleton: Skeleton, zone: ZoneInfo, *, typed_dates: bool
) -> CellWriter:
    kind = kind_of(column.field)
    if kind is Kind.BOOLEAN:
        return _Booleans(skeleton)
    if is_numeric(column.field):
        return _Numbers(column, skeleton, zone)
    if typed_dates and kind in _DATE_PATTERNS:
        return _Dates(column, skeleton, zone)
    return _Texts(column, skeleton, zone)


def string_cells(text: pa.StringArray, style: pa.StringArray | str) -> Cells:
    """`style` is the cells' attribute for it, or empty."""
    longest = _longest(text)
    if too_long := first_too_long(text):
        raise CellTooLongError(*too_long)
    if not joined_bytes(text).to_pybytes().isascii():
        # Characters of three bytes and more are mostly twice as wide as Latin letters.
        longest = pc.max(pc.add(pc.utf8_length(text), pc.binary_length(text))).as_py() // 2
    return Cells(["<c", style, ' t="inlineStr"><is>', *string_content(text), "</is></c>"], longest)


def style_attribute(style: int) -> str:
    return f' s="{style}"' if style else ""


def _longest(text: pa.StringArray) -> int:
    return pc.max(pc.binary_length(text)).as_py() or 0


class _Booleans:
    aligns_right = False

    def __init__(self, skeleton: Skeleton) -> None:
        # Without a format, LibreOffice may print 1 and 0.
        self._style = style_attribute(skeleton.style('"TRUE";"TRUE";"FALSE"', Alignment("left")))

    def cells(self, array: pa.Array) -> Cells:
        value = pc.if_else(array, "1", "0")
        return Cells(["<c", self._style, ' t="b"><v>', value, "</v></c>"], len("FALSE"))


class _Texts:
    aligns_right = False

    def __init__(self, column: ShownColumn, skeleton: Skeleton, zone: ZoneInfo) -> None:
        self._column = column
        self._zone = zone
        self._wrapped = style_attribute(skeleton.style(alignment=Alignment(wrap_text=True)))

    def cells(self, array: pa.Array) -> Cells:
        text = format_column(array, self._column.field, self._column.pattern, self._zone)
        if not holds_any(text, b"\n"):
            return string_cells(text, "")
        # Excel shows a line break only in a cell that wraps.
        breaks = pc.count_substring(text, "\n")
        wraps = pc.greater(breaks, 0)
        overflows = pc.divide(pc.utf8_length(text), math.ceil(self._column.width or WIDEST_COLUMN))
        lines = pc.add(pc.if_else(wraps, pc.add(breaks, overflows), 0), 1)
        return replace(string_cells(text, pc.if_else(wraps, self._wrapped, "")), lines=lines)


class _Native:
    """Cells that hold a number where a spreadsheet keeps the value, and text where it cannot."""

    aligns_right = True

    def __init__(self, column: ShownColumn, skeleton: Skeleton, zone: ZoneInfo) -> None:
        self._column = column
        self._kind = kind_of(column.field)
        self._zone = zone
        self._as_text = style_attribute(skeleton.style(alignment=Alignment("right")))

    def _shown(self, array: pa.Array) -> pa.StringArray:
        return format_column(array, self._column.field, self._column.pattern, self._zone)

    def _except(self, misfits: pa.BooleanArray, array: pa.Array, native: Cells) -> Cells:
        if not misfits.true_count:
            return native
        texts = string_cells(self._shown(pc.if_else(misfits, array, None)), self._as_text)
        mixed = pc.if_else(misfits, concat(*texts.parts), concat(*native.parts))
        return Cells([mixed], max(native.width, texts.width))


class _Numbers(_Native):
    def __init__(self, column: ShownColumn, skeleton: Skeleton, zone: ZoneInfo) -> None:
        super().__init__(column, skeleton, zone)
        self._styles = [style_attribute(skeleton.style(code)) for code in self._number_formats()]

    def _number_formats(self) -> list[str]:
        """Those among which `_style` chooses."""
        if (pattern := self._column.pattern) is not None:
            return [excel_format(pattern), excel_whole_format(pattern)]
        if self._kind is Kind.FLOAT:
            return ["General"]
        # "General" would drop the zero of 3.50, and show twelve digits with an exponent.
        if self._kind is Kind.NUMBER:
            return [_with_places(places) for places in range(_MOST_PLACES + 1)]
        return [_with_places(self._column.field.type.scale if self._kind is Kind.DECIMAL else 0)]

    def _style(self, text: pa.StringArray) -> pa.StringArray | str:
        if len(set(self._styles)) == 1:
            return self._styles[0]
        if self._column.pattern is not None:
            choices = shows_whole(text, self._column.pattern).cast(pa.int8())
        else:
            fraction = pc.ascii_ltrim(pc.ascii_ltrim(text, "-0123456789"), ".")
            choices = pc.min_element_wise(pc.binary_length(fraction), _MOST_PLACES)
        return pa.array(self._styles, pa.string()).take(choices)

    def cells(self, array: pa.Array) -> Cells:
        text = column_text(array, self._column.field, self._zone)
        native = Cells(
            ["<c", self._style(text), "><v>", text, "</v></c>"], self._width(array, text)
        )
        if self._kind is Kind.FLOAT:
            return self._except(_unusual_floats(array), array, native)
        if self._kind is not Kind.NUMBER and _longest(text) <= _DIGITS:
            return native
        return self._except(_beyond_a_cell(text), array, native)

    def _width(self, array: pa.Array, text: pa.StringArray) -> int:
        if self._column.pattern is None:
            return _longest(text)
        if self._kind is Kind.NUMBER or self._kind is Kind.FLOAT or ".#" in self._column.pattern:
            return _longest(self._shown(array))
        extremes = pc.min_max(array)
        return _longest(self._shown(pa.array([extremes["min"], extremes["max"]], array.type)))


def _with_places(places: int) -> str:
    return "0." + "0" * min(places, _MOST_PLACES) if places > 0 else "0"


def _unusual_floats(array: pa.Array) -> pa.BooleanArray:
    """A cell is a float itself, but has no NaN, no infinity and nothing subnormal."""
    size = pc.abs(array.cast(pa.float64()))
    subnormal = pc.and_(pc.greater(size, 0.0), pc.less(size, sys.float_info.min))
    return pc.or_(pc.invert(pc.is_finite(size)), subnormal)


def _beyond_a_cell(text: pa.StringArray) -> pa.BooleanArray:
    """Exact numbers with more than 15 digits, not counting zeros that only pad a fraction."""
    digits = rf"\d{{1,{_DIGITS}}}"
    small = rf"0\.0{{0,{_MOST_PLACES}}}{digits}"
    # With a point among them, 15 digits are 16 characters.
    mixed = rf"[\d.]{{1,{_DIGITS + 1}}}"
    fits = pc.if_else(
        pc.match_substring(text, "."),
        pc.match_substring_regex(pc.ascii_rtrim(text, "0"), f"^-?(?:{mixed}|{small})$"),
        pc.match_substring_regex(text, f"^-?{digits}$"),
    )
    return pc.invert(fits)


class _Dates(_Native):
    def __init__(self, column: ShownColumn, skeleton: Skeleton, zone: ZoneInfo) -> None:
        super().__init__(column, skeleton, zone)
        pattern = column.pattern or _DATE_PATTERNS[self._kind]
        self._style = style_attribute(skeleton.style(excel_format(pattern)))
        self._width = len(format_value(_WIDEST_DATE, pattern, zone))
        self._zero, self._first, self._last = _DAY_ZERO, _FIRST_DATE, _LAST_DATE
        if self._kind is Kind.TIME:
            self._zero = self._first = datetime(1970, 1, 1)
            self._last = self._first + timedelta(days=1, milliseconds=-1)

    def cells(self, array: pa.Array) -> Cells:
        wall = wall_times(array, self._column.field, self._zone)
        elapsed = pc.subtract(wall, self._zero).view(pa.int64()).cast(pa.float64(), safe=False)
        days = pc.divide(elapsed, float(DAY_MICROSECONDS)).cast(pa.string())
        native = Cells(["<c", self._style, "><v>", days, "</v></c>"], self._width)
        misfits = pc.or_(pc.less(wall, self._first), pc.greater(wall, self._last))
        return self._except(misfits, array, native)
