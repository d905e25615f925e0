"""Reads tables and id lists into batches."""

import json
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

import numpy as np

from tarloom import columns
from tarloom.batches import Batch
from tarloom.hashing import raw
from tarloom.names import clean_name
from tarloom.payloads.content import Content
from tarloom.sources.side_files import TableFile
from tarloom.specs import TableSpec
from tarloom.storage.range_reader import RangeReader
from tarloom.storage.read import stream
from tarloom.tables.lists import read_ids
from tarloom.tables.rows import read_rows
from tarloom.tables.source import TableSource
from tarloom.wording import quote

T = TypeVar("T")
_BATCH_BYTES = 4 << 20
_OBJECT_BYTES = 100
_encode = json.JSONEncoder(ensure_ascii=False).encode


@contextmanager
def _open(file: TableFile) -> Iterator[TableSource]:
    blob = file.chunk.blob
    place = f"{quote(file.name)} in {file.chunk.url}" if file.span.offset else file.chunk.url
    if not blob.ranged:
        with tempfile.NamedTemporaryFile(prefix="tarloom-") as copy:
            copy.writelines(stream(blob))
            copy.flush()
            yield TableSource(file.name, place, lambda: open(copy.name, "rb"))  # noqa: SIM115
        return
    with RangeReader(blob) as reader:
        yield TableSource(file.name, place, lambda: Content(reader, file.span, 1 << 30).file())


def _in_lists(items: Iterable[T], size_of: Callable[[T], int]) -> Iterator[list[T]]:
    held, size = [], 0
    for item in items:
        held.append(item)
        size += size_of(item) + _OBJECT_BYTES
        if size >= _BATCH_BYTES:
            yield held
            held, size = [], 0
    if held:
        yield held


def row_batches(file: TableFile, spec: TableSpec, warn: Callable[[str], None]) -> Iterator[Batch]:
    """Yield a table's rows: each one's `key`, its `file` and `number` there, its JSON as `data`, and its `split`."""
    split, done = columns.from_texts([(file.groups or {}).get("split") or None]), 0
    with _open(file) as source:
        rows = ((key, raw(_encode(row))) for key, row in read_rows(source, spec, warn))
        for held in _in_lists(rows, lambda row: len(row[1])):
            yield Batch.of(
                key=columns.from_texts(key and file.id_prefix + clean_name(key) for key, _ in held),
                file=np.full(len(held), file.position),
                number=done + np.arange(len(held)),
                data=columns.binary(data for _, data in held),
                split=split.take(np.zeros(len(held), np.int64)),
            )
            done += len(held)


def id_batches(file: TableFile) -> Iterator[Batch]:
    with _open(file) as source:
        for ids in _in_lists(read_ids(source), len):
            yield Batch.of(id=columns.from_texts(ids))
