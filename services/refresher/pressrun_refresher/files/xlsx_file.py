"""A sheet as text, spelt so that typing it gives each cell's own value back."""

import re
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime, time, timedelta
from decimal import Decimal
from itertools import zip_longest
from pathlib import Path
from typing import Any

import openpyxl
import pyarrow as pa
from openpyxl.cell.read_only import EMPTY_CELL
from openpyxl.styles.numbers import is_datetime

from pressrun.definition.model import FileSource
from pressrun.definition.problems import quoted, suggestion
from pressrun.runtime.errors import FailedPrecondition
from pressrun_refresher.files.grid import Cells, TextRows, take_header
from pressrun_refresher.files.settings import FileSettings

_BATCH_CELLS = 100_000
_BATCH_CHARACTERS = 4 * 2**20
_ESCAPE = re.compile(r"_x(00[01][0-9A-Fa-f]|005[Ff])_")
# openpyxl has no error of its own for a damaged part: it raises whatever parsing it ran into.
_DAMAGE = (
    *(zipfile.BadZipFile, zlib.error, EOFError, OSError, NotImplementedError),
    *(LookupError, SyntaxError, TypeError, ValueError, AttributeError),
)


class Sheet:
    def __init__(
        self,
        path: Path,
        source: FileSource,
        limits: FileSettings,
        checkpoint: Callable[[], None],
        open_files: ExitStack,
    ) -> None:
        self._path = path
        self._source = source
        self._limits = limits
        self._checkpoint = checkpoint
        self._open_files = open_files
        self._formula_rows: Iterator[tuple[int, Any]] | None = None
        self._formula_row: tuple[int, Any] = (0, ())
        self._rows = self._text_rows()
        self.header = take_header(self._rows, source)

    def rows(self) -> Iterator[TextRows]:
        pending: dict[int, Cells] = {}
        width = characters = 0
        for number, cells in self._rows:
            if cells:
                pending[number] = cells
                width = max(width, len(cells))
                characters += sum(map(len, filter(None, cells)))
            if len(pending) * width > _BATCH_CELLS or characters > _BATCH_CHARACTERS:
                yield _as_columns(pending)
                pending, width, characters = {}, 0, 0
        if pending:
            yield _as_columns(pending)

    def _text_rows(self) -> Iterator[tuple[int, Cells]]:
        with _reading():
            for number, row in self._cells(values=True):
                self._checkpoint()
                cells = [self._text(cell) for cell in row]
                while cells and cells[-1] is None:
                    cells.pop()
                self._limits.require("max_source_file_columns", len(cells), "columns")
                yield number, cells

    def _cells(self, *, values: bool) -> Iterator[tuple[int, Any]]:
        book = self._open_files.enter_context(_workbook(self._path, self._limits, values=values))
        return enumerate(_choose_sheet(book, self._source.sheet).iter_rows(), 1)

    def _text(self, cell: Any) -> str | None:
        value = cell.value
        match value:
            case None:
                if cell is not EMPTY_CELL and cell.data_type == "n":
                    self._refuse_formula(cell)
                return None
            case str():
                return _ESCAPE.sub(lambda code: chr(int(code[1], 16)), value)
            case bool():
                return "TRUE" if value else "FALSE"
            case int():
                # The format 00000 is how a sheet keeps the zeros of a postal code.
                pattern = cell.number_format
                return str(value) if pattern.strip("0") else str(value).zfill(len(pattern))
            case float():
                # Spreadsheets count with 15 digits. Those beyond are the noise of binary fractions.
                digits = format(Decimal(f"{value:.15g}" if value % 1 else repr(value)), "f")
                return digits.removesuffix(".0").replace(".", self._source.decimal_mark or ".")
            case datetime() if value.time() == time() and _shows_only_day(cell.number_format):
                return value.date().isoformat()
            case timedelta():
                hours, rest = divmod(abs(value), timedelta(hours=1))
                return f"{'-' if value.days < 0 else ''}{hours:02}{str(rest)[1:]}"
        return str(value)

    def _refuse_formula(self, cell: Any) -> None:
        """A formula that was never calculated looks empty. Only a second reader can tell."""
        self._formula_rows = self._formula_rows or self._cells(values=False)
        while self._formula_row[0] < cell.row:
            self._formula_row = next(self._formula_rows)
        if self._formula_row[1][cell.column - 1].data_type == "f":
            raise FailedPrecondition(
                "FORMULA_NOT_CALCULATED",
                f"Cell {cell.coordinate} has a formula, but the file does not hold its result. "
                "Open the workbook in a spreadsheet program, and save it.",
            )


def sheet_names(path: Path, limits: FileSettings) -> list[str]:
    """Those that are not hidden."""
    with _reading(), _workbook(path, limits, values=True) as book:
        return [sheet.title for sheet in book.worksheets if sheet.sheet_state == "visible"]


@contextmanager
def _workbook(path: Path, limits: FileSettings, *, values: bool) -> Iterator[Any]:
    with path.open("rb") as file:
        sizes = {part.filename: part.file_size for part in zipfile.ZipFile(file).infolist()}
        limits.require("max_source_file_bytes", sum(sizes.values()), "bytes once unpacked")
        held = sum(
            size
            for name, size in sizes.items()
            if not re.search(r"/(worksheets|media|pivotCache|embeddings)/[^/]*$|calcChain", name)
        )
        limits.require("max_workbook_text_bytes", held, "bytes of shared texts and styles")
        yield openpyxl.load_workbook(file, read_only=True, data_only=values, keep_links=False)


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise FailedPrecondition(
            "BAD_XLSX",
            "It cannot be read as a workbook: it is damaged, has a password, or is in another "
            "format. Open it, and save it as .xlsx without a password.",
        ) from error


def _choose_sheet(book: Any, name: str | None) -> Any:
    sheets = {sheet.title: sheet for sheet in book.worksheets}
    for sheet in sheets.values():
        # Some programs declare the size A1, whatever the sheet holds.
        sheet.reset_dimensions()
    if name in sheets:
        return sheets[name]
    if name is not None:
        remedy = suggestion(name, sheets, "Correct sheet.")
        raise FailedPrecondition("SHEET_MISSING", f"It has no sheet {quoted(name)}. {remedy}")
    used = [
        title
        for title, sheet in sheets.items()
        if sheet.sheet_state == "visible" and any(sheet.iter_rows(values_only=True))
    ]
    if len(used) > 1:
        raise FailedPrecondition(
            "SHEET_NOT_CHOSEN",
            f'It has several sheets. Name one in sheet="...". {suggestion("", used)}'.strip(),
        )
    return sheets[used[0]] if used else book.worksheets[0]


def _shows_only_day(pattern: str) -> bool:
    return is_datetime(pattern.lower()) == "date"


def _as_columns(rows: dict[int, Cells]) -> TextRows:
    columns = [pa.array(cells, pa.string()) for cells in zip_longest(*rows.values())]
    return TextRows(pa.array(list(rows), pa.int64()), columns)
