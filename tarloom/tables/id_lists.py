"""Reads id lists: one id a line, or a table of any format that has a column of ids."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from typing import Any, NamedTuple

from tarloom.errors import DataError
from tarloom.names import key_text
from tarloom.specs import TableSpec
from tarloom.tables.columns import normalize
from tarloom.tables.delimited import read_ahead, split_rows
from tarloom.tables.dialect import Dialect, find_dialect, split_cells
from tarloom.tables.json_parser import parse_json
from tarloom.tables.rows import read_rows
from tarloom.tables.source import TableSource
from tarloom.tables.workbook import WORKBOOK_ENDINGS, sheets_of
from tarloom.wording import quote, quote_some

_ID_NAMES = ("id", "sampleid", "ids", "key")
_FILE_NAMES = ("filename", "file", "filepath", "path", "name", "sample", "image", "imageid", "clipid", "videoid")
_LIKE_AN_ID = re.compile(r"id$|key|file|name|path|sample")
_SEPARATORS = re.compile(r"(?:\x1b\[[0-9;]*m|</?[a-z]+>|&[a-z]+;|[\s,;|*<>\[\]\x00-\x1f])+")
"""What sets words apart, with the markup that comes along when an id is copied from a page or a terminal."""
_DELIMITERS = "\t,;|"
_ROWS_AHEAD = 50


class Role(IntEnum):
    """What a spelling means for its entry. Of those that fit a sample, the first in this order decides."""

    LINE = 0
    """A whole line of several cells, in case it is one id with a comma in it."""
    HEADER = 1
    """A line that is a header or a comment, unless a sample has that very id."""
    KEY = 2
    PARSED = 3
    """The id that a dataset's naming rule reads from the key."""
    OTHER = 4
    """Another cell or word. If it fits a sample and the key fits none, the list was misread."""
    RIVAL = 5
    """Another cell, where no header says which holds the id. It must fit no other sample."""


class Spelling(NamedTuple):
    entry: str
    """What messages call the line or the row."""
    text: str
    role: Role


def read_ids(source: TableSource) -> Iterator[Spelling]:
    """Yield the spellings of each entry, in order."""
    head = source.head(256)
    if source.ending in WORKBOOK_ENDINGS:
        return (each for _, rows in sheets_of(source) for each in _from_cells(cells for _, cells in rows))
    if head.startswith(b"PAR1\x15"):
        return _from_parquet(source)
    lines = source.lines(is_table=False)
    first = read_ahead(lines)
    start = next(filter(None, map(str.strip, first)), "")
    # A GUID in braces is an id.
    if start in ("[", "{", "[]") or re.match(r'\[\s*["{]|\{\s*"|\[[\d, ]+\]?$', start):
        return _from_json(itertools.chain(first, lines), start, source)
    return _from_text(first, lines, source) if start else iter(())


def _id_column(names: Sequence[str]) -> int | None:
    plain = [normalize(name.strip()) for name in names]
    return next((plain.index(name) for name in (*_ID_NAMES, *_FILE_NAMES) if name in plain), None)


def _from_text(first: list[str], rest: Iterator[str], source: TableSource) -> Iterator[Spelling]:
    lines = itertools.chain(first, rest)
    for line, delimiter in itertools.product(first, _DELIMITERS):
        names = split_cells(line, delimiter) if delimiter in line else []
        if (column := _id_column(names)) is not None:
            dialect = find_dialect(first, source, TableSpec(path="ids", key=names[column].strip()))
            if dialect.delimiter == delimiter and first[dialect.start] == line:
                above = _titles(split_cells(text, delimiter) for text in first[: dialect.start])
                rows = split_rows(itertools.islice(lines, dialect.start, None), dialect, source)
                return itertools.chain(above, _from_cells(cells for _, cells in rows))
    # Without a header, a comma separates cells only in a file whose name says so.
    marks = _DELIMITERS if source.ending in (".csv", ".tsv") else "\t"
    delimiter = max(marks, key=lambda mark: sum(len(split_cells(line, mark)) > 1 for line in first))
    if source.ending == ".csv":
        if not any(len(split_cells(line, delimiter)) > 1 for line in first):
            delimiter = ","
        rows = split_rows(lines, Dialect(delimiter, has_quoting=True), source)
        return _without_header((delimiter.join(cells), cells) for _, cells in rows)
    return _without_header((line, _cells_in(line, delimiter)) for line in lines)


def _cells_in(line: str, delimiter: str) -> list[str]:
    return split_cells(line, delimiter) if line.lstrip().startswith('"') else line.split(delimiter)


