"""A table's rows as columns of keys and of JSON."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple, TypeVar

from tarloom import columns
from tarloom.columns import Array
from tarloom.specs import TableSpec
from tarloom.tables.format import Warnings
from tarloom.tables.rows import read_rows
from tarloom.tables.source import TableSource
from tarloom.wording import quote

T = TypeVar("T")
_BATCH_BYTES = 2 << 20
_OBJECT_BYTES = 100
_LONE_SURROGATE = re.compile("[\ud800-\udfff]")
_encode = json.JSONEncoder(ensure_ascii=False, allow_nan=False).encode


class EncodedRows(NamedTuple):
    keys: Array
    data: Array
    """Each row as valid JSON in UTF-8."""


def in_lists(items: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    held, size = [], 0
    for item in items:
        held.append(item)
        size += size_of(item) + _OBJECT_BYTES
        if size >= _BATCH_BYTES:
            yield held
            held, size = [], 0
    if held:
        yield held


def read_encoded_rows(source: TableSource, spec: TableSpec, warn: Callable[[str], None]) -> Iterator[EncodedRows]:
    warnings = Warnings(source.place, warn)
    rows = ((key, _as_json(key, row, warnings)) for key, row in read_rows(source, spec, warn))
    for held in in_lists(rows, lambda row: len(row[1])):
        yield EncodedRows(columns.from_texts(key for key, _ in held), columns.binary(data for _, data in held))


def _as_json(key: str, row: dict[str, Any], warnings: Warnings) -> bytes:
    text = _encode(row)
    try:
        return text.encode()
    except UnicodeEncodeError:
        message = f"the row {quote(key)} holds half a character, such as a cut emoji. Each such half becomes U+FFFD."
        warnings.once("surrogate", message)
        return _LONE_SURROGATE.sub("\ufffd", text).encode()
