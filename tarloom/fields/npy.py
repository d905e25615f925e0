"""The `.npy` header. numpy's own parser takes twenty times as long, has no public version 3, and passes bad shapes."""

import ast
import math
import re
import warnings
from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from tarloom.hashing import Buffer
from tarloom.model import Rejection
from tarloom.specs import dtype_name

_MAGIC = b"\x93NUMPY"
_LONGEST_HEADER = 1 << 20
_MAX_DIMENSIONS = 64
_SIZE = "(?:0|[1-9][0-9]*)"
_USUAL = re.compile(
    r"\{'descr': '([<>|=]?[biufc][0-9]{1,2})', 'fortran_order': (True|False), "
    rf"'shape': \((|{_SIZE},|{_SIZE}(?:, {_SIZE})+)\), \}} *\n"
)
_PYTHON_2_LONG = re.compile(r"(?<=\d)L(?=\s*[,)])")


class Header(NamedTuple):
    dtype: np.dtype[Any]
    shape: tuple[int, ...]
    fortran_order: bool
    offset: int
    """Where the array's bytes start."""
    dtype_name: str

    @property
    def body_size(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize


def _bad(detail: str) -> Rejection:
    return Rejection("bad_payload", detail)


def read_header(head: Callable[[int], bytes]) -> Header:
    """`head(n)` gives the payload's first n bytes."""
    start = head(256)
    if not start.startswith(_MAGIC) or len(start) < 12:
        raise _bad(f"expected an .npy array, found bytes that start with {start[:8]!r}")
    if start[6] not in (1, 2, 3) or start[7]:
        raise _bad(f"expected .npy version 1.0, 2.0 or 3.0, found {start[6]}.{start[7]}")
    text_start = 10 if start[6] == 1 else 12
    end = text_start + int.from_bytes(start[8:text_start], "little")
    if end > _LONGEST_HEADER:
        raise _bad(f"expected an .npy header of at most {_LONGEST_HEADER:,} bytes, found {end:,}")
    data = start[:end] if end <= len(start) else head(end)
    if len(data) < end:
        raise _bad(f"expected an .npy header of {end:,} bytes, found {len(data):,}")
    return (_parse_cached if end <= 256 else _parse)(data, text_start)


def _parse(data: bytes, text_start: int) -> Header:
    try:
        text = data[text_start:].decode("utf-8" if data[6] == 3 else "latin-1")
        with warnings.catch_warnings(action="ignore"):
            if usual := _USUAL.fullmatch(text):
                dtype, is_fortran = np.dtype(usual[1]), usual[2] == "True"
                shape = tuple(int(size) for size in usual[3].split(",") if size.strip())
            else:
                fields = ast.literal_eval(_PYTHON_2_LONG.sub("", text).lstrip(" \t").rstrip(" \t\n"))
                if len(fields) != 3:
                    raise ValueError
                dtype = np.lib.format.descr_to_dtype(fields["descr"])
                is_fortran, shape = fields["fortran_order"], fields["shape"]
    except (ValueError, SyntaxError, TypeError, LookupError, RecursionError, MemoryError, OverflowError):
        raise _bad(f"expected an .npy header, found {data[text_start : text_start + 80]!r}") from None
    is_shape = isinstance(shape, tuple) and all(type(size) is int and 0 <= size < 2**63 for size in shape)
    if not is_shape or len(shape) > _MAX_DIMENSIONS or not isinstance(is_fortran, bool):
        raise _bad(f"expected a shape and an order in the .npy header, found {data[text_start : text_start + 80]!r}")
    if math.prod(filter(None, shape)) * max(1, dtype.itemsize) >= 2**63:
        raise _bad(f"expected an array that can exist, found the shape {shape}")
    if dtype.shape:  # numpy never writes one, and cannot load it.
        raise _bad(f"expected a dtype without a shape of its own, found one of shape {dtype.shape}")
    return Header(dtype, shape, is_fortran, len(data), dtype_name(dtype))


_parse_cached = lru_cache(maxsize=4096)(_parse)


def check_body(header: Header, size: int) -> None:
    if header.dtype.hasobject:
        raise Rejection("bad_dtype", "expected an array of plain values, found dtype object, which is a pickle")
    if size - header.offset < header.body_size:
        raise _bad(
            f"expected {header.body_size:,} bytes for {header.dtype_name} {header.shape}, "
            f"found {size - header.offset:,}"
        )


def _count_not_finite(values: np.ndarray[Any, Any]) -> int:
    if values.dtype.names:
        return sum(_count_not_finite(values[name]) for name in values.dtype.names)
    return values.size - int(np.count_nonzero(np.isfinite(values))) if values.dtype.kind in "fc" else 0


def check_finite(header: Header, pieces: Iterable[bytes]) -> None:
    """`pieces` is the whole payload, header included."""
    width = header.dtype.itemsize
    if header.dtype.kind not in "fcV" or not width:
        return
    skip, left, carried, count = header.offset, header.body_size, b"", 0
    for piece in pieces:
        data = memoryview(carried + piece if carried else piece)[skip:][:left]
        skip = max(0, skip - len(piece))
        usable = len(data) - len(data) % width
        count += _count_not_finite(np.frombuffer(data[:usable], header.dtype))
        left, carried = left - usable, bytes(data[usable:])
    if count:
        raise Rejection("not_finite", f"expected finite values, found {count:,} NaN or infinite")


def as_array(payload: Buffer) -> np.ndarray[Any, Any]:
    """A checked payload as a little-endian array in C order; a view where it already is one."""
    header = read_header(lambda size: bytes(payload[:size]))
    flat = np.frombuffer(payload, header.dtype, math.prod(header.shape), header.offset)
    array = flat.reshape(header.shape, order="F" if header.fortran_order else "C")
    return array.astype(header.dtype.newbyteorder("<"), order="C", copy=False)
