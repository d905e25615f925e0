"""Reads the regular stretches of delimited text with Arrow, to the same keys and JSON as row by row."""

import itertools
import json
import re
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tarloom import columns
from tarloom.columns import Array
from tarloom.errors import DataError
from tarloom.specs import TableSpec
from tarloom.tables.cells import CellType, cell_types
from tarloom.tables.columns import key_column
from tarloom.tables.delimited import dialect_and_lines, records_of, split_rows
from tarloom.tables.dialect import Dialect, split_cells
from tarloom.tables.format import EncodedRows, Record, Warnings, encode_json
from tarloom.tables.source import TableSource

_MIN_BLOCK, _BLOCK_SIZE = 32 << 10, 2 << 20
_LINES_AT_ONCE = 64
_BLANKS = "".join(filter(str.isspace, map(chr, range(0x3001))))
_ESCAPED = b'\\"' + bytes(range(32))  # The backslash is first, since the others add some.


def read_in_blocks(source: TableSource, spec: TableSpec, warnings: Warnings) -> Iterator[Record | EncodedRows]:
    """Yield what `read_delimited` does, but whole blocks of rows where nothing in them needs a closer look."""
    if not (found := dialect_and_lines(source, spec, warnings)):
        return
    dialect, first = found[0], next(found[1])
    header, lines = spec.columns or split_cells(first, dialect.delimiter), _Lines(itertools.chain([first], found[1]))
    rows = split_rows(lines.singly(), dialect, source, spec)
    records = records_of(rows, spec, source.place, warnings, dialect.delimiter)
    if (record := next(records, None)) is None:
        return
    names = list(record.cells)
    yield record
    is_plain = dialect.delimiter.isascii() and dialect.delimiter != " " and not dialect.is_padded
    if not (is_plain and 1 < len(header) == len(names) and header[-1].strip()):
        yield from records
        return
    key = key_column(spec)
    parser = _BlockParser(dialect, names, key, header[names.index(key)].strip(), cell_types(spec, warnings))
    while True:
        yield from lines.blocks(parser)
        if (record := next(records, None)) is None:
            return
        yield record


@dataclass(frozen=True)
class _BlockParser:
    dialect: Dialect
    names: list[str]
    key: str
    key_header: str
    types: Mapping[str, CellType]

    def parse(self, text: str) -> EncodedRows | None:
        """Return the rows of whole lines. None if one is of another width, has no key, is a header, or is faulty."""
        try:
            data = text.encode()
            if text.startswith("\ufeff") or not pc.match_substring_regex(data, self._pattern()).as_py():
                return None
            cells = self._cells(data)
            keys = cells[self.key] = pc.utf8_trim(cells[self.key], _BLANKS)
            may_be_no_row = pa.array(["", self.key_header], pa.large_string())
            if pc.any(pc.is_in(pc.utf8_lower(keys), pc.utf8_lower(may_be_no_row))).as_py():
                return None
            return EncodedRows(keys.cast(columns.BINARY), self._json(cells))
        except (ValueError, DataError):
            return None

    def _pattern(self) -> str:
        """Match the text that Arrow and Python's `csv` split alike."""
        mark = re.escape(self.dialect.delimiter)
        cell = rf"[^{mark}\r\n]*" if self.dialect.has_quoting is False else rf'(?:[^"{mark}\r\n][^{mark}\r\n]*)?'
        quoted = '|(?:"[^"]*")+' if self.dialect.has_quoting else ""
        return rf"^(?:(?:{cell}{quoted})[{mark}\n])*$"

    def _cells(self, data: bytes) -> dict[str, Array]:
        from pyarrow import csv

        quote = '"' if self.dialect.has_quoting else False
        table = csv.read_csv(
            pa.BufferReader(data),
            csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=self.names),
            csv.ParseOptions(delimiter=self.dialect.delimiter, quote_char=quote, newlines_in_values=True),
            csv.ConvertOptions(check_utf8=False, column_types=dict.fromkeys(self.names, pa.large_string())),
        )
        return {name: column.combine_chunks() for name, column in zip(self.names, table.columns, strict=True)}

    def _json(self, cells: Mapping[str, Array]) -> Array:
        parts: list[Array | bytes] = []
        before = "{"
        for name, column in cells.items():
            mark = "" if name in self.types else '"'
            parts.append(f"{before}{encode_json(name)}: {mark}".encode())
            parts.append(_typed(column, self.types[name]) if name in self.types else _escaped(column))
            before = f"{mark}, "
        return columns.joined(*parts, f"{mark}}}".encode())


def _escaped(texts: Array) -> Array:
    """Return texts as they stand between the quotes of JSON."""
    texts, letters = texts.cast(columns.BINARY), columns.offsets_and_bytes(texts)[1]
    found = set(np.unique(letters[(letters < 32) | (letters == ord('"')) | (letters == ord("\\"))]).tolist())
    for letter in (chr(code) for code in _ESCAPED if code in found):
        texts = pc.replace_substring(texts, letter, json.dumps(letter)[1:-1])
    return texts


def _typed(texts: Array, kind: CellType) -> Array:
    codes, found = columns.distinct(texts)
    return columns.binary(encode_json(kind.convert(text)).encode() for (text,) in found).take(codes)


class _Lines:
    """A table's lines, which two readers take in turns."""

    def __init__(self, lines: Iterator[str]) -> None:
        self._lines, self._refused, self._passed = lines, deque[str](), 0

    def singly(self) -> Iterator[str]:
        """Yield the lines that no block has taken. A blank line stands for each of the others, to keep the numbers."""
        while True:
            if self._refused and self._passed:
                passed, self._passed = self._passed, 0
                yield from itertools.repeat("", passed)
            elif self._refused:
                yield self._refused.popleft()
            elif (line := next(self._lines, None)) is not None:
                yield line
            else:
                return

    def blocks(self, parser: _BlockParser) -> Iterator[EncodedRows]:
        """Yield blocks until one is refused. The other reader must be between two rows."""
        while not self._refused and (lines := self._block(bool(parser.dialect.has_quoting))):
            text = "\n".join([*lines, ""])
            if len(text) >= _MIN_BLOCK and (rows := parser.parse(text)) is not None:
                self._passed += len(lines)
                yield rows
            else:
                self._refused.extend(lines)

    def _block(self, has_quoting: bool) -> list[str]:
        """Take lines of about `_BLOCK_SIZE`, and a few more if a quoted cell seems to go on."""
        lines: list[str] = []
        size = 0
        while size < _BLOCK_SIZE and (more := list(itertools.islice(self._lines, _LINES_AT_ONCE))):
            lines += more
            size += sum(map(len, more), len(more))
        quotes = "".join(lines).count('"') if has_quoting else 0
        while quotes % 2 and size < 2 * _BLOCK_SIZE and (line := next(self._lines, None)) is not None:
            lines.append(line)
            size, quotes = size + len(line) + 1, quotes + line.count('"')
        return lines
