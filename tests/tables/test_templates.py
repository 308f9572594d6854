from datetime import UTC, date, datetime
from zoneinfo import ZoneInfo

import pytest

from pressrun.runtime.errors import InvalidArgument
from pressrun.tables.templates import Placeholder, fill, placeholders

VALUES = {
    "from": date(2027, 1, 4),
    "at": datetime(2027, 1, 4, 6, tzinfo=UTC),
    "totals": 1234567,
    "note": "{from} \\1",
    "missing": None,
}


def filled(template):
    return fill(template, lambda placeholder: VALUES[placeholder.name], ZoneInfo("Asia/Tokyo"))


def test_placeholders_are_listed_in_order_without_literal_braces():
    assert placeholders("{{a}} { from } {at:HH:mm} {totals.net sales:#,##0.0}") == [
        Placeholder("from", None, None),
        Placeholder("at", None, "HH:mm"),
        Placeholder("totals", "net sales", "#,##0.0"),
    ]


@pytest.mark.parametrize(
    ("template", "text"),
    [
        ("sales-{from}", "sales-2027-01-04"),
        ("{from:d MMM yyyy}, {at:HH:mm}", "4 Jan 2027, 15:00"),
        ("{totals.revenue:#,##0}", "1,234,567"),
        ("{{{from}}} {{from}}", "{2027-01-04} {from}"),
        ("{note}", "{from} \\1"),
        ("a\n{missing:0.0}b", "a\nb"),
    ],
)
def test_template_is_filled(template, text):
    assert filled(template) == text


@pytest.mark.parametrize("template", ["{from", "from}", "{}", "{totals.}", "{:0}", "{from:}"])
def test_malformed_template_is_refused(template):
    with pytest.raises(InvalidArgument):
        placeholders(template)


def test_format_that_does_not_suit_names_its_placeholder():
    with pytest.raises(InvalidArgument, match=r"^\{from:0\.0\}: .* is for numbers"):
        filled("{totals:0.0} {from:0.0}")
