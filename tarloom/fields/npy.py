"""The type `npy`: one numpy array."""

import io
import math
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib import format as numpy_format
from numpy.typing import NDArray

from tarloom.fields.base import FieldType, NamedSizes, Storage
from tarloom.fields.moments import has_moments, merged, moments_of, statistics
from tarloom.fields.npy_header import Header, read_header
from tarloom.fields.shapes import ArrayOptions, check_array
from tarloom.hashing import Buffer
from tarloom.model import Facts, Rejection
from tarloom.payloads.content import Content

if TYPE_CHECKING:
    from tarloom.fields.probe import Probe

_RUN_BYTES = 1 << 20


class NpyOptions(ArrayOptions):
    finite: bool = False


class Npy(FieldType[NpyOptions]):
    name = "npy"
    extensions = ("npy",)
    options = NpyOptions
    probe_keys = ("finite",)
    storage = Storage.TENSOR
    has_array = True

    def examine(self, content: Content, probe: "Probe") -> Facts:
        header = read_header(content.head)
        check_body(header, content.size)
        if probe.options.get("finite"):
            check_finite(header, content.pieces())
        facts = Facts(self.name, header.dtype_name, header.shape)
        if not header.shape and header.dtype.kind in "biuf" and header.body_size <= 8:  # Filters read it as a number.
            facts.value = self.to_array(content.head(header.offset + header.body_size)).item()
        elif probe.has_statistics:
            facts.value = statistics_of(header, content.pieces())
        return facts

    def check(self, field: str, options: NpyOptions, facts: Facts, sizes: NamedSizes) -> None:
        check_array(field, options, facts.dtype, facts.shape or (), sizes)

    def decode(self, data: bytes, ext: str, allow_pickle: bool) -> Any:
        return loads(data, allow_pickle)

    def encode(self, value: Any, ext: str) -> bytes:
        return dumps(value)

    def to_array(self, content: Buffer) -> NDArray[Any]:
        """Return a view of the payload where its byte order and layout allow that."""
        header = read_header(lambda size: bytes(content[:size]))
        flat = np.frombuffer(content, header.dtype, math.prod(header.shape), header.offset)
        array = flat.reshape(header.shape, order="F" if header.fortran_order else "C")
        return array.astype(header.dtype.newbyteorder("<"), order="C", copy=False)


def as_array(value: Any) -> NDArray[Any]:
    """Convert a value to an array. Refuse one that would be pickled without the caller having asked."""
    array: NDArray[Any] = np.asanyarray(value)
    if array.dtype.hasobject and array is not value:
        raise TypeError("it is not an array, and does not convert to one of numbers or text")
    if type(array) is not np.ndarray and np.ma.is_masked(array):
        raise TypeError("its masked values would be stored as if they were real. Replace them with .filled(value)")
    return array


def dumps(value: Any) -> bytes:
    file = io.BytesIO()
    numpy_format.write_array(file, as_array(value))
    return file.getvalue()


def loads(data: bytes, allow_pickle: bool) -> Any:
    """Return the array. Without `allow_pickle`, an array of objects stays bytes."""
    try:
        return numpy_format.read_array(io.BytesIO(data), allow_pickle=allow_pickle)
    except ValueError:
        if allow_pickle or not read_header(lambda size: data[:size]).dtype.hasobject:
            raise
        return data


def check_body(header: Header, size: int) -> None:
    """Raise `Rejection` if the array holds objects, or if a payload of this size is too short for it."""
    if header.dtype.hasobject:
        raise Rejection("bad_dtype", "expected an array of plain values, found dtype object, which is a pickle")
    if size - header.offset < header.body_size:
        expected = f"{header.body_size:,} bytes for {header.dtype_name} {header.shape}"
        raise Rejection("bad_payload", f"expected {expected}, found {size - header.offset:,}")


def check_finite(header: Header, pieces: Iterable[bytes]) -> None:
    """Raise `Rejection` if the array holds NaN or infinity. `pieces` is the whole payload, header included."""
    if header.dtype.kind not in "fcV" or not header.dtype.itemsize:
        return
    if count := sum(map(_count_not_finite, _values_in(header, pieces))):
        raise Rejection("not_finite", f"expected finite values, found {count:,} NaN or infinite")


def statistics_of(header: Header, pieces: Iterable[bytes]) -> dict[str, Any]:
    """Return the mean and the like of an array of real numbers, and none of another."""
    return statistics(merged(map(moments_of, _values_in(header, pieces)))) if has_moments(header.dtype) else {}


def _values_in(header: Header, pieces: Iterable[bytes]) -> Iterator[NDArray[Any]]:
    """Yield an array's values in runs of one length, so that no sum depends on how the payload was read."""
    skip, left, held = header.offset, header.body_size, bytearray()
    run = max(1, _RUN_BYTES // header.dtype.itemsize) * header.dtype.itemsize
    for piece in pieces:
        data, skip = memoryview(piece)[skip:][:left], max(0, skip - len(piece))
        left -= len(data)
        while data:
            room = run - len(held)
            held += data[:room]
            data = data[room:]
            if len(held) == run or not (data or left):
                yield np.frombuffer(held, header.dtype)
                held = bytearray()


def _count_not_finite(values: NDArray[Any]) -> int:
    if values.dtype.names:
        return sum(_count_not_finite(values[name]) for name in values.dtype.names)
    return values.size - int(np.count_nonzero(np.isfinite(values))) if values.dtype.kind in "fc" else 0
