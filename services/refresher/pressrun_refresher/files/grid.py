"""A CSV file or a sheet as text: its header, and the rows below it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from pressrun.definition.model import FileSource
from pressrun.definition.problems import quoted
from pressrun.runtime.errors import FailedPrecondition

Cells = Sequence[str | None]
SET_HEADER_ROW = 'If the names are in another row, as below a title, give it in headerRow="...".'


@dataclass(frozen=True)
class Header:
    row: int
    """0 if the file has none."""
    cells: Cells


@dataclass(frozen=True)
class TextRows:
    numbers: pa.Array
    """Each row's number, as a spreadsheet would show it."""
    columns: list[pa.StringArray]
    """From the first. A sheet leaves out those at the end that are empty in these rows."""


def is_blank(cells: Cells) -> bool:
    return not any(cell and cell.strip() for cell in cells)


def take_header(rows: Iterator[tuple[int, Cells]], source: FileSource) -> Header:
    """Consume the rows up to the header."""
    if source.header_row == 0:
        return Header(0, [])
    for number, cells in rows:
        if number == source.header_row and is_blank(cells):
            raise bad_header(f"Row {number} is empty, so it names no columns. Correct headerRow.")
        if number >= (source.header_row or 0) and not is_blank(cells):
            return Header(number, cells)
    if source.header_row:
        raise bad_header(f"It ends before row {source.header_row}. Correct headerRow.")
    raise bad_header("It is empty. Even a file with no rows needs its columns' names.")


def column_names(header: Header, filled: Sequence[bool], source: FileSource) -> dict[int, str]:
    """By position. `filled` tells which columns hold values. One with no name either is dropped."""
    names: dict[int, str] = {}
    seen: dict[str, int] = {}
    for position, is_filled in enumerate(filled):
        cell = header.cells[position] if position < len(header.cells) else None
        name = " ".join((cell or "").split())
        if not name and not is_filled:
            continue
        if not name and source.header_row is None:
            raise bad_header(
                f"Row {header.row} gives no name to column {position + 1}, which holds values. "
                f'{SET_HEADER_ROW} With headerRow="{header.row}", it is named column{position + 1}.'
            )
        name = names[position] = name or f"column{position + 1}"
        if (first := seen.setdefault(name.casefold(), position)) != position:
            raise bad_header(
                f"Row {header.row} names both column {first + 1} and column {position + 1} "
                f"{quoted(name)}. Rename one. {SET_HEADER_ROW}"
            )
    if not names:
        raise bad_header("It is empty, and has no header to give it columns.")
    return names


def bad_header(message: str) -> FailedPrecondition:
    return FailedPrecondition("BAD_FILE_HEADER", message)
