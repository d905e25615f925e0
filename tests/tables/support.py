import io

import openpyxl

from tarloom.specs import TableSpec
from tarloom.tables.rows import read_rows
from tarloom.tables.source import TableSource


def source(name, data):
    stored = data.encode() if isinstance(data, str) else data
    return TableSource(name, name, lambda: io.BytesIO(stored))


def read(name, data, **settings):
    """The keyed rows and the warnings."""
    warnings = []
    return list(read_rows(source(name, data), TableSpec(path=name, **settings), warnings.append)), warnings


def quiet(name, data, **settings):
    """The keyed rows of a table that must give no warning."""
    rows, warnings = read(name, data, **settings)
    assert warnings == []
    return rows


def workbook(sheets):
    """The bytes of an .xlsx file, from the rows of each sheet."""
    book, buffer = openpyxl.Workbook(write_only=True), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(buffer)
    return buffer.getvalue()
