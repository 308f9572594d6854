import random
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from pressrun.runtime.errors import FailedPrecondition, LimitExceeded

JOIN_IDS = """
    local ids = {}
    for i, row in ipairs(input.values) do ids[i] = row.id end
    emit({item = input.key, ids = table.concat(ids, " ")})
"""


def numbered(count, keys):
    choices = random.Random(count)
    return {"id": list(range(count)), "item": [choices.choice(keys) for _ in range(count)]}


def by_item(table):
    return {row["item"]: row["ids"] for row in table.to_pylist()}


def expected_ids(rows):
    ids = {}
    for number, item in zip(rows["id"], rows["item"], strict=True):
        ids.setdefault(item, []).append(str(number))
    return {item: " ".join(found) for item, found in ids.items()}


def test_prices_rise_in_exact_decimals_with_a_declared_date(steps):
    prices = pa.array(map(Decimal, ["19.99", "0.25", "100.00"]), pa.decimal128(12, 2))
    result = steps.run(
        {"item": ["a", "b", "a"], "price": prices},
        map="emit(input.item, input.price)",
        reduce="""
            for _, price in ipairs(input.values) do
              local new = (price * decimal("1.02")):round(2)
              emit({item = input.key, price = new, effective = "2027-02-01"})
            end
        """,
        output_columns=["effective:DATE"],
    )
    assert result.schema.types == [pa.date32(), pa.string(), pa.decimal128(12, 2)]
    assert [tuple(row.values()) for row in result.sort_by("item").to_pylist()] == [
        (date(2027, 2, 1), "a", Decimal("20.39")),
        (date(2027, 2, 1), "a", Decimal("102.00")),
        (date(2027, 2, 1), "b", Decimal("0.26")),
    ]


def test_rows_cross_the_shuffle_unchanged(steps):
    table = pa.table(
        {
            "id": [9007199254740995, -(2**63), 0],
            "text": ['"]]\\\n\r\0 Łódź', "", None],
            "data": [b"\xff\x00", None, b""],
            "ratio": [0.1, float("-inf"), 1e300],
            "price": pa.array(
                [Decimal("19.990"), None, Decimal("-" + "9" * 30)], pa.decimal128(38, 3)
            ),
            "paid": [True, False, None],
            "day": [date(1500, 1, 1), None, date(9999, 6, 1)],
            "at": pa.array(
                [datetime(2027, 4, 3, 13, 30, 0, 5, UTC)] * 3, pa.timestamp("us", "UTC")
            ),
        }
    )
    result = steps.run(
        table,
        map="emit(nil, input)",
        reduce="for _, row in ipairs(input.values) do emit(row) end",
        time_zone="Pacific/Auckland",
    )
    assert result == table


def test_the_result_is_the_same_however_the_work_is_cut(steps):
    rows = numbered(900, [None, *(f"item {n}" for n in range(40))])
    whole = steps.run(rows, key=["item"], reduce=JOIN_IDS, partition_count=3)
    assert by_item(whole) == expected_ids(rows)
    assert steps.outcome.yield_count == 0

    steps.file_rows = 170
    steps.limits = {"map_task_rows": 400, "script_instructions": 5000, "shuffle_batch_bytes": 900}
    assert steps.run(rows, key=["item"], reduce=JOIN_IDS, partition_count=3) == whole
    assert steps.outcome.yield_count > 0


def test_a_task_that_runs_out_of_time_resumes_at_the_next_key(steps):
    rows = numbered(12_000, range(9000))
    result = steps.run(rows, key=["ITEM"], reduce=JOIN_IDS, yield_seconds=0)
    assert len(result) == len(set(rows["item"]))
    assert by_item(result) == expected_ids(rows)
    assert steps.outcome.yield_count >= 4


def test_reduce_yields_once_it_has_spent_ten_budgets(steps):
    steps.limits = {"script_instructions": 100_000}
    slow = "for _ = 1, 60000 do end; emit({id = input.key})"
    result = steps.run({"id": list(range(40))}, key=["id"], reduce=slow, partition_count=1)
    assert sorted(result["id"].to_pylist()) == list(range(40))
    assert steps.outcome.yield_count == 2


