import random
import re
from datetime import UTC, date, datetime, time, timedelta
from decimal import ROUND_HALF_UP, Context, Decimal
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest

from pressrun.runtime.errors import InvalidArgument
from pressrun.tables.columns import number_field
from pressrun.tables.formats import check_format, format_column, format_value

AUCKLAND = ZoneInfo("Pacific/Auckland")


@pytest.mark.parametrize(
    ("value", "pattern", "shown"),
    [
        (Decimal("1234567.895"), "#,##0.00", "1,234,567.90"),
        (Decimal("-999.995"), "#,##0.00", "-1,000.00"),
        (Decimal("-0.004"), "0.00", "0.00"),
        (Decimal("1E+3"), None, "1000"),
        (2.675, "0.00", "2.68"),
        (1e22, "#,##0", "10,000,000,000,000,000,000,000"),
        (5e-8, "0.0000000", "0.0000001"),
        (Decimal("0.1235"), "0.0%", "12.4%"),
        (5, '0"%"', "5%"),
        (-1234, "$#,##0", "-$1,234"),
        (-5, "#,##0.00;(#,##0.00)", "(5.00)"),
        (0, "#,##0.00;(#,##0.00)", "0.00"),
        (Decimal("0.00"), '+0;-0;"none"', "none"),
        (1500, '#,##0,"k"', "2k"),
        (499, '#,##0,"k"', "0k"),
        (2_450_000, "0.0,, 'M €'", "2.5 M €"),
        (7, "000", "007"),
        (7, "0,000", "0,007"),
        (Decimal("100.00"), "0.##", "100"),
        (Decimal("0.50"), "#.##", ".5"),
        (0, "#,###", "0"),
        (Decimal("1.5"), "0.00##", "1.50"),
        (10**90 - 1, "0,", "1" + "0" * 87),
        (float("nan"), "$0.00", "NaN"),
        (Decimal("-Infinity"), "0;(0)", "-Infinity"),
        (date(2027, 3, 4), "d MMM yyyy", "4 Mar 2027"),
        (date(1500, 1, 1), "EEEE, MMMM d ''yy", "Monday, January 1 '00"),
        (date(2027, 3, 4), "yyyy年M月d日", "2027年3月4日"),
        (datetime(2027, 3, 4, 12, 5, tzinfo=UTC), "yyyy-MM-dd HH:mm", "2027-03-05 01:05"),
        (datetime(2027, 3, 4, 12, 5), "yyyyMMdd'T'HHmm", "20270304T1205"),
        (time(0, 7, 9, 59_999), "h:mm:ss.SS a", "12:07:09.05 AM"),
        (None, "0.00", ""),
        (True, None, "true"),
        ((), None, ""),
        (("North", "South"), None, "North, South"),
        ((date(2027, 1, 1), date(2027, 2, 1)), "MMM", "Jan, Feb"),
    ],
)
def test_value_is_shown_by_its_pattern(value, pattern, shown):
    assert format_value(value, pattern, AUCKLAND) == shown


@pytest.mark.parametrize(
    ("pattern", "shift", "places", "suffix"),
    [
        ("#,##0", 0, 0, ""),
        ("#,##0.000", 0, 3, ""),
        ("#,##0.0%", 2, 1, "%"),
        ("#,##0.0,,", -6, 1, ""),
    ],
)
def test_numbers_round_half_up_exactly(pattern, shift, places, suffix):
    chance, exact = random.Random(pattern), Context(prec=200, rounding=ROUND_HALF_UP)

    def any_number():
        digits = "".join(chance.choices("0459999", k=chance.randint(1, 45)))
        return Decimal(f"{chance.choice('+-')}{digits}e-{chance.randint(0, 25)}")

    def expected(value):
        rounded = exact.quantize(exact.scaleb(value, shift), Decimal(1).scaleb(-places))
        return f"{rounded:z,f}{suffix}"

    values = [any_number() for _ in range(2000)]
    array = pa.array([None, *(f"{value:f}" for value in values)])
    shown = format_column(array, number_field("n"), pattern, AUCKLAND)
    assert shown.to_pylist() == [None, *map(expected, values)]


def test_each_value_of_a_column_takes_its_own_section():
    array = pa.array([9, 1.5, None, -2, 0, float("inf"), -0.0]).slice(1)
    shown = format_column(array, pa.field("n", array.type), "0.0;(0.0);–", AUCKLAND)
    assert shown.to_pylist() == ["1.5", None, "(2.0)", "–", "Infinity", "–"]


def test_dates_agree_with_strftime():
    chance, start = random.Random(3), datetime(1600, 1, 1, tzinfo=UTC)
    moments = [start + timedelta(days=chance.uniform(0, 300_000)) for _ in range(1000)]
    array = pa.array([*moments, None])
    pattern = "EEE dd MMMM yyyy hh:mm:ss a"
    shown = format_column(array, pa.field("at", array.type), pattern, AUCKLAND)
    expected = [f"{moment.astimezone(AUCKLAND):%a %d %B %Y %I:%M:%S %p}" for moment in moments]
    assert shown.to_pylist() == [*expected, None]


@pytest.mark.parametrize(
    ("pattern", "advice"),
    [
        ("", "shows no value"),
        ("0.00 EUR", 'quote it: "EUR"'),
        ('0 "k', "nothing to end it"),
        ("#.##0,00", "with a point before the decimals"),
        ("0,00", "commas separate thousands"),
        ("0;0;0;0", "three sections"),
        ("0;", "third section"),
        ("[Red]0", "no meaning"),
        ("0%%", "more than one %"),
        ("yyyy-mm-dd", "The month is MM"),
        ("HH:MM", "Minutes are mm"),
        ("DD/MM/YYYY", "DD is not a date code"),
        ("%Y-%m-%d", "Y is not a date code"),
        ("hh:mm", "24-hour clock"),
        ("HH:mm SSS", "ss.SSS"),
    ],
)
def test_bad_pattern_is_refused_with_advice(pattern, advice):
    with pytest.raises(InvalidArgument, match=re.escape(advice)):
        check_format(pattern)


@pytest.mark.parametrize(
    ("type", "pattern"),
    [
        (pa.string(), "0.00"),
        (pa.string(), "d MMM"),
        (pa.int64(), "d MMM"),
        (pa.bool_(), "0"),
        (pa.date32(), "d MMM HH:mm"),
        (pa.time64("us"), "yyyy"),
    ],
)
def test_pattern_that_does_not_suit_names_the_column_even_without_rows(type, pattern):
    with pytest.raises(InvalidArgument, match="but column placed is of type"):
        format_column(pa.array([], type), pa.field("placed", type), pattern, AUCKLAND)


@pytest.mark.parametrize("pattern", ["0.00", "d MMM yyyy HH:mm"])
def test_any_pattern_suits_a_column_of_nothing_but_nulls(pattern):
    shown = format_column(pa.nulls(2), pa.field("n", pa.null()), pattern, AUCKLAND)
    assert shown == pa.nulls(2, pa.string())