def _from_cells(rows: Iterable[list[str]]) -> Iterator[Spelling]:
    """Read rows of which one of the first may be a header."""
    rows = (cells for cells in rows if any(map(str.strip, cells)))
    first = list(itertools.islice(rows, _ROWS_AHEAD))
    for at, names in enumerate(first):
        column = _id_column(names)
        if column is not None and len(names) > 1:
            yield from _titles([*first[:at], [name for name in names if _id_column([name]) is None]])
            for cells in itertools.chain(first[at + 1 :], rows):
                if cells != names:
                    yield from _from_row(cells, column, names)
            return
        if sum(map(bool, names)) > 1:
            break
    yield from _without_header((",".join(cells), cells) for cells in itertools.chain(first, rows))


def _titles(rows: Iterable[list[str]]) -> Iterator[Spelling]:
    """Yield what was taken for a title or a header. If it names a sample, it was a row with a note such as `image`."""
    for cells in rows:
        filled = [text for cell in cells if (text := cell.strip())]
        yield from (Spelling(" ".join(filled), cell, Role.OTHER) for cell in filled)


def _from_row(cells: Sequence[str], column: int, names: Sequence[str]) -> Iterator[Spelling]:
    key = cells[column].strip() if column < len(cells) else ""
    entry = key or ",".join(cells)
    yield Spelling(entry, key or entry, Role.KEY)
    yield from _words(entry, key)
    for at, (name, cell) in enumerate(itertools.zip_longest(names, map(str.strip, cells), fillvalue="")):
        # A count or a label is no second opinion on the id.
        if at != column and cell and (not cell.isdigit() or _LIKE_AN_ID.search(normalize(name))):
            yield Spelling(entry, cell, Role.OTHER)


def _without_header(rows: Iterable[tuple[str, list[str]]]) -> Iterator[Spelling]:
    """Take the first cell of each line for its id."""
    is_first = True
    for line, cells in rows:
        filled = [text for cell in cells if (text := cell.strip())]
        if not filled:
            continue
        key, entry = filled[0], line.strip() if len(filled) > 1 or line.lstrip().startswith('"') else filled[0]
        if entry.startswith("# ") or (is_first and len(filled) == 1 and _id_column(filled) is not None):
            yield Spelling(entry, key, Role.HEADER)
        else:
            is_first = False
            yield Spelling(entry, key, Role.KEY)
            if entry != key:
                yield Spelling(entry, entry, Role.LINE)
            yield from _words(entry, key)
            yield from (Spelling(entry, cell, Role.RIVAL) for cell in filled[1:])


def _words(entry: str, key: str) -> list[Spelling]:
    words = _SEPARATORS.split(key)
    return [Spelling(entry, word, Role.OTHER) for word in words if word] if len(words) > 1 else []


def _from_parquet(source: TableSource) -> Iterator[Spelling]:
    from tarloom.tables.parquet import column_names

    names = column_names(source)
    spec = TableSpec(path="ids", key=names[_required_column(names, source.place)])
    return (each for _, row in read_rows(source, spec, lambda _: None) for each in _from_value(row, source.place))


def _from_json(lines: Iterator[str], start: str, source: TableSource) -> Iterator[Spelling]:
    place, decoder = source.place, json.JSONDecoder(parse_int=str, parse_float=str)
    advice = 'Write a list such as ["a", "b"], or one id a line.'
    values: Any
    if start.startswith("{") and start.endswith("}"):
        numbered = ((number, line) for number, line in enumerate(lines, 1) if line.strip())
        values = (parse_json(line, place, decoder, first_line=number, advice=advice) for number, line in numbered)
    else:
        values = [parse_json("\n".join(lines), place, decoder, advice=advice)]
    return (each for value in values for each in _from_value(value, place))


def _from_value(value: Any, place: str) -> Iterator[Spelling]:
    if isinstance(value, list):
        if any(isinstance(item, list) for item in value):
            raise DataError(f"{place} holds a list of lists. Write a list of ids, or of objects with an id.")
        for item in value:
            yield from _from_value(item, place)
    elif isinstance(value, dict):
        names = list(value)
        column = _required_column(names, place)
        if isinstance(value[names[column]], list):
            yield from _from_value(value[names[column]], place)
        else:
            yield from _from_row([key_text(cell) or "" for cell in value.values()], column, names)
    elif isinstance(value, str) and value:
        yield Spelling(value, value, Role.KEY)
    elif value is not None and value != "":
        raise DataError(f"{place}: {quote(str(value), 60)} is no id.")


def _required_column(names: Sequence[str], place: str) -> int:
    column = _id_column(names)
    if column is None:
        raise DataError(f"{place} has no column named id, only {quote_some(names)}. Name the column of the samples id.")
    return column
