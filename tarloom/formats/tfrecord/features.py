"""Floats and lists as the features of an Example."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from tarloom import columns
from tarloom.batches import MemberBatch
from tarloom.columns import Array, Ints
from tarloom.fields.base import NUMBERS, FieldType, Storage
from tarloom.fields.registry import type_of
from tarloom.formats.tfrecord import example
from tarloom.hashing import Buffer
from tarloom.model import Item

EXACT = "/float64"
"""A `FloatList` has 32 bits, so a feature with this ending holds the same values as little-endian doubles."""


def floats(names: Array, values: NDArray[np.float64], counts: Ints) -> Array:
    """Encode both features of each row, which has `counts` of the values."""
    bounds = columns.starts_of(counts)
    with np.errstate(over="ignore"):
        singles, doubles = (
            columns.substrings(values.astype(f"<f{size}").view(np.uint8), bounds[:-1] * size, bounds[1:] * size)
            for size in (4, 8)
        )
    rounded = example._map_entries(names, example._open_field(b"\x12", example._open_field(b"\x0a", singles)))
    return columns.joined(rounded, example.bytes_features(columns.joined(names, EXACT.encode()), doubles))


def lists(names: Array, members: MemberBatch, lists: Sequence[list[Item]]) -> tuple[Array, Ints]:
    """Encode each list's feature, but for what `list_body` gives. Also return the size of that."""
    codes, facts = members.facts
    starts, sizes = [], np.zeros(len(lists), np.int64)
    for row, (code, items) in enumerate(zip(codes.tolist(), lists, strict=True)):
        name, type, values = names[row : row + 1], type_of(facts[code]).item_type, [item.facts.value for item in items]
        if type.storage is Storage.FLOAT64:
            starts.append(floats(name, np.array(values, np.float64), np.array([len(values)])))
        elif type.storage in NUMBERS:  # An int beyond 64 bits gets its sample rejected.
            packed = columns.binary([b"".join(example._varint(value % 2**64) for value in values)])
            starts.append(
                example._map_entries(name, example._open_field(b"\x1a", example._open_field(b"\x0a", packed)))
            )
        else:
            sizes[row] = size = sum(len(head) + size for head, size in _item_heads(type, items))
            starts.append(example._map_entries(name, example._open_field(b"\x0a", columns.binary([b""]), size), size))
    return columns.concat(starts), sizes


def _item_heads(type: FieldType[object], items: list[Item]) -> Iterator[tuple[bytes, int]]:
    """Yield what comes before each item's bytes in a `BytesList`, and how many bytes follow."""
    for item in items:
        header, size = b"", item.size
        if type.storage is Storage.TENSOR and item.facts.dtype in example.TENSOR_DTYPES:
            header, size = example.tensor_header(item.facts.dtype, item.facts.shape or ())
        yield b"\x0a" + example._varint(len(header) + size) + header, size


def list_body(type: FieldType[object], items: list[Item], payload: Buffer) -> bytes:
    if type.storage in NUMBERS:
        return b""
    pieces: list[Buffer] = []
    for item, (head, _) in zip(items, _item_heads(type, items), strict=True):
        part = memoryview(payload)[item.offset : item.offset + item.size]
        pieces += head, type.to_array(part).tobytes() if type.storage is Storage.TENSOR else part
    return b"".join(pieces)
