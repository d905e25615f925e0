"""The wire format of `tf.train.Example` and of a serialized tensor.

Written by hand: the classes come only with TensorFlow, and sizes must be known without the payloads.
"""

import math
from functools import lru_cache

import numpy as np

from tarloom import columns
from tarloom.columns import Array, Ints

TENSOR_DTYPES = {
    "float32": 1, "float64": 2, "int32": 3, "uint8": 4, "int16": 5, "int8": 6, "complex64": 8, "int64": 9,
    "bool": 10, "uint16": 17, "complex128": 18, "float16": 19, "uint32": 22, "uint64": 23,
}  # fmt: skip


def varint(value: int) -> bytes:
    out = bytearray()
    while value > 127:
        out.append(value & 127 | 128)
        value >>= 7
    return bytes((*out, value))


def _delimited(tag: bytes, content: bytes) -> bytes:
    return tag + varint(len(content)) + content


@lru_cache(maxsize=1 << 12)
def tensor_header(dtype: str, shape: tuple[int, ...]) -> tuple[bytes, int]:
    """Return all of a serialized tensor but the array's bytes, and how many of those follow."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    dims = b"".join(_delimited(b"\x12", b"\x08" + varint(dim) if dim else b"") for dim in shape)
    header = b"\x08" + varint(TENSOR_DTYPES[dtype]) + _delimited(b"\x12", dims)
    if size:
        header += b"\x22" + varint(size)
    return header, size


def _varints(values: Ints) -> Array:
    """Encode a column of numbers. A negative one takes ten bytes."""
    unsigned = values.astype(np.uint64)
    width = max(1, -(-int(unsigned.max(initial=0)).bit_length() // 7))
    shifted = unsigned[:, None] >> np.arange(0, 7 * width, 7, dtype=np.uint64)
    has_more = shifted > 127
    digits = np.where(has_more, shifted | 128, shifted).astype(np.uint8)
    starts = np.arange(len(values)) * width
    return columns.substrings(digits.ravel(), starts, starts + 1 + has_more.sum(axis=1))


def _open_field(tag: bytes, starts: Array, rest: Ints | int = 0) -> Array:
    """Begin a length-delimited field in each row. Its content is `starts`, and `rest` bytes that are written later."""
    return columns.joined(tag, _varints(columns.lengths(starts) + rest), starts)


def _map_entries(names: Array, features: Array, rest: Ints | int = 0) -> Array:
    entries = columns.joined(_open_field(b"\x0a", names), _open_field(b"\x12", features, rest))
    return _open_field(b"\x0a", entries, rest)


def bytes_features(names: Array, starts: Array, rest: Ints | int = 0) -> Array:
    """Encode a feature in each row, but for the last `rest` bytes of its value."""
    return _map_entries(names, _open_field(b"\x0a", _open_field(b"\x0a", starts, rest), rest), rest)


def int_features(names: Array, values: Ints) -> Array:
    return _map_entries(names, _open_field(b"\x1a", _open_field(b"\x0a", _varints(values))))


def list_features(names: Array, tag: bytes, starts: Array, rest: Ints | int = 0) -> Array:
    """Encode a feature of any kind in each row. Its list is `starts`, and `rest` bytes that are written later."""
    return _map_entries(names, _open_field(tag, starts, rest), rest)


def packed_numbers(numbers: Array) -> Array:
    """Return the content of each row's list, given its numbers as bytes."""
    return _open_field(b"\x0a", numbers)


def heads(ids: Array, rest: Ints) -> Array:
    """Encode each Example up to the end of its feature `id`. Its other features take `rest` bytes."""
    return _open_field(b"\x0a", bytes_features(columns.repeated(b"id", len(ids)), ids), rest)
