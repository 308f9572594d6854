import random
from datetime import date, timedelta
from decimal import Decimal

import pyarrow as pa
import pytest

from pressrun.runtime.errors import FailedPrecondition, LimitExceeded
from tests.pdf.geometry import assert_clean
from tests.pdf.rendering import render

KINDS = ["bar", "horizontal-bar", "line", "area", "pie", "doughnut"]


def chart(kind, attributes="", y="y"):
    return f'<footer/><chart kind="{kind}" dataset="t" x="x" y="{y}" {attributes}/>'


def bars(page):
    """Filled shapes, less the white behind labels and the legend's rounded swatches."""
    return [
        shape
        for shape in page.shapes
        if shape["non_stroking_color"] != (1, 1, 1) and len(shape["pts"]) <= 5
    ]


def lines(page):
    drawn = [stroke for stroke in page.strokes if stroke["linewidth"] > 1]
    return sorted(drawn, key=lambda stroke: stroke["x0"])


def middle(word):
    return (word["top"] + word["bottom"]) / 2


@pytest.mark.parametrize("kind", KINDS)
def test_a_chart_is_drawn_in_vectors_with_its_names(tmp_path, kind):
    rows = {"x": ["North", None], "y": [3, 1]}
    [page] = render(tmp_path, chart(kind, 'title="Sales"'), t=rows).pages

    assert {"Sales", "North", "(blank)"} <= {word["text"] for word in page.words}
    assert page.shapes
    assert not page.images


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("rows", [0, 1])
def test_a_chart_of_no_rows_or_only_nulls_says_so(tmp_path, kind, rows):
    empty = pa.table({"x": ["a"], "y": pa.array([None], pa.int64())}).slice(0, rows)

    pdf = render(tmp_path, chart(kind, 'title="Sales"'), t=empty)
    assert pdf.lines == ["Sales", "No data to chart."]


def test_bars_reach_their_values_on_a_round_axis(tmp_path):
    [page] = render(
        tmp_path, chart("bar"), t={"x": list("abcd"), "y": [2000, -1000, None, 3700]}
    ).pages

    up, down, highest = bars(page)
    assert up["top"] == pytest.approx(middle(page.word("2,000")), abs=15)
    assert up["bottom"] == pytest.approx(down["top"], abs=0.02)
    assert up["bottom"] == pytest.approx(middle(page.word("0")), abs=1)
    assert (down["height"], highest["height"]) == pytest.approx(
        (up["height"] / 2, up["height"] * 1.85), abs=0.05
    )
    ticks = [word["text"] for word in page.words if word["x1"] < up["x0"]]
    assert ticks == ["4,000", "3,000", "2,000", "1,000", "0", "-1,000"]
    assert page.word("3,700")["bottom"] < highest["top"]


@pytest.mark.parametrize(
    ("values", "attributes", "expected"),
    [
        ([1, 2], "", ["2", "1", "0"]),
        ([0, 0], "", ["1", "0"]),
        ([0.2, 1.0], 'format="0"', ["1", "0"]),
        ([0.04, 0.29], 'format="0.0%"', ["30%", "25%", "20%", "15%", "10%", "5%", "0%"]),
        ([10**6, 19 * 10**5], "", ["2M", "1.5M", "1M", "0.5M", "0"]),
    ],
)
def test_ticks_are_round_and_never_repeat(tmp_path, values, attributes, expected):
    rows = {"x": ["a", "b"], "y": values}
    pdf = render(tmp_path, chart("bar", f'values="false" {attributes}'), t=rows)

    assert pdf.lines[:-1] == expected


def test_series_stack_and_show_their_exact_total(tmp_path):
    rows = {"x": ["a", "a", "b"], "s": ["Web", "Shop", "Shop"], "y": [0.1, 0.2, 0.25]}
    [page] = render(tmp_path, chart("bar", 'series="s" stacked="true"'), t=rows).pages

    web, shop, alone = bars(page)
    assert shop["bottom"] == pytest.approx(web["top"], abs=0.02)
    assert alone["bottom"] == pytest.approx(web["bottom"], abs=0.02)
    assert web["non_stroking_color"] != shop["non_stroking_color"] == alone["non_stroking_color"]
    assert page.lines[0] == "Web Shop"
    assert page.word("0.3")["bottom"] < shop["top"]


