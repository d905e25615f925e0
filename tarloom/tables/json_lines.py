"""JSON Lines: one object a line."""

from collections.abc import Iterator
from typing import Any

from tarloom.specs import TableSpec
from tarloom.tables.format import Record, Warnings
from tarloom.tables.json_values import JsonParser, object_records
from tarloom.tables.source import TableSource
from tarloom.tables.text import decode_pieces, split_lines

_ADVICE = " JSON Lines has one whole object a line; if the file is one JSON document, name it .json."


def read_json_lines(source: TableSource, spec: TableSpec, warnings: Warnings) -> Iterator[Record]:
    return object_records(_values(source, spec, warnings), "line", spec, source.place, warnings)


def _values(source: TableSource, spec: TableSpec, warnings: Warnings) -> Iterator[tuple[int, Any]]:
    parser = JsonParser(source.place, warnings)
    texts = decode_pieces(source.pieces(), source.place, spec.encoding, is_table=True)
    for number, line in enumerate(split_lines(texts, source.place), 1):
        if line.strip():
            yield number, parser.parse(line, number, _ADVICE)
            parser.warn_of_repeats()
