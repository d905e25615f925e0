"""Reads CSV, TSV and space-separated text."""

import csv
import itertools
import re
from collections.abc import Iterator

from tarloom.errors import DataError
from tarloom.specs import TableSpec
from tarloom.tables.columns import key_column, normalize, resolve_header, unique_name
from tarloom.tables.dialect import BLANKS, Dialect, find_dialect
from tarloom.tables.format import Record, Warnings
from tarloom.tables.source import TableSource
from tarloom.tables.text import MAX_LINE_LENGTH
from tarloom.wording import plural, quote

_LINES_AHEAD = 50
_SPREADSHEET_QUOTED = re.compile(r'"[^"]*+(?:""[^"]*+)++"')

NumberedCells = Iterator[tuple[int, list[str]]]


def read_delimited(source: TableSource, spec: TableSpec, warnings: Warnings) -> Iterator[Record]:
    # The limit is the whole process's, so it is only ever raised.
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE_LENGTH))
    lines = source.lines(spec.encoding)
    first = _read_ahead(lines)
    if not any(map(str.strip, first)):
        return
    dialect = find_dialect(first, source, spec)
    if dialect.title:
        skipped = plural(dialect.start, "line")
        warnings.once("title", f"skipped {skipped} above the table, starting with {quote(dialect.title, 60)}.")

    lines = itertools.chain(first[dialect.start :], lines)
    if dialect.has_quoting:
        rows = _split_quoted(lines, dialect, source.place)
    elif dialect.delimiter == " ":
        rows = _split_on_blanks(lines, dialect, len(spec.columns or first[dialect.start].split()))
    else:
        rows = _split_unquoted(lines, dialect, warnings)
    if dialect.is_padded:
        rows = ((number, [cell.strip(" ") for cell in cells]) for number, cells in rows)
    header = spec.columns or [name.strip() for name in next(rows)[1]]
    try:
        names = resolve_header(header, spec, source.place, warnings)
    except DataError as error:
        if spec.columns or normalize(key_column(spec)) in map(normalize, header):
            raise
        raise DataError(f"{error} If the table has no header, give its names as columns.") from None
    yield from _make_records(rows, header, names, key_column(spec), warnings)


def _read_ahead(lines: Iterator[str]) -> list[str]:
    """Take the first lines. Blank ones do not count towards the limit."""
    first, count = [], 0
    for line in lines:
        first.append(line)
        if line.strip():
            count += 1
        if count == _LINES_AHEAD:
            break
    return first


def _split_quoted(lines: Iterator[str], dialect: Dialect, place: str) -> NumberedCells:
    ended = (line + "\n" for line in lines)
    reader = csv.reader(ended, delimiter=dialect.delimiter, skipinitialspace=dialect.is_padded, strict=True)
    number = dialect.start + 1
    try:
        for cells in reader:
            yield number, cells
            number = dialect.start + reader.line_num + 1
    except csv.Error as error:
        if "new-line" in str(error):
            problem = "a cell holds a carriage return. Remove it, or put the cell in quotes"
        else:
            problem = (
                'a cell opens with " but no quote closes it at its end. '
                'Put the whole cell in quotes, and write each " inside it as ""'
            )
        raise DataError(f"{place}, line {number:,}: {problem}.") from None


def _split_on_blanks(lines: Iterator[str], dialect: Dialect, width: int) -> NumberedCells:
    for number, line in enumerate(lines, dialect.start + 1):
        text = line.strip(" \t")
        yield number, BLANKS.split(text, width - 1) if width > 1 else [text]


def _split_unquoted(lines: Iterator[str], dialect: Dialect, warnings: Warnings) -> NumberedCells:
    for number, line in enumerate(lines, dialect.start + 1):
        cells = line.split(dialect.delimiter)
        if '""' in line and "quotes" not in warnings.given and any(map(_SPREADSHEET_QUOTED.fullmatch, cells)):
            warnings.once(
                "quotes",
                f"line {number:,} has a cell that is quoted as in CSV. In this kind of table quotes are text, so they "
                "are kept. To have them removed, name the file .csv and give no delimiter.",
            )
        yield number, cells


def _make_records(
    rows: NumberedCells, header: list[str], names: list[str], key: str, warnings: Warnings
) -> Iterator[Record]:
    """Yield a record for each row that is not blank and not a header. This loop runs once a row, so it is kept flat."""
    # Nameless columns at the end come from trailing delimiters. Cells under them count as surplus.
    while not names[-1]:
        names = names[:-1]
    taken = set(names)
    names = [name or unique_name(f"column_{at}", taken) for at, name in enumerate(names, 1)]
    width, key_at = len(names), names.index(key)
    header_text, header_key = normalize("".join(header)), header[key_at].lower()
    for number, cells in rows:
        count = len(cells)
        cells += [""] * (width - count)
        cells[key_at] = cells[key_at].strip()
        if not cells[key_at] and not "".join(cells).strip():
            continue
        # A header again, where files were concatenated, or one that `columns` repeats.
        may_be_header = cells[key_at].lower() == header_key and (width > 1 or number == 1)
        if may_be_header and normalize("".join(cells)) == header_text:
            continue
        row = dict(zip(names, cells, strict=False))
        if count < width and "short" not in warnings.given:
            found = f"line {number:,} has {plural(count, 'cell')} for {width:,} columns"
            warnings.once("short", f"{found}. Missing cells are read as empty; check the delimiter and the line.")
        for at in range(width, count):
            if cells[at].strip():
                name = unique_name(f"column_{at + 1}", taken)
                row[name] = cells[at]
                if "surplus" not in warnings.given:
                    found = f"line {number:,} has {count:,} cells for {plural(width, 'column')}"
                    warnings.once("surplus", f"{found}. Surplus cells are kept, as {name} and so on.")
        yield Record("line", number, cells[key_at], row)