def test_several_columns_get_a_legend_unless_it_is_turned_off(tmp_path):
    rows = {"x": ["a"], "y": [1], "z": [2]}
    names = 'names="Sold, Planned"'

    assert render(tmp_path, chart("bar", names, "y, z"), t=rows).lines[0] == "Sold Planned"
    assert "Sold" not in render(tmp_path, chart("bar", f'{names} legend="0"', "y, z"), t=rows).text


def test_a_line_follows_time_and_breaks_at_null(tmp_path):
    days = [date(2027, 1, day) for day in (1, 2, 5, 6, 7, 8)]
    [page] = render(tmp_path, chart("line"), t={"x": days, "y": [1, 2, 3, None, 1, 2]}).pages

    before, after = lines(page)
    first, second, third = (x for x, _ in before["pts"])
    assert third - second == pytest.approx(3 * (second - first), abs=0.05)
    assert len(after["pts"]) == 2


def test_a_month_that_the_first_series_lacks_keeps_its_place(tmp_path):
    months = [date(2027, month, 1) for month in (1, 3, 2)]
    rows = {"x": months, "s": ["A", "A", "B"], "y": [1, 2, 3]}

    pdf = render(tmp_path, chart("bar", 'series="s"'), t=rows)
    assert pdf.lines[-1] == "Jan 2027 Feb 2027 Mar 2027"


def test_a_doughnut_lists_shares_around_its_total(tmp_path):
    rows = {"x": ["a", "b", "c"], "y": [Decimal("2.50"), Decimal("5.00"), None]}
    [page] = render(tmp_path, chart("doughnut"), t=rows).pages

    assert {"2.50", "33.3%", "5.00", "66.7%", "7.50"} <= {word["text"] for word in page.words}


@pytest.mark.parametrize(
    ("values", "labels"),
    [
        ([523.0600000000003, 303.9599999999999, 46.62], ["523.06", "303.96", "46.62"]),
        ([2_000_000 / 3, 1 / 3, 0.0], ["666,666.67", "0.33", "0"]),
        ([0.001 / 3, 0.0002, 0.0001], ["0.000333333", "0.0002", "0.0001"]),
        ([1234.567891, 2.5, 1.0], ["1,234.567891", "2.5", "1"]),
    ],
)
def test_only_long_fractions_are_rounded_without_a_format(tmp_path, values, labels):
    [page] = render(tmp_path, chart("horizontal-bar"), t={"x": list("abc"), "y": values}).pages

    assert [line.split()[1] for line in page.lines[:3]] == labels


def test_horizontal_bars_have_their_values_or_an_axis(tmp_path):
    rows = {"x": ["a", "b"], "y": [210, -70]}
    [labelled] = render(tmp_path, chart("horizontal-bar"), t=rows).pages
    [bare] = render(tmp_path, chart("horizontal-bar", 'values="false"'), t=rows).pages

    assert labelled.lines == ["a 210", "b -70"]
    up, down = bars(labelled)
    assert up["width"] == pytest.approx(3 * down["width"], abs=0.05)
    assert up["x1"] > bars(bare)[0]["x1"]
    assert bare.lines == ["a", "b", "-100 0 100 200 300"]
    assert_clean(labelled)


def test_horizontal_bars_continue_on_the_next_page_at_the_same_scale(tmp_path):
    names = [f"shop{n}" for n in range(90)]
    pdf = render(tmp_path, chart("horizontal-bar"), t={"x": names, "y": [90] + [10] * 89})

    assert [word for word in pdf.text.split() if word.startswith("shop")] == names
    assert len(pdf.pages) > 1
    assert len({round(bars(page)[-1]["width"], 1) for page in pdf.pages}) == 1


