"""WebDataset's `.ten` format: a list of arrays, each as a header chunk and a data chunk."""

import struct
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarloom.hashing import Buffer

_MAGIC = b"~TenBin~"
_CHUNK = struct.Struct("<8sq")  # Magic, length.
_HEADER = struct.Struct("<8s8xq")  # Type code, an unused label, rank. The sizes follow.
_ALIGNMENT = 64
_MAX_DIMENSIONS = 9
# webdataset cannot read u4, so it is read here but not written.
_WRITTEN_CODES = ("f2", "f4", "f8", "i1", "i2", "i4", "i8", "u1", "u2", "u8")
_READ_CODES = (*_WRITTEN_CODES, "u4")


def dumps(arrays: Iterable[NDArray[Any]]) -> bytes:
    pieces: list[bytes] = []
    for array in arrays:
        code = array.dtype.str[1:]
        if code not in _WRITTEN_CODES or array.ndim > _MAX_DIMENSIONS:
            raise ValueError(f"the format cannot hold an array of {array.dtype} and rank {array.ndim}; npy can")
        header = _HEADER.pack(code.encode(), array.ndim) + struct.pack(f"<{array.ndim}q", *array.shape)
        for chunk in (header, array.astype(f"<{code}", copy=False).tobytes()):
            pieces += _CHUNK.pack(_MAGIC, len(chunk)), chunk, bytes(-len(chunk) % _ALIGNMENT)
    return b"".join(pieces)


def loads(data: Buffer) -> list[NDArray[Any]]:
    chunks = list(_chunks(memoryview(data)))
    if len(chunks) % 2:
        raise ValueError("the last array has a header but no data")
    return [_array(header, body) for header, body in zip(chunks[::2], chunks[1::2], strict=True)]


def _chunks(data: memoryview) -> Iterator[memoryview]:
    offset = 0
    while offset < len(data):
        magic, length = _CHUNK.unpack_from(data, offset)
        start = offset + _CHUNK.size
        if magic != _MAGIC or not 0 <= length <= len(data) - start:
            raise ValueError(f"no whole chunk at offset {offset:,}")
        yield data[start : start + length]
        offset = start + length + -length % _ALIGNMENT


def _array(header: memoryview, body: memoryview) -> NDArray[Any]:
    padded_code, rank = _HEADER.unpack_from(header)
    code = padded_code.rstrip(b"\0").decode("latin-1")
    if code not in _READ_CODES or not 0 <= rank <= _MAX_DIMENSIONS:
        raise ValueError(f"an array has the type code {code!r} and rank {rank}")
    shape = struct.unpack_from(f"<{rank}q", header, _HEADER.size)
    if any(size < 0 for size in shape):
        raise ValueError(f"an array has the shape {shape}")
    return np.frombuffer(body, f"<{code}").reshape(shape).copy()
