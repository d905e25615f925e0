"""The wire format of `tf.train.Example` and of a serialized tensor.

Written by hand: the classes come only with TensorFlow, and sizes must be known without the payloads.
"""

import math
from collections.abc import Iterator
from functools import lru_cache
from typing import Any

import numpy as np

TENSOR_DTYPES = {
    "float32": 1, "float64": 2, "int32": 3, "uint8": 4, "int16": 5, "int8": 6, "complex64": 8, "int64": 9,
    "bool": 10, "uint16": 17, "complex128": 18, "float16": 19, "uint32": 22, "uint64": 23,
}  # fmt: skip
_DTYPE_NAMES = {number: name for name, number in TENSOR_DTYPES.items()}


def _varint(value: int) -> bytes:
    value &= 2**64 - 1
    out = bytearray()
    while value > 127:
        out.append(value & 127 | 128)
        value >>= 7
    return bytes((*out, value))


def _opening(tag: int, start: bytes, rest: int = 0) -> bytes:
    """The start of a length-delimited field whose last `rest` bytes are written later."""
    return bytes((tag,)) + _varint(len(start) + rest) + start


def _entry(name: str, feature: bytes, rest: int) -> bytes:
    return _opening(0x0A, _opening(0x0A, name.encode(errors="replace")) + _opening(0x12, feature, rest), rest)


@lru_cache(maxsize=1 << 15)
def bytes_feature(name: str, size: int) -> bytes:
    """All of a feature but its `size` bytes, which follow."""
    return _entry(name, _opening(0x0A, _opening(0x0A, b"", size), size), size)


@lru_cache(maxsize=1 << 12)
def int_feature(name: str, value: int) -> bytes:
    return _entry(name, _opening(0x1A, _opening(0x0A, _varint(value))), 0)


@lru_cache(maxsize=1 << 12)
def tensor_feature(name: str, dtype: str, shape: tuple[int, ...]) -> tuple[bytes, int]:
    """All of a tensor's feature but the array's bytes, and how many of those follow."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    dims = b"".join(_opening(0x12, b"\x08" + _varint(dim) if dim else b"") for dim in shape)
    tensor = (
        b"\x08" + _varint(TENSOR_DTYPES[dtype]) + _opening(0x12, dims) + (_opening(0x22, b"", size) if size else b"")
    )
    return bytes_feature(name, len(tensor) + size) + tensor, size


def example_opening(features_size: int) -> bytes:
    return _opening(0x0A, b"", features_size)


def _read_varint(data: memoryview, at: int) -> tuple[int, int]:
    value = 0
    for count in range(10):
        value |= (data[at + count] & 127) << 7 * count
        if data[at + count] < 128:
            break
    return value, at + count + 1


def _messages(data: memoryview) -> Iterator[tuple[int, Any]]:
    """Each field's tag with its number or its bytes."""
    at = 0
    while at < len(data):
        tag = data[at]
        value, at = _read_varint(data, at + 1)
        if tag & 7 == 2:
            yield tag, data[at : at + value]
            at += value
        else:
            yield tag, value


def parse_example(record: memoryview) -> dict[str, memoryview | int]:
    """The features of an Example that tarloom wrote: each has one value."""
    features: dict[str, memoryview | int] = {}
    for _, entry in _messages(dict(_messages(record))[0x0A]):
        parts = dict(_messages(entry))
        ((kind, values),) = _messages(parts[0x12])
        ((_, value),) = _messages(values)
        if kind == 0x1A:
            value = (_read_varint(value, 0)[0] + 2**63) % 2**64 - 2**63
        features[str(parts[0x0A], "utf-8")] = value
    return features


def parse_tensor(data: memoryview) -> np.ndarray[Any, Any]:
    parts = dict(_messages(data))
    shape = [dict(_messages(dim)).get(0x08, 0) for _, dim in _messages(parts[0x12])]
    return np.frombuffer(parts.get(0x22, b""), _DTYPE_NAMES[parts[0x08]]).reshape(shape).copy()
