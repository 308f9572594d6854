from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from pressrun.runtime.errors import FailedPrecondition, LimitExceeded
from pressrun.scripting.settings import ScriptSettings

ORDERS = pa.table(
    {
        "placed": [date(2027, 1, 1), date(2027, 1, 2), None],
        "amount": pa.array(map(Decimal, ["1.10", "30.00", "2.25"]), pa.decimal128(8, 2)),
        "code": ["007", None, "x"],
    }
)


def test_sorting_and_picking_rows_keeps_their_columns(lua):
    script = """
        local orders = input.datasets.orders
        table.sort(orders, function(a, b) return a.amount > b.amount end)
        input.datasets.top = {orders[1]}
        return input
    """
    datasets = lua.prepare(script, orders=ORDERS).datasets

    assert lua.read(datasets["orders"]) == ORDERS.take([1, 2, 0])
    assert lua.read(datasets["top"]) == ORDERS.take([1])


def test_rows_can_be_changed_added_and_removed_across_batches(lua):
    script = """
        local rows = input.datasets.numbers
        table.remove(rows, 1)
        rows[7000].half = rows[7000].n / 2
        table.insert(rows, {n = -1})
        return input
    """
    numbers = lua.read(lua.prepare(script, numbers={"n": range(12_000)}).datasets["numbers"])

    assert numbers["n"].to_pylist() == [*range(1, 12_000), -1]
    assert numbers["half"].to_pylist() == [None] * 6999 + [3500.0] + [None] * 5000


def test_a_new_dataset_is_typed_by_its_values_or_its_columns(lua):
    script = """
        local total = 0
        for _, order in ipairs(input.datasets.orders) do total = total + order.amount end
        input.datasets.plain = {{total = total, count = #input.datasets.orders}}
        input.datasets.typed = {{total = total, day = "2027-01-31"}}
        input.datasets.typed.columns = "total:DECIMAL(9,3), day:DATE"
        input.datasets.empty = {columns = "day:DATE"}
        return input
    """
    datasets = lua.prepare(script, orders=ORDERS).datasets

    assert lua.read(datasets["plain"]).to_pylist() == [{"count": 3, "total": Decimal("33.35")}]
    assert datasets["plain"].schema.names == ["count", "total"]
    assert datasets["typed"].schema == pa.schema({"total": pa.decimal128(9, 3), "day": pa.date32()})
    assert lua.read(datasets["empty"]) == pa.table({"day": pa.array([], pa.date32())})


def test_an_emptied_dataset_keeps_its_columns(lua):
    script = "input.datasets.a = {}; assert(#input.datasets.b == 0); return input"
    datasets = lua.prepare(script, a=ORDERS, b=ORDERS[:0]).datasets
    assert lua.read(datasets["a"]) == lua.read(datasets["b"]) == ORDERS[:0]


def test_pairs_lists_every_dataset(lua):
    script = """
        for name, rows in pairs(input.datasets) do input.parameters[name] = #rows end
        return input
    """
    assert lua.prepare(script, a=ORDERS, b=ORDERS[:1]).parameters == {"a": 3, "b": 1}


def test_parameters_come_back_exactly_with_the_scripts_changes(lua):
    untouched = {
        "text": "2027-01-31",
        "rates": (Decimal("1.10"), Decimal("0.125")),
        "days": (date(2027, 1, 1),),
        "none": (),
        "flag": False,
        "big": 9007199254740995,
        "at": datetime(2027, 1, 31, 6, 0, 0, 7, tzinfo=UTC),
        "unset": None,
    }
    lua.parameters = {**untouched, "from": date(2027, 1, 31), "gone": 1}
    script = """
        local p = input.parameters
        p.from = p.from:sub(1, 8) .. "01"
        p.title, p.share, p.gone = "By " .. input.context.principal, 0.25, nil
        return input
    """
    parameters = lua.prepare(script).parameters

    changed = {"from": date(2027, 1, 1), "title": "By nightly", "share": Decimal("0.25")}
    assert parameters == {**untouched, **changed, "gone": None}
    assert [str(rate) for rate in parameters["rates"]] == ["1.10", "0.125"]


def test_only_the_datasets_that_are_used_count_against_the_limit(lua):
    lua.limits = ScriptSettings(max_prepare_cells=9)
    script = "input.parameters.rows = #input.datasets.a {}; return input"

    result = lua.prepare(script.format(""), a=ORDERS, b=ORDERS)
    assert result.parameters == {"rows": 3}
    assert lua.read(result.datasets["b"]) == ORDERS
    with pytest.raises(LimitExceeded, match=r"dataset b.*PRESSRUN_MAX_PREPARE_CELLS"):
        lua.prepare(script.format("+ #input.datasets.b"), a=ORDERS, b=ORDERS)


@pytest.mark.parametrize(
    ("statement", "problem"),
    [
        ("input = nil", "must end with: return input"),
        ("\nlocal n = #input.datasets.order", "line 11: attempt to get length of a nil value"),
        ("input.datasets.orders[2] = nil", "dataset orders: a dataset must be a list without gaps"),
        ("input.datasets.new = {total = 1}", "dataset new: a dataset must be a list"),
        ("input.datasets.new = {{a = 1}, 5}", "row 2 of new: a row must be a table"),
        ("input.datasets.new = {{1, 2}}", "row 1 of new: a row must name its columns"),
        ("input.datasets.new = {{}}", "dataset new: the rows have no columns"),
        ("input.datasets.new = {{a = 1}, {a = 'x'}}", "row 2 of new: column a is INTEGER"),
        ("input.datasets.new = {columns = 'a:MONEY'}", 'columns = "a:MONEY" cannot be read'),
        ("input.parameters.p = {a = 1}", "parameter p must be"),
        ("input.parameters.p = '\\xff'", "parameter p is not UTF-8"),
    ],
)
def test_a_wrong_result_says_what_and_where(lua, statement, problem):
    with pytest.raises(FailedPrecondition) as failure:
        lua.prepare(f"{statement}; return input", orders=ORDERS)

    assert str(failure.value).startswith("report.xml, ")
    assert problem in str(failure.value)
