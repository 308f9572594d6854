import csv
import os
import subprocess
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa

from pressrun.definition.model import Column
from pressrun.tables.columns import number_field
from pressrun.tables.formats import format_column
from tests.support.servers.process import find_programs
from tests.xlsx.workbooks import AUCKLAND, workbook

# Commas, double quotes, UTF-8, and cells as they are shown.
AS_SHOWN = "csv:Text - txt - csv (StarCalc):44,34,76,1,,1033,false,true,true"

TABLE = pa.table(
    {
        "text": ["007", "=1+1", None, " _x0041_ R&D", "two\nlines", "bell\a 倉庫"],
        "id": [999999999999999, 4000000000000007, None, -1, 0, 123456789012],
        "amount": [*map(Decimal, ["1234.565", "-3.5", "0", "1500", "4.999"]), None],
        "ratio": [0.1235, float("nan"), None, -0.5, 12.0, float("-inf")],
        "on": [date(2027, 3, 4), date(1500, 1, 1), None, date(1900, 3, 1), date.max, date.min],
        "at": [datetime(2027, 3, 4, 12, 5, 9, 250_000, UTC), None] * 3,
        "time": [time(0, 7), None, time(23, 59, 59)] * 2,
    }
).append_column(number_field("wide"), [["1.50", "123456789012345", "9" * 45, None, "NaN", "-7"]])
NUMBER_PATTERNS = ["#,##0.00", "$#,##0", '#,##0,"k"', "0.##", "#,###", '0.0 \\"', "000"]
COLUMNS = [
    *(Column(name) for name in ("text", "id", "amount", "ratio", "wide", "on", "time")),
    *(Column("amount", format=pattern) for pattern in NUMBER_PATTERNS),
    Column("amount", format="#,##0.00;(#,##0.00);–"),
    Column("ratio", format="0.0%"),
    Column("id", format="#,##0"),
    Column("on", format="EEE d MMM yyyy"),
    Column("on", format="EEEE, MMMM d 'of' yy"),
    Column("at", format="yyyy-MM-dd'T'HH:mm:ss.SSS"),
    Column("at", format="d.M.yyyy H:mm"),
    Column("time", format="h:mm:ss a"),
]


def test_libreoffice_shows_each_cell_as_the_other_outputs_do(tmp_path):
    (soffice,) = find_programs(["soffice"], "Debian's libreoffice-calc")
    book = tmp_path / "book.xlsx"
    book.write_bytes(workbook(TABLE, *COLUMNS, typed_dates=True))

    profile = f"-env:UserInstallation={(tmp_path / 'profile').as_uri()}"
    subprocess.run(
        [soffice, profile, "--headless", "--convert-to", AS_SHOWN, "--outdir", tmp_path, book],
        env={**os.environ, "LC_ALL": "en_US.UTF-8"},
        check=True,
        capture_output=True,
        timeout=150,
    )

    with book.with_suffix(".csv").open(encoding="utf-8", newline="") as converted:
        shown = list(zip(*csv.reader(converted), strict=True))
    for column, cells in zip(COLUMNS, shown, strict=True):
        texts = format_column(
            TABLE[column.field], TABLE.field(column.field), column.format, AUCKLAND
        )
        assert list(cells) == [column.field, *texts.fill_null("").to_pylist()], column.format
