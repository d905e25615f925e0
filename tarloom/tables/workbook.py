"""Reads Excel workbooks through openpyxl. A cell becomes the text that it would be in a CSV file."""

import datetime
import itertools
import re
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import closing
from typing import Any

from tarloom.errors import DataError, require
from tarloom.names import key_text
from tarloom.specs import TableSpec
from tarloom.tables.columns import key_column, normalize
from tarloom.tables.delimited import NumberedCells, records_of
from tarloom.tables.format import Record, Warnings
from tarloom.tables.source import TableSource
from tarloom.wording import printable, quote, quote_some

WORKBOOK_ENDINGS = (".xlsx", ".xlsm")
_ROWS_AHEAD = 50
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, SyntaxError, LookupError, ValueError, TypeError)


def read_workbook(source: TableSource, spec: TableSpec, warnings: Warnings) -> Iterator[Record]:
    """Read the sheet that `rows` names, or else the only one that has the key column."""
    names = [name for name, rows in sheets_of(source) if next(_from_header(rows, spec), None)]
    if spec.rows is None and len(names) > 1:
        raise DataError(f"{source.place} has the tables {quote_some(names)}. Set rows to the name of one sheet.")
    wanted = spec.rows or next(iter(names), None)
    for name, rows in sheets_of(source):
        if wanted in (name, None):
            # Without the key column, the first row is what the error lists.
            filled = _from_header(rows, spec) if name in names else (row for row in rows if any(row[1]))
            yield from records_of(filled, spec, source.place, warnings)
            return
    raise DataError(f"{source.place} has no sheet {quote(wanted or '')}. Its tables are {quote_some(names) or 'none'}.")


def _from_header(rows: NumberedCells, spec: TableSpec) -> NumberedCells:
    """Skip what lies above the header. A title may be the key's name, so a row with more cells comes first."""
    rows = (row for row in rows if any(row[1]))
    if spec.columns:
        return rows
    first, key = list(itertools.islice(rows, _ROWS_AHEAD)), normalize(key_column(spec))
    found = [at for at, (_, cells) in enumerate(first) if key in map(normalize, cells)]
    found.sort(key=lambda at: sum(map(bool, first[at][1])) == 1)
    return itertools.chain(first[found[0] :], rows) if found else iter(())


def sheets_of(source: TableSource) -> Iterator[tuple[str, NumberedCells]]:
    """Yield each sheet's name and rows. The rows can be read only until the next sheet is asked for."""
    openpyxl = require("openpyxl", "tarloom[xlsx]", f"Reading {source.place}")
    with source.open() as file:
        try:
            with warnings.catch_warnings(action="ignore"):  # Of styles and extensions that it would not save.
                book = openpyxl.load_workbook(file, read_only=True, data_only=True, keep_links=False)
        except _DAMAGE as error:
            raise _unreadable(source, error) from None
        with closing(book):
            for sheet in book.worksheets:
                sheet.reset_dimensions()  # Some writers state fewer rows than the sheet has.
                yield sheet.title, _rows_of(sheet, source)


def _rows_of(sheet: Any, source: TableSource) -> NumberedCells:
    try:
        for number, cells in enumerate(sheet.iter_rows(), 1):
            yield number, list(map(_text_of, cells))
    except _DAMAGE as error:
        raise _unreadable(source, error) from None


def _text_of(cell: Any) -> str:
    value = cell.value
    if isinstance(value, datetime.date | datetime.time):
        return value.isoformat().removesuffix("T00:00:00")
    if isinstance(value, datetime.timedelta):
        value = value.total_seconds()
    text = "" if value is None else key_text(value) or str(value)
    if isinstance(value, bool):
        return text.upper()
    # A format such as 00000 is how a sheet shows the id 00042.
    is_padded = not isinstance(value, str) and text.isdigit() and re.fullmatch("0+", cell.number_format)
    return text.zfill(len(cell.number_format)) if is_padded else text


def _unreadable(source: TableSource, error: Exception) -> DataError:
    return DataError(
        f"{source.place} cannot be read as an Excel workbook ({printable(str(error)[:200])}). "
        "Save it again as .xlsx with no password, or as CSV UTF-8."
    )