def test_a_hot_key_is_read_lazily_and_more_than_once(steps):
    steps.limits = {"script_memory_bytes": 24 * 2**20}
    result = steps.run(
        {"id": list(range(60_000))},
        map='emit("hot", {id = input.id, filler = string.rep("x", 500) .. input.id})',
        reduce="""
            local sum, last = 0, -1
            for _, value in ipairs(input.values) do
              assert(value.id == last + 1)
              sum, last = sum + value.id, value.id
            end
            emit({sum = sum, count = #input.values, first = input.values[1].id})
        """,
    )
    assert result.to_pylist() == [{"count": 60_000, "first": 0, "sum": sum(range(60_000))}]


@pytest.mark.parametrize("count", [1000, 12_000])
def test_changes_to_values_last_however_many_there_are(steps, count):
    result = steps.run(
        {"id": list(range(count))},
        map='emit(1, {a = 1, b = 1, inner = {tags = {"x"}}})',
        reduce="""
            local first = input.values[1].inner
            for i, value in ipairs(input.values) do
              if i % 2 == 0 then value.a = value.a * 3 end
              if i % 4 == 0 then table.insert(value.inner.tags, "y") end
              if i % 5 == 0 then rawset(value, "b", nil) end
            end
            first.tags = {}
            first = nil
            local sum, tags, fields, found = 0, 0, 0, 0
            for _, value in ipairs(input.values) do
              sum, tags = sum + rawget(value, "a"), tags + #table.concat(value.inner.tags)
              for _ in pairs(value) do fields = fields + 1 end
              for _ in next, value do found = found + 1 end
            end
            emit({sum = sum, tags = tags, fields = fields, found = found})
        """,
    )
    fields = 3 * count - count // 5
    assert result.to_pylist() == [
        {"sum": 2 * count, "tags": count + count // 4 - 1, "fields": fields, "found": fields}
    ]


def test_a_hot_keys_values_can_be_extended_and_emitted(steps):
    result = steps.run(
        {"id": list(range(6000))},
        map="emit(1, input)",
        reduce="""
            for i, value in ipairs(input.values) do
              value.running = value.id + (i > 1 and input.values[i - 1].running or 0)
              emit(value)
            end
        """,
    )
    assert result.to_pylist() == [{"id": n, "running": n * (n + 1) // 2} for n in range(6000)]


def test_inherited_fields_are_emitted_and_methods_are_not(steps):
    result = steps.run(
        {"id": [7]},
        map="emit(1, setmetatable({b = 2}, {__index = input}))",
        reduce="""
            local Row = {kind = "sum"}
            Row.__index, Row.method = setmetatable(Row, {__index = input.values[1]}), emit
            emit(setmetatable({b = 3}, Row))
        """,
    )
    assert result.to_pylist() == [{"id": 7, "b": 3, "kind": "sum"}]


@pytest.mark.parametrize("count", [1000, 1001])
def test_next_finds_every_value_of_a_short_list_and_of_a_lazy_one(steps, count):
    result = steps.run(
        {"id": list(range(count))},
        map="emit(1, input.id)",
        reduce="""
            local sum = 0
            for _, id in next, input.values do sum = sum + id end
            emit({sum = sum})
        """,
    )
    assert result.to_pylist() == [{"sum": sum(range(count))}]


def test_values_of_any_width_are_sorted_in_little_memory(steps):
    steps.limits = {"shuffle_sort_bytes": 2**24}
    result = steps.run(
        {"id": list(range(6000))},
        map='emit(input.id % 3, {id = input.id, text = ("x"):rep(input.id == 7 and 2e7 or 8000)})',
        reduce="""
            local expected = input.key
            for _, value in ipairs(input.values) do
              assert(value.id == expected)
              expected = expected + 3
            end
            emit({count = #input.values})
        """,
        partition_count=1,
    )
    assert result.to_pylist() == [{"count": 2000}] * 3


def test_without_reduce_the_values_are_the_rows_in_source_order(steps):
    steps.file_rows, steps.limits = 2, {"map_task_rows": 2}
    result = steps.run(
        {"id": [3, 0, 2, 1]},
        map="for n = 1, input.id do input.n = n; emit(nil, input) end",
    )
    assert result.to_pydict() == {"id": [3, 3, 3, 2, 2, 1], "n": [1, 2, 3, 1, 2, 1]}


def test_a_columns_type_comes_from_every_task(steps):
    steps.file_rows, steps.limits = 1, {"map_task_rows": 1}
    script = 'emit(nil, {id = input.id, x = ({7, decimal("0.125")})[input.id]})'
    result = steps.run({"id": [3, 1, 2]}, map=script)
    assert result["x"].to_pylist() == [None, Decimal(7), Decimal("0.125")]


def test_equal_keys_meet_and_others_do_not(steps):
    result = steps.run(
        {"id": [1]},
        map="""
            local keys = {2, 2.0, decimal("2.00"), "2", 200, decimal("200"), 0.5, decimal("0.50"),
              {"ab", "c"}, {"a", "bc"}, {a = 1, b = 2}, {b = 2.0, a = 1}, false, "nil"}
            for n, key in ipairs(keys) do emit(key, n) end
            emit(nil, 15)
        """,
        reduce='emit({group = table.concat(input.values, " ")})',
    )
    assert sorted(result["group"].to_pylist()) == sorted(
        ["1 2 3", "4", "5 6", "7 8", "9", "10", "11 12", "13", "14", "15"]
    )


def test_a_key_of_several_columns_is_a_table(steps):
    result = steps.run(
        {"a": ["x", "x", "x"], "b": [1, None, 1]},
        key=["a", "b"],
        reduce="emit({a = input.key.a, b = input.key.b, n = #input.values})",
    )
    assert result.sort_by("n").to_pydict() == {"a": ["x", "x"], "b": [None, 1], "n": [1, 2]}


def test_globals_last_for_one_call(steps):
    result = steps.run({"id": [1, 2]}, map="seen = (seen or 0) + 1; emit(nil, {seen = seen})")
    assert result["seen"].to_pylist() == [1, 1]


def test_no_rows_give_the_declared_columns_and_still_a_summary(steps):
    result = steps.run(
        {"id": pa.array([], pa.int64())},
        key=["id"],
        reduce="emit({total = 1})",
        summarize="return input.counts.output_rows",
        output_columns=["total:DECIMAL(9,2)"],
    )
    assert result == pa.schema([("total", pa.decimal128(9, 2))]).empty_table()
    assert steps.summary == 0


def test_summarize_sees_counts_timings_errors_and_rows(steps):
    steps.run(
        {"id": [1, 2, 3, 4]},
        map='assert(input.id ~= 2, "two"); emit(input.id % 2, input.id)',
        reduce='emit({total = decimal("0.10") * #input.values})',
        summarize="""
            local total = 0
            for _ = 1, 2 do for row in input.rows() do total = total + row.total end end
            return {counts = input.counts, errors = input.errors, total = total, big = 1 << 60,
              timed = input.seconds.map > 0 and input.seconds.reduce > 0, text = 'a"\\n'}
        """,
        collect_errors=True,
    )
    assert steps.summary == {
        "counts": {"input_rows": 4, "pairs": 3, "keys": 2, "output_rows": 2}
        | {"errors": 1, "yields": 0},
        "errors": [{"stage": "map", "key": "row 2", "message": "map, line 1: two."}],
        "total": "0.60",
        "big": str(2**60),
        "timed": True,
        "text": 'a"\n',
    }


def test_summarize_alone_leaves_the_rows_as_they_are(steps):
    table = pa.table({"id": pa.array([1], pa.int32()), "empty": pa.array([None], pa.date32())})
    assert steps.run(table, summarize="return input.rows()().id") == table
    assert steps.summary == 1


@pytest.mark.parametrize("emitted", [3, 25_000])
def test_a_failed_call_emits_nothing(steps, emitted):
    steps.limits = {"max_failed_keys": 1}
    result = steps.run(
        {"id": [1, 2, 3, 4, 5]},
        key=["id"],
        reduce=f"""
            for _ = 1, input.key % 2 == 0 and {emitted} or input.key == 3 and {emitted} or 1 do
              emit({{id = input.key}})
            end
            assert(input.key % 2 == 1, "even")
        """,
        collect_errors=True,
        partition_count=1,
    )
    assert result["id"].to_pylist() == [1, *[3] * emitted, 5]
    assert steps.outcome.failed_key_count == 2
    [failed] = steps.outcome.failed_keys
    assert (failed.stage, failed.key, failed.message) == ("reduce", "2", "reduce, line 5: even.")


@pytest.mark.parametrize(
    "loop",
    [
        "while true do end",
        "while true do pcall(function() while true do end end) end",
        "coroutine.wrap(function() while true do end end)()",
        "while true do coroutine.resume(coroutine.create(function() while true do end end)) end",
        "while true do emit(nil, input) end",
    ],
)
def test_passing_the_budget_is_that_calls_error(steps, loop):
    steps.limits = {"script_instructions": 50_000}
    script = f"if input.id == 2 then {loop} end; emit(nil, input)"
    result = steps.run({"id": [1, 2, 3]}, key=["id"], map=script, collect_errors=True)
    assert result["id"].to_pylist() == [1, 3]
    [failed] = steps.outcome.failed_keys
    assert failed.key == "2"
    assert "PRESSRUN_SCRIPT_INSTRUCTIONS" in failed.message


@pytest.mark.parametrize(
    ("stages", "expected"),
    [
        ({"map": "\nemit(1, input.id + nil)"}, "map, line 2, row 1, key 7: attempt to perform"),
        ({"map": "emit(input)"}, "emit takes a key and a value"),
        ({"map": "emit(1, 2)"}, "a row must be a table"),
        ({"map": "emit(1, {})"}, "at least one column"),
        ({"map": "emit(1, nil)", "reduce": "x()"}, "cannot be nil"),
        ({"map": "emit(1, {emit})", "reduce": "x()"}, "a function cannot be emitted"),
        ({"map": "input.me = input; emit(1, input)", "reduce": "x()"}, "holds itself"),
        ({"reduce": "emit(1, {})"}, "reduce, line 1, key 7: in reduce, emit takes one row"),
        ({"reduce": "return {id = input.key}"}, "returns a table and emits nothing"),
        ({"reduce": "emit({all = input.values})"}, "column all cannot hold a table"),
        ({"reduce": 'emit({x = 1}); emit({x = "a"})'}, "row 2 of the result: column x is INTEGER"),
        ({"summarize": "for row in input.rows do end"}, "summarize, line 1: call input.rows"),
        ({"summarize": "return {error}"}, "a function cannot be stored"),
    ],
)
def test_a_script_error_fails_the_step_and_says_where(steps, stages, expected):
    with pytest.raises(FailedPrecondition) as failure:
        steps.run({"id": [7]}, key=["id"], **stages)
    assert expected in failure.value.message


@pytest.mark.parametrize(
    ("stages", "limits"),
    [
        ({"map": "local t = {}; for i = 1, 1e9 do t[i] = i end"}, {"script_memory_bytes": 2**23}),
        ({"map": 'string.find(("a"):rep(40), ("a*"):rep(40) .. "b")'}, {"script_seconds": 0.5}),
        ({"summarize": 'return ("x"):rep(200)'}, {"max_summary_bytes": 100}),
    ],
)
def test_other_limits_fail_the_refresh_even_when_errors_are_collected(steps, stages, limits):
    steps.limits = limits
    with pytest.raises(LimitExceeded, match=f"PRESSRUN_{next(iter(limits)).upper()}"):
        steps.run({"id": [1]}, collect_errors=True, **stages)
