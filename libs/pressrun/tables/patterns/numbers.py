"""Number patterns, such as `#,##0.00;(#,##0.00)`. They work on digits, so nothing is inexact."""

import re
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

import pyarrow as pa
import pyarrow.compute as pc

from pressrun.tables.digits import NOT_FINITE, without_exponents
from pressrun.tables.kernels import concat, cut, patch
from pressrun.tables.patterns.tokens import Token, bad_pattern, excel_literal

_DIGITS = re.compile(
    r"(?P<whole>#(?:,?#)*(?:,?0)*|0(?:,?0)*)?(?:\.(?P<fraction>0+#*|#+))?(?P<thousands>,*)"
)
_INT64_DIGITS = 18


@dataclass(frozen=True)
class _Digits:
    least_whole: int
    grouped: bool
    least_places: int
    places: int
    shift: int
    """Places by which the point moves to the right: 2 for a percentage, -3 for thousands."""

    def apply(self, magnitudes: pa.StringArray) -> pa.StringArray:
        units = pc.ascii_lpad(self._rounded(magnitudes), self.places + self.least_whole, "0")
        whole = cut(units, 0, -self.places) if self.places else units
        if self.grouped:
            whole = _grouped(whole)
        if not self.places:
            return pc.ascii_lpad(whole, 1, "0")
        fraction = cut(units, -self.places)
        if self.least_places == self.places:
            return concat(whole, ".", fraction)
        fraction = pc.ascii_rpad(pc.ascii_rtrim(fraction, "0"), self.least_places, "0")
        return pc.ascii_lpad(pc.ascii_rtrim(concat(whole, ".", fraction), "."), 1, "0")

    def _rounded(self, magnitudes: pa.StringArray) -> pa.StringArray:
        """Each value in units of the last place shown, half up, without leading zeros."""
        parts = pc.split_pattern(concat(magnitudes, "."), ".")
        whole, fraction = pc.list_element(parts, 0), pc.list_element(parts, 1)
        # One digit more than is shown decides the rounding.
        kept = self.places + self.shift + 1
        if kept >= 0:
            tenths = concat(whole, pc.ascii_rpad(cut(fraction, 0, kept), kept, "0"))
        else:
            tenths = concat("0", cut(whole, 0, kept))
        short = pc.less_equal(pc.binary_length(tenths), _INT64_DIGITS)
        units = patch(patch(tenths, short, _round_short), pc.invert(short), _round_long)
        return pc.ascii_ltrim(units, "0")


def _round_short(tenths: pa.StringArray) -> pa.StringArray:
    return pc.divide(pc.add(tenths.cast(pa.int64()), 5), 10).cast(pa.string())


def _round_long(tenths: pa.StringArray) -> pa.StringArray:
    return pa.array([_round_digits(digits) for digits in tenths.to_pylist()], pa.string())


def _round_digits(tenths: str) -> str:
    if tenths[-1] < "5":
        return tenths[:-1]
    head = f"0{tenths[:-1]}".rstrip("9")
    return f"{head[:-1]}{int(head[-1]) + 1}".ljust(len(tenths), "0")


def _grouped(whole: pa.StringArray) -> pa.StringArray:
    longest = pc.max(pc.binary_length(whole)).as_py() or 0
    groups = [cut(whole, -end - 3, -end) for end in range(3, longest, 3)]
    joined = pc.binary_join_element_wise(*reversed(groups), cut(whole, -3), ",")
    return pc.ascii_ltrim(joined, ",")


@dataclass(frozen=True)
class _Section:
    prefix: str
    digits: _Digits | None
    suffix: str
    excel: str
    excel_whole: str

    def apply(self, text: pa.StringArray, *, signed: bool) -> pa.StringArray:
        if self.digits is None:
            return pa.repeat(self.prefix, len(text))
        digits = self.digits.apply(pc.ascii_ltrim(text, "-"))
        shown = concat(self.prefix, digits, self.suffix)
        if not signed:
            return shown
        # What rounds to zero has no sign.
        minus = pc.and_(pc.starts_with(text, "-"), pc.invert(_is_zero(digits)))
        return patch(shown, minus, lambda marked: concat("-", marked))


def _is_zero(text: pa.StringArray) -> pa.BooleanArray:
    return pc.equal(pc.ascii_ltrim(text, "-0.,"), "")


