"""A CSV file as text.

Arrow reads the rows. It cannot say where a fault lies, and lets a stray quote swallow the rows
after it, so the standard library's slower, strict reader finds the header and explains faults.
"""

import codecs
import csv
import re
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from pressrun.definition.model import FileSource
from pressrun.definition.problems import quoted
from pressrun.runtime.errors import FailedPrecondition, LimitExceeded
from pressrun.runtime.settings import variable
from pressrun.tables.kernels import holds_any
from pressrun_refresher.files.grid import SET_HEADER_ROW, TextRows, is_blank, take_header
from pressrun_refresher.files.settings import FileSettings

_SEPARATORS = {";": ";", "\t": "tab", "|": "|", ",": ","}
_UNDECODED = re.compile("[\0\udc80-\udcff]")

# The limit is the whole process's. Ours is on rows, and is kept below.
csv.field_size_limit(2**31 - 1)


class CsvFile:
    def __init__(
        self, path: Path, source: FileSource, limits: FileSettings, checkpoint: Callable[[], None]
    ) -> None:
        self._path = path
        self._source = source
        self._limits = limits
        self._checkpoint = checkpoint
        self._separator = source.separator or ("\t" if source.file[-4:].lower() == ".tsv" else ",")
        self._encoding = codecs.lookup(source.encoding).name.removesuffix("-sig")
        with closing(self._strict_rows()) as rows:
            self.header = take_header(rows, source)
            first = self.header.cells or next((row for _, row in rows if not is_blank(row)), [])
        self._width = len(first)
        limits.require("max_source_file_columns", self._width, "columns")
        if self._width == 1 and source.separator is None and self._other_separator(first[0] or ""):
            raise _malformed(
                f"Its first row, {quoted(first[0] or '')}, is one column. "
                f"{self._other_separator(first[0] or '')} {SET_HEADER_ROW}"
            )

    def rows(self) -> Iterator[TextRows]:
        is_checked = False
        try:
            for rows in self._quick_rows() if self._width else ():
                if not is_checked and any(holds_any(text, b"\r\n\0") for text in rows.columns):
                    self._check()
                    is_checked = True
                yield rows
        except (pa.ArrowInvalid, UnicodeError) as error:
            # Arrow takes a header with no rows below it for a fault.
            if self._check():
                raise _malformed(f"It cannot be read as CSV: {quoted(str(error))}.") from None

    def _quick_rows(self) -> Iterator[TextRows]:
        skipped: list[int] = []

        def skip_if_blank(row: arrow_csv.InvalidRow) -> str:
            skipped.append(row.number)
            return "error" if row.text.replace(self._separator, "").strip(' \t"') else "skip"

        names = [str(position) for position in range(self._width)]
        reading = arrow_csv.ReadOptions(
            column_names=names,
            skip_rows_after_names=self.header.row,
            encoding=self._encoding,
            block_size=self._limits.max_csv_row_bytes,
            use_threads=False,
        )
        parsing = arrow_csv.ParseOptions(
            delimiter=self._separator,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=skip_if_blank,
        )
        converting = arrow_csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.string()),
            null_values=[""],
            strings_can_be_null=True,
            quoted_strings_can_be_null=False,
        )
        last = self.header.row
        with (
            pa.OSFile(str(self._path)) as file,
            arrow_csv.open_csv(file, reading, parsing, converting) as reader,
        ):
            for batch in filter(len, reader):
                gaps = pa.array(skipped, pa.int64())
                numbers = pa.arange(last + 1, last + 1 + len(batch) + len(gaps))
                numbers = numbers.filter(pc.invert(pc.is_in(numbers, gaps)))[: len(batch)]
                last = numbers[-1].as_py()
                skipped[:] = [number for number in skipped if number > last]
                yield TextRows(numbers, batch.columns)

    def _check(self) -> int:
        """Raise the file's first fault, or else count its rows."""
        count = 0
        for number, cells in self._strict_rows():
            if number <= self.header.row or is_blank(cells):
                continue
            count += 1
            if len(cells) != self._width:
                remedy = self._other_separator("".join(cell or "" for cell in self.header.cells))
                raise _malformed(
                    f"Row {number} has {len(cells)} values, and the first row has {self._width}: "
                    f"{quoted(self._separator.join(cells))}. {SET_HEADER_ROW} "
                    + (remedy or "Otherwise correct the row, or the separator attribute.")
                )
        return count

    def _strict_rows(self) -> Generator[tuple[int, list[str]], None, None]:
        number, size, limit = 1, 0, self._limits.max_csv_row_bytes
        encoding = "utf-8-sig" if self._encoding == "utf-8" else self._encoding

        def lines() -> Iterator[str]:
            nonlocal size
            with self._path.open(encoding=encoding, errors="surrogateescape", newline="") as file:
                while line := file.readline(limit + 1):
                    self._checkpoint()
                    if _UNDECODED.search(line) or line.startswith(("\ufeff", "ï»¿")):
                        raise self._wrong_encoding(number)
                    if (size := size + len(line.encode())) > limit:
                        raise LimitExceeded(
                            "FILE_TOO_LARGE",
                            f"Row {number} is longer than {limit:,} bytes. Look for a quote that "
                            f"is never closed, or raise {variable('max_csv_row_bytes')}.",
                        )
                    yield line

        try:
            for cells in csv.reader(lines(), delimiter=self._separator, strict=True):
                yield number, cells
                number, size = number + 1, 0
        except UnicodeError:
            raise self._wrong_encoding(number) from None
        except csv.Error:
            raise _malformed(
                f"Row {number} has a quoted value that does not end at a separator. Close the "
                'quote and write each quote within it twice (""), or correct the separator '
                "attribute."
            ) from None

    def _other_separator(self, text: str) -> str:
        others = [mark for mark in _SEPARATORS if mark != self._separator and mark in text]
        return f'Set separator="{_SEPARATORS[max(others, key=text.count)]}".' if others else ""

    def _wrong_encoding(self, row: int) -> FailedPrecondition:
        return FailedPrecondition(
            "BAD_ENCODING",
            f"Row {row} is not {self._encoding} text. Name the file's encoding, such as "
            'encoding="windows-1252" or encoding="utf-16", or save it as UTF-8.',
        )


def _malformed(message: str) -> FailedPrecondition:
    return FailedPrecondition("BAD_CSV", message)
