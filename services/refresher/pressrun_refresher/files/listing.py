"""A file connection's files and their columns, as the tables of a database are listed."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path, PurePosixPath
from tempfile import TemporaryDirectory
from zoneinfo import ZoneInfo

import pyarrow as pa

from pressrun.definition.file_sources import FORMATS, format_of
from pressrun.definition.model import FileFormat, FileSource
from pressrun.runtime.errors import FailedPrecondition, InvalidArgument, LimitExceeded
from pressrun.tables.columns import Kind, kind_of
from pressrun_refresher.files.reading import FileReader
from pressrun_refresher.files.settings import FileSettings
from pressrun_refresher.files.stores import Entry, Store, open_store
from pressrun_refresher.files.xlsx_file import sheet_names
from pressrun_refresher.sources.interface import Table, TableColumn

_TYPE_NAMES = {Kind.TEXT: "STRING", Kind.INSTANT: "DATETIME", Kind.NUMBER: "DECIMAL"}
_UNREADABLE = (FailedPrecondition, InvalidArgument, LimitExceeded)


def check_connection(url: str, limits: FileSettings) -> str:
    """Fail unless the files can be listed. Gives the kind of store. Blocks."""
    return open_store(url, limits).check()


def list_files(url: str, limits: FileSettings, temp_dir: Path | None = None) -> list[Table]:
    """A table for each file, or for each sheet with its workbook as the schema. Blocks.

    A file that is too large, or cannot be read without attributes, has no columns.
    """
    store = open_store(url, limits)
    store.check()
    entries = islice(filter(_is_data, store.entries()), limits.max_listed_files)
    with TemporaryDirectory(dir=temp_dir) as scratch:
        return [table for each in entries for table in _tables(store, each, Path(scratch), limits)]


def _is_data(entry: Entry) -> bool:
    path = PurePosixPath(entry.name)
    # Excel keeps a lock file named ~$... beside an open workbook.
    is_hidden = path.name.startswith((".", "~$"))
    return path.suffix.lower() in FORMATS and not is_hidden and entry.name.isprintable()


def _tables(store: Store, entry: Entry, scratch: Path, limits: FileSettings) -> Iterator[Table]:
    def columns(path: Path, source: FileSource) -> tuple[TableColumn, ...]:
        reader = FileReader(path, source, scratch, ZoneInfo("UTC"), limits, lambda: None)
        try:
            return tuple(map(_described, next(reader.batches()).schema))
        except _UNREADABLE:
            return ()

    source, bare = FileSource("", "", entry.name), Table("", entry.name, False, ())
    if entry.size > limits.max_listed_file_bytes:
        yield bare
        return
    try:
        with store.local_file(entry.name, scratch, lambda: None) as path:
            if format_of(entry.name) is not FileFormat.XLSX:
                yield replace(bare, columns=columns(path, source))
                return
            for sheet in sheet_names(path, limits):
                yield Table(entry.name, sheet, False, columns(path, replace(source, sheet=sheet)))
    except _UNREADABLE:
        yield bare


def _described(field: pa.Field) -> TableColumn:
    kind = kind_of(field)
    size = f"({field.type.precision},{field.type.scale})" if kind is Kind.DECIMAL else ""
    return TableColumn(field.name, _TYPE_NAMES.get(kind, kind.name) + size, nullable=True)
