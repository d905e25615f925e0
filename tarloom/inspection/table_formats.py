"""Guesses the settings with which a table can be read, before its key is known."""

import csv
import io
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from tarloom.errors import DataError
from tarloom.tables.source import TableSource

_HEAD = 64 << 10
_LARGEST_DOCUMENT = 32 << 20
_LINES_COMPARED = 20


@dataclass(frozen=True)
class Guess:
    """Delimited text is first read as if it had no header, so it has `columns`."""

    settings: dict[str, Any]
    is_keyed_object: bool = False


def guesses(source: TableSource) -> Iterator[Guess]:
    """Each has a `key` that is some column of the table. Raises `DataError` if the file is no table."""
    if source.ending == ".parquet":
        yield Guess({"key": _first_parquet_column(source)})
        return
    lines = [line for line in _text(source.head(_HEAD)).splitlines() if line.strip()][:_LINES_COMPARED]
    if not lines:
        return
    if source.ending in (".jsonl", ".ndjson", ".json"):
        yield from _json_guesses(source, lines)
    else:
        yield _delimited_guess(lines, source.ending)


def _text(data: bytes) -> str:
    return data.decode("utf-16" if data.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig", "replace")


def _first_parquet_column(source: TableSource) -> str:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with source.open() as file:
            return str(pq.read_schema(file).names[0])
    except (pa.ArrowException, IndexError):
        raise DataError(f"{source.place} cannot be read as Parquet") from None


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _json_guesses(source: TableSource, lines: list[str]) -> Iterator[Guess]:
    first = _parsed(lines[0])
    if isinstance(first, dict) and first and (len(lines) > 1 or source.ending != ".json"):
        yield Guess({"key": next(iter(first))})
        return
    data = source.head(_LARGEST_DOCUMENT + 1)
    if len(data) > _LARGEST_DOCUMENT:
        raise DataError(f"{source.place} is too large to look into")
    document = _parsed(_text(data))
    if _are_rows(document):
        yield Guess({"key": next(iter(document[0]))})
    elif isinstance(document, dict):
        sections = [name for name, value in document.items() if _are_rows(value)] if len(document) <= 10 else []
        yield from (Guess({"rows": name, "key": next(iter(document[name][0]))}) for name in sections)
        yield Guess({}, is_keyed_object=True)


def _are_rows(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], dict) and bool(value[0])


def _delimited_guess(lines: list[str], ending: str) -> Guess:
    def width(line: str, mark: str) -> int:
        if mark in "\t|":
            return line.count(mark) + 1
        return len(next(csv.reader(io.StringIO(line[:10_000].replace("\0", "")), delimiter=mark)))

    marks = [mark for mark in "\t|,;" if sum(mark in line for line in lines) >= 0.8 * len(lines)]
    if ending != ".csv":  # A comma in every line of `id and some text` is part of the text.
        marks = [mark for mark in marks if mark in "\t|" or " " not in lines[-1].partition(mark)[0]]
    even = [mark for mark in marks if len({width(line, mark) for line in lines}) == 1]
    if marks:
        mark = (even or marks)[0]
        count = max(width(line, mark) for line in lines)
    else:
        widths = {len(line.split()) for line in lines}
        is_grid = len(widths) == 1 and (max(widths) <= 2 or len(lines) > 2)
        mark, count = " ", max(widths) if is_grid else 2
    columns = [f"column_{number}" for number in range(1, count + 1)]
    return Guess({"key": columns[0], "columns": columns, "delimiter": mark})