def test_values_on_both_sides_of_narrow_horizontal_bars_keep_clear_of_the_names(tmp_path):
    block = chart("horizontal-bar").removeprefix("<footer/>")
    values = [Decimal("-4214240.53"), Decimal("9555695.58")]
    rows = {"x": ["Incorporated of the North Warehouse"] * 2, "y": values}

    [page] = render(tmp_path, f"<row><cell/><cell>{block}</cell></row>", t=rows).pages
    assert page.word("Warehouse")["x1"] < min(bar["x0"] for bar in bars(page))
    assert_clean(page)


@pytest.mark.parametrize("count", [10, 20, 60])
def test_every_long_name_is_printed_below_its_bar(tmp_path, count):
    names = [f"Harbour Air Lines Inc. {n}" for n in range(count)]
    [page] = render(tmp_path, chart("bar"), t={"x": names, "y": range(count)}).pages

    printed = "".join(char["text"] for char in page.chars).replace(" ", "")
    assert printed.endswith("".join(names).replace(" ", ""))
    assert_clean(page)


@pytest.mark.parametrize(
    ("block", "rows", "expected"),
    [
        (chart("pie"), {"x": ["a", "b"], "y": [1, -2]}, "parts of a whole, and b is -2"),
        (chart("bar"), {"x": ["a"], "y": ["1"]}, "needs numbers"),
        (chart("line"), {"x": [1, 2], "y": [1, float("inf")]}, "Infinity in row 2"),
        (chart("bar", 'series="x"'), {"x": ["a", "a"], "y": [1, 2]}, "several rows with x a"),
        (chart("bar"), {"x": [f"s{n}" for n in range(200)], "y": [1] * 200}, "horizontal-bar"),
        (chart("bar", 'height="8"'), {"x": ["a"], "y": [1]}, "Raise or remove its height"),
        (chart("bar", 'height="400"'), {"x": ["a"], "y": [1]}, "400 mm high, and a page has room"),
    ],
)
def test_what_cannot_be_drawn_truthfully_is_an_error(tmp_path, block, rows, expected):
    with pytest.raises(FailedPrecondition, match=f"line 1: .*{expected}"):
        render(tmp_path, block, t=rows)


def test_too_many_points_name_the_setting(tmp_path):
    with pytest.raises(LimitExceeded, match="PRESSRUN_MAX_PDF_CHART_POINTS"):
        render(tmp_path, chart("line"), t={"x": range(5001), "y": range(5001)})


def random_chart(seed):
    rng = random.Random(seed)
    kind = KINDS[seed % len(KINDS)]
    is_round = kind in ("pie", "doughnut")
    count = rng.choice([1, 2, 5, 12, 24])
    words = ["A", "North", "Warehouse", "Incorporated", "of the", "Łódź"]
    x = rng.choice(
        [
            [" ".join(rng.choices(words, k=rng.randint(1, 5))) for _ in range(count)],
            [date(2027, 1, 1) + timedelta(n * n) for n in range(count)],
            list(range(2000, 2000 + count)),
        ]
    )
    top = 10 ** rng.randint(0, 9)
    low = 0 if is_round else rng.choice([0, -top, top * 9 // 10])

    def value():
        return None if rng.random() < 0.1 else Decimal(rng.randint(low, top)).scaleb(-2)

    series = ["y"] if is_round else ["y", "z", "w"][: rng.randint(1, 3)]
    attributes = rng.choice(["", 'values="true"']) + rng.choice(["", ' format="$#,##0"'])
    if not is_round and kind != "line" and rng.random() < 0.5:
        attributes += ' stacked="true"'
    block = chart(kind, attributes, ", ".join(series)).removeprefix("<footer/>")
    if rng.random() < 0.5:
        block = f"<row><cell>{block}</cell><cell>{block}</cell></row>"
    return block, {"x": x} | {name: [value() for _ in range(count)] for name in series}


@pytest.mark.parametrize("seed", range(36))
def test_labels_never_collide_or_leave_the_page(tmp_path, seed):
    block, rows = random_chart(seed)

    for page in render(tmp_path, block, t=rows).pages:
        assert_clean(page)
