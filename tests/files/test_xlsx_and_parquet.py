import re
import uuid
import zipfile
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl.utils.datetime import MAC_EPOCH

from pressrun.tables.columns import Kind, kind_of


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    return book


def read(drop, book, attributes=""):
    book.save(drop.folder / "a.xlsx")
    return drop.read("a.xlsx", attributes)


@pytest.mark.parametrize("attributes", ["", 'decimalMark=","'])
@pytest.mark.parametrize("is_1904", [False, True])
def test_cells_keep_their_values_on_either_calendar(drop, is_1904, attributes):
    values = {
        "code": "00420",
        "whole": 999_999_999_999_999,
        "price": 19.99,
        "sum": 0.1 + 0.2,
        "tiny": 1e-7,
        "paid": True,
        "day": date(2027, 2, 1),
        "midnight": datetime(2027, 2, 1),
        "clock": time(6, 30),
        "took": timedelta(hours=26, seconds=5),
        "text": "a_x000D_b",
        "zip": 420,
    }
    book = workbook(list(values), list(values.values()))
    book.active["L2"].number_format = "00000"
    if is_1904:
        book.epoch = MAC_EPOCH
    exact = {"price": Decimal("19.99"), "sum": Decimal("0.3"), "tiny": Decimal("0.0000001")}
    texts = {"took": "26:00:05", "text": "a\rb", "zip": "00420"}
    assert read(drop, book, attributes).to_pylist() == [values | exact | texts]


def test_a_column_that_is_blank_until_row_5000_and_a_wrong_declared_size(drop):
    workbook(["id", "late"], *([n] for n in range(4998)), [4998, 7.6]).save(drop.folder / "b.xlsx")
    with (
        zipfile.ZipFile(drop.folder / "b.xlsx") as right,
        zipfile.ZipFile(drop.folder / "a.xlsx", "w") as wrong,
    ):
        assert b'<dimension ref="A1:B5000"' in right.read("xl/worksheets/sheet1.xml")
        for name in right.namelist():
            wrong.writestr(name, re.sub(rb'ref="A1:B5000"', b'ref="A1"', right.read(name)))
    table = drop.read("a.xlsx")
    assert table.to_pydict() == {"id": list(range(4999)), "late": [None] * 4998 + [Decimal("7.6")]}


def test_a_sheet_is_chosen_by_name_and_its_header_by_row(drop):
    book = workbook(["other"], [1])
    sheet = book.create_sheet("2027", 0)
    assert read(drop, book).to_pylist() == [{"other": 1}]
    for row in [[None, "Targets"], [], [None, "region", 2027], [], [None, "North", 5]]:
        sheet.append(row)
    assert 'sheet="...". Choose from: 2027, Sheet.' in drop.refusal(read, drop, book)
    chosen = read(drop, book, 'sheet="2027" headerRow="3"')
    assert chosen.to_pylist() == [{"region": "North", "2027": 5}]
    assert "headerRow" in drop.refusal(read, drop, book, 'sheet="2027"')
    assert "Did you mean 2027?" in drop.refusal(read, drop, book, 'sheet="2028"')
    typed = 'sheet="2027" headerRow="3" types="region:DATE"'
    assert "Row 5, column region" in drop.refusal(read, drop, book, typed)


def test_a_formula_without_a_result_is_not_taken_for_an_empty_cell(drop):
    book = workbook(["a", "b"], [1, None], [2, 3])
    book.active["B2"].number_format = "0.00"
    assert read(drop, book)["b"].to_pylist() == [None, 3]
    book.active["B3"] = "=A3*2"
    assert "Cell B3 has a formula" in drop.refusal(read, drop, book)


@pytest.mark.parametrize("setting", ["max_source_file_bytes", "max_workbook_text_bytes"])
def test_a_workbook_is_limited_by_its_unpacked_size(drop, setting):
    drop.limits = {setting: 10_000}
    message = drop.refusal(read, drop, workbook(["a"], ["x" * 30_000]))
    assert f"PRESSRUN_{setting.upper()}" in message


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet"])
def test_a_file_of_another_format_is_refused(drop, name):
    (drop.folder / name).write_text("a,b\n1,2\n")
    assert f"File {name}: It cannot be read as" in drop.refusal(drop.read, name)


def test_parquet_columns_become_those_of_datasets_without_loss(drop):
    instant, identifier = datetime(2027, 1, 1, 1, 2, 3, 4, UTC), uuid.UUID(int=7)
    columns = {
        "name": (pa.array(["a"]).dictionary_encode(), "a"),
        "price": (pa.array([Decimal("19.990")], pa.decimal64(9, 3)), Decimal("19.990")),
        "wide": (pa.array([Decimal("1" * 45)]), "1" * 45),
        "at": (pa.array([instant], pa.timestamp("ns", "Asia/Tokyo")), instant),
        "clock": (pa.array([time(6, 30)], pa.time32("ms")), time(6, 30)),
        "tags": (pa.array([[{"é": 1}, None]]), '[{"é": 1}, null]'),
        "id": (pa.array([identifier.bytes], pa.uuid()), str(identifier)),
        "count": (pa.array([2**64 - 1], pa.uint64()), 2**64 - 1),
    }
    pq.write_table(pa.table({n: c[0] for n, c in columns.items()}), drop.folder / "a.parquet")
    table = drop.read("a.parquet")
    assert table.to_pylist() == [{name: value for name, (_, value) in columns.items()}]
    assert [kind_of(field) for field in table.schema][2:4] == [Kind.NUMBER, Kind.INSTANT]


def test_parquet_takes_declared_types_and_refuses_to_cut_values(drop):
    table = pa.table({"price": [1.5, 19.99], "day": ["2027-01-31", None]})
    pq.write_table(table, drop.folder / "a.parquet", row_group_size=1)
    assert drop.read("a.parquet", 'types="price:DECIMAL, day:DATE"').to_pydict() == {
        "price": [Decimal("1.50"), Decimal("19.99")],
        "day": [date(2027, 1, 31), None],
    }
    message = drop.refusal(drop.read, "a.parquet", 'types="price:DECIMAL(5,1)"')
    assert "Row 2, column price" in message
    pq.write_table(pa.table({"at": pa.array([0, 1], "timestamp[ns]")}), drop.folder / "a.parquet")
    assert "Row 2, column at" in drop.refusal(drop.read, "a.parquet")
