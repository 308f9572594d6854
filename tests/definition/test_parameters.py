from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pressrun.definition.limits import ParameterLimits
from pressrun.definition.model import Parameter, ParameterType
from pressrun.definition.parameters import bind_parameters, parameter_texts
from pressrun.runtime.errors import InvalidArgument, LimitExceeded

LIMITS = ParameterLimits()
DECLARED = (
    Parameter("from", ParameterType.DATE),
    Parameter("top", ParameterType.INTEGER, required=False, default=10),
    Parameter("regions", ParameterType.STRING, is_list=True, required=False),
)


def bound(kind, *texts, is_list=False):
    declared = [Parameter("p", ParameterType(kind), is_list)]
    return bind_parameters(declared, {"p": texts}, LIMITS)["p"]


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        ("STRING", " it's\n", " it's\n"),
        ("STRING", "", ""),
        ("INTEGER", " -9223372036854775808 ", -(2**63)),
        ("DECIMAL", "19.990", Decimal("19.990")),
        ("DECIMAL", "0." + "1" * 38, Decimal("0." + "1" * 38)),
        ("BOOLEAN", "False", False),
        ("DATE", "2028-02-29", date(2028, 2, 29)),
        ("DATETIME", "2027-01-31T08:30Z", datetime(2027, 1, 31, 8, 30, tzinfo=UTC)),
        ("DATETIME", "2027-01-31t08:30:00.000001000z", datetime(2027, 1, 31, 8, 30, 0, 1, UTC)),
    ],
)
def test_text_becomes_an_exact_value(kind, text, value):
    assert repr(bound(kind, text)) == repr(value)


@pytest.mark.parametrize(
    ("kind", "texts"),
    [
        ("STRING", ["a\0b", "\udc80"]),
        ("INTEGER", ["", "1.0", "1_000", "1,000", "٣", str(2**63), "9" * 5000]),
        ("DECIMAL", ["NaN", "Infinity", "1e3", "1,5", ".", "1" * 39]),
        ("BOOLEAN", ["yes", "1"]),
        ("DATE", ["2027-02-29", "20270131", "2027-1-3", "2027-W01-1", "2027-01-31T00:00Z"]),
        ("DATETIME", ["2027-01-31", "2027-01-31T08:30", "2027-01-31T08:30:00.0000001Z"]),
        ("DATETIME", ["0001-01-01T00:00+01:00", "2027-01-31T08:30+24:00"]),
    ],
)
def test_doubtful_text_is_refused_with_the_form_to_use(kind, texts):
    for text in texts:
        with pytest.raises(InvalidArgument, match=rf"^Parameter p: .* valid {kind}\. Give "):
            bound(kind, text)


def test_a_list_that_is_empty_differs_from_one_not_given():
    day = {"from": ["2027-01-01"]}

    assert bind_parameters(DECLARED, day) == {"from": date(2027, 1, 1), "top": 10, "regions": None}
    assert bind_parameters(DECLARED, {**day, "regions": []})["regions"] == ()


@pytest.mark.parametrize("texts", [(), ("1", "2")])
def test_a_scalar_takes_exactly_one_text(texts):
    with pytest.raises(InvalidArgument, match="takes one value"):
        bound("INTEGER", *texts)


def test_missing_and_unknown_names_are_one_error_that_lists_what_the_report_takes():
    with pytest.raises(InvalidArgument) as refusal:
        bind_parameters(DECLARED, {"From": ["2027-01-01"]})

    assert refusal.value.message == (
        'Missing parameter: from. Unknown parameter: "From". The report takes from (DATE), '
        "top (INTEGER, optional), regions (list of STRING, optional)."
    )


def test_passing_a_limit_names_its_setting():
    most = ["1"] * LIMITS.max_parameter_values

    assert len(bound("INTEGER", *most, is_list=True)) == len(most)
    with pytest.raises(LimitExceeded, match="PRESSRUN_MAX_PARAMETER_VALUES"):
        bound("INTEGER", *most, "1", is_list=True)
    with pytest.raises(LimitExceeded, match="PRESSRUN_MAX_PARAMETER_BYTES"):
        bound("STRING", "é" * LIMITS.max_parameter_bytes)


@pytest.mark.parametrize(
    ("value", "texts"),
    [
        (True, ["true"]),
        (Decimal("1E+3"), ["1000"]),
        (Decimal("1E-9"), ["0.000000001"]),
        ([0.5, 3.0], ["0.5", "3"]),
        ({"b", "a"}, ["a", "b"]),
        ([], []),
    ],
)
def test_a_python_value_has_one_text(value, texts):
    assert parameter_texts(value) == texts


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (0.1, r'Decimal\("0.1"\)'),
        (float("nan"), "finite"),
        (Decimal("1E+999999999"), "38 digits"),
        (datetime(2027, 1, 1), "no time zone"),
        (None, "Leave an optional parameter out"),
        ([[1]], "flat list"),
        (b"x", "bytes"),
    ],
)
def test_a_python_value_with_no_exact_text_is_refused(value, expected):
    with pytest.raises(InvalidArgument, match=expected):
        parameter_texts(value)


OFFSETS = st.integers(-720, 840).map(lambda minutes: timezone(timedelta(minutes=minutes)))
VALUES = {
    "STRING": st.text("a1 ,'\n\\é倉😀"),
    "INTEGER": st.integers(-(2**63), 2**63 - 1),
    "DECIMAL": st.decimals(-(10**20), 10**20, places=12),
    "BOOLEAN": st.booleans(),
    "DATE": st.dates(),
    "DATETIME": st.datetimes(datetime(2, 1, 1), datetime(9998, 1, 1), timezones=OFFSETS),
}


@pytest.mark.parametrize("kind", VALUES)
@settings(derandomize=True, max_examples=30, deadline=None)
@given(data=st.data())
def test_values_survive_the_trip_as_text(kind, data):
    values = tuple(data.draw(st.lists(VALUES[kind], max_size=4)))

    assert bound(kind, *parameter_texts(values), is_list=True) == values