@dataclass(frozen=True)
class NumberPattern:
    sections: tuple[_Section, ...]
    """For all numbers; then, if given, for negative ones, and for zero."""

    @property
    def excel(self) -> str:
        return ";".join(section.excel for section in self.sections)

    @property
    def excel_whole(self) -> str:
        """For whole numbers, which a spreadsheet would show as `5.` under `0.##`."""
        return ";".join(section.excel_whole for section in self.sections)

    def bare(self) -> "NumberPattern":
        """The same digits, with no text around them."""
        return NumberPattern(tuple(replace(s, prefix="", suffix="") for s in self.sections))

    def apply(self, canonical: pa.StringArray) -> pa.StringArray:
        """Format numbers given as their canonical text. NaN and infinities stay as they are."""
        text = without_exponents(canonical)
        left = pc.and_(text.is_valid(), pc.invert(pc.is_in(text, pa.array(NOT_FINITE))))
        shown = text
        if len(self.sections) > 1:
            zero = _is_zero(text).fill_null(False)
            negative = pc.and_not(pc.and_kleene(left, pc.starts_with(text, "-")), zero)
            for section, rows in zip(self.sections[1:], (negative, zero), strict=False):
                shown = patch(shown, rows, partial(section.apply, signed=False))
                left = pc.and_not(left, rows)
        return patch(shown, left, partial(self.sections[0].apply, signed=True))


def parse_number_pattern(pattern: str, tokens: list[Token]) -> NumberPattern:
    parts: list[list[Token]] = [[]]
    for token in tokens:
        if token.is_one_of(";"):
            parts.append([])
        else:
            parts[-1].append(token)
    if len(parts) > 3:
        raise bad_pattern(pattern, "it has more than three sections. Give positive;negative;zero")
    sections = tuple(_parse_section(pattern, part) for part in parts)
    if any(section.digits is None for section in sections[:2]):
        raise bad_pattern(pattern, "only the third section, for zero, may be without a 0 or #")
    return NumberPattern(sections)


def _parse_section(pattern: str, tokens: list[Token]) -> _Section:
    for unknown, run in groupby(tokens, key=_needs_quotes):
        if unknown:
            word = _text(list(run))
            raise bad_pattern(
                pattern,
                f"{word} has no meaning in a number format, such as #,##0.00. "
                f'To print it, quote it: "{word}"',
            )
    places = [index for index, token in enumerate(tokens) if token.is_one_of("0#")]
    if not places:
        literal = excel_literal(_text(tokens))
        return _Section(_text(tokens), None, "", literal, literal)
    start, stop = places[0], places[-1] + 1
    if start and tokens[start - 1].is_one_of("."):
        start -= 1
    while stop < len(tokens) and tokens[stop].is_one_of(","):
        stop += 1
    before, body, after = tokens[:start], tokens[start:stop], tokens[stop:]
    found = _DIGITS.fullmatch(_text(body))
    if found is None or any(token.quoted for token in body):
        raise bad_pattern(
            pattern, "write its digits together, as in #,##0.00, with a point before the decimals"
        )
    percents = sum(token.is_one_of("%") for token in tokens)
    if percents > 1:
        raise bad_pattern(pattern, "it has more than one %. Remove or quote the others")
    whole, fraction = found["whole"] or "", found["fraction"] or ""
    if any(len(group) != 3 for group in whole.split(",")[1:]):
        raise bad_pattern(pattern, "commas separate thousands, as in #,##0. Decimals take a point")
    digits = _Digits(
        least_whole=whole.count("0"),
        grouped="," in whole,
        least_places=fraction.count("0"),
        places=len(fraction),
        shift=2 * percents - 3 * len(found["thousands"]),
    )
    pointless = found[0]
    if not digits.least_places:
        pointless = whole[:-1] + "0" + found["thousands"]
    # Spreadsheets show nothing for a zero under `#`.
    shown = found[0] if fraction else pointless
    excel, excel_whole = (_excel(before) + code + _excel(after) for code in (shown, pointless))
    return _Section(_text(before), digits, _text(after), excel, excel_whole)


def _needs_quotes(token: Token) -> bool:
    """Spreadsheets give these meanings that are not offered here."""
    return token.is_letters or token.is_one_of("[]_*?@123456789")


def _text(tokens: list[Token]) -> str:
    return "".join(token.text for token in tokens)


def _excel(tokens: list[Token]) -> str:
    for index, token in enumerate(tokens):
        if token.is_one_of("%"):
            return f"{_excel(tokens[:index])}%{_excel(tokens[index + 1 :])}"
    return excel_literal(_text(tokens))
