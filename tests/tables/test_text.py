import random
import struct
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from zoneinfo import ZoneInfo

import pyarrow as pa
import pytest

from pressrun.runtime.errors import FailedPrecondition
from pressrun.tables.columns import number_field
from pressrun.tables.text import column_text

AUCKLAND = ZoneInfo("Pacific/Auckland")
INSTANT = pa.timestamp("us", "UTC")


def text_of(values, type, zone=AUCKLAND):
    return column_text(pa.array(values, type), pa.field("value", type), zone).to_pylist()


KINDS = [
    (pa.null(), {None: None}),
    (pa.bool_(), {True: "true", False: "false"}),
    (pa.int64(), {-(2**63): "-9223372036854775808", 0: "0"}),
    (pa.float32(), {0.1: "0.1"}),
    (
        pa.float64(),
        {
            5.0: "5",
            12345678901.5: "12345678901.5",
            1e20: "100000000000000000000",
            1e21: "1e+21",
            float("nan"): "NaN",
            float("inf"): "Infinity",
            float("-inf"): "-Infinity",
        },
    ),
    (pa.decimal128(20, 12), {0: "0.000000000000", Decimal("-4e-8"): "-0.000000040000"}),
    (pa.decimal128(5, -2), {Decimal("1.2e3"): "1200"}),
    (pa.large_string(), {"": "", "Łódź": "Łódź"}),
    (pa.binary(), {b"": "\\x", b"\x00\xff": "\\x00ff"}),
    (pa.date32(), {date(1, 1, 1): "0001-01-01", date(9999, 6, 1): "9999-06-01"}),
    (pa.time64("us"), {time(0): "00:00:00", time(1, 2, 3, 400): "01:02:03.000400"}),
    (pa.time64("us"), {86_400_000_000: "24:00:00"}),
    (
        pa.timestamp("us"),
        {
            datetime(1500, 1, 1): "1500-01-01 00:00:00",
            datetime(1969, 12, 31, 23, 59, 59, 500_000): "1969-12-31 23:59:59.500000",
        },
    ),
    (
        INSTANT,
        {
            datetime(2027, 1, 1, 12, tzinfo=UTC): "2027-01-02 01:00:00+13:00",
            datetime(2090, 7, 1, 0, 0, 0, 1, UTC): "2090-07-01 12:00:00.000001+12:00",
            datetime(1800, 1, 1, tzinfo=UTC): "1800-01-01 11:39:04+11:39:04",
            datetime(9999, 12, 31, 23, tzinfo=UTC): "10000-01-01 12:00:00+13:00",
        },
    ),
]


@pytest.mark.parametrize(("type", "texts"), KINDS, ids=[str(type) for type, _ in KINDS])
def test_text_is_canonical_whatever_the_neighbours(type, texts):
    field = pa.field("value", type)
    array = pa.array([None, *texts, None], type)
    expected = [None, *texts.values(), None]

    assert column_text(array, field, AUCKLAND).to_pylist() == expected
    for index, text in enumerate(expected):
        assert column_text(array.slice(index, 1), field, AUCKLAND).to_pylist() == [text]
    assert column_text(array.slice(1, 0), field, AUCKLAND) == pa.array([], pa.string())


def test_wide_numbers_keep_their_digits():
    digits = ["1" * 45, "-0.1234567890123456789", "NaN"]
    assert column_text(pa.array(digits), number_field("n"), AUCKLAND).to_pylist() == digits


def test_floats_read_back_as_themselves():
    chance = random.Random(1)
    values = [struct.unpack("d", chance.randbytes(8))[0] for _ in range(3000)]
    values += [chance.random() * 10 ** chance.randint(-9, 23) for _ in range(3000)]
    assert [repr(float(text)) for text in text_of(values, pa.float64())] == list(map(repr, values))


@pytest.mark.parametrize("scale", [0, 2, 7, 18, 38])
def test_decimals_are_plain_digits(scale):
    chance = random.Random(scale)
    units = [chance.randrange(-(10**size) + 1, 10**size) for size in range(39) for _ in range(5)]
    values = [Decimal(f"{unit}e-{scale}") for unit in units]
    assert text_of(values, pa.decimal128(38, scale)) == [f"{value:f}" for value in values]


@pytest.mark.parametrize(
    "name", ["UTC", "America/St_Johns", "Australia/Lord_Howe", "Pacific/Apia", "Europe/Dublin"]
)
def test_instants_agree_with_zoneinfo(name):
    zone, chance = ZoneInfo(name), random.Random(name)
    start = datetime(1700, 1, 1, tzinfo=UTC)
    moments = [start + timedelta(days=chance.uniform(0, 250_000)) for _ in range(500)]
    for year in (1965, 2011, 2055):
        hours = range(0, 366 * 24, 5)
        moments += [datetime(year, 1, 1, tzinfo=UTC) + timedelta(hours=hour) for hour in hours]
    expected = [moment.astimezone(zone).isoformat(" ") for moment in moments]
    assert text_of(moments, INSTANT, zone) == expected


@pytest.mark.parametrize(
    ("change", "before", "after"),
    [
        ("2050-03-13 07:00Z", "01:59:59.999999-05:00", "03:00:00-04:00"),
        ("2050-11-06 06:00Z", "01:59:59.999999-04:00", "01:00:00-05:00"),
    ],
)
def test_offset_changes_at_the_very_microsecond(change, before, after):
    moment = datetime.fromisoformat(change)
    texts = text_of([moment - timedelta.resolution, moment], INSTANT, ZoneInfo("America/New_York"))
    assert [text[11:] for text in texts] == [before, after]


@pytest.mark.parametrize(
    ("type", "infinity"),
    [(pa.date32(), 2**31 - 1), (pa.timestamp("us"), 1 - 2**63), (INSTANT, 2**63 - 1)],
)
def test_infinite_date_is_an_error_and_never_another_date(type, infinity):
    with pytest.raises(FailedPrecondition, match="Column value holds a date"):
        text_of([0, infinity], type)
