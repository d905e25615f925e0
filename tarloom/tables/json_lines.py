"""Reads JSON Lines: one object a line."""

from collections.abc import Iterator
from typing import Any

from tarloom.specs import TableSpec
from tarloom.tables.format import Record, Warnings
from tarloom.tables.json_parser import parse_json
from tarloom.tables.json_rows import RowDecoder, make_records
from tarloom.tables.source import TableSource

_ADVICE = "JSON Lines has one whole object a line; if the file is one JSON document, name it .json."


def read_json_lines(source: TableSource, spec: TableSpec, warnings: Warnings) -> Iterator[Record]:
    return make_records(_parse_lines(source, spec, warnings), "line", spec, source.place, warnings)


def _parse_lines(source: TableSource, spec: TableSpec, warnings: Warnings) -> Iterator[tuple[int, Any]]:
    decoder, place = RowDecoder(warnings), source.place
    for number, line in enumerate(source.lines(spec.encoding), 1):
        if line.strip():
            yield number, parse_json(line, place, decoder, first_line=number, advice=_ADVICE)
            if decoder.with_duplicates:
                decoder.check_duplicates(f"{place}, line {number:,}")
