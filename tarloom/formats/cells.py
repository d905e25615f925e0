"""What a stored field holds: its value, or what its header tells."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from tarloom.fields.codec import decode_field
from tarloom.fields.probe import Probe
from tarloom.fields.registry import field_type, is_gzipped, type_by_extension
from tarloom.formats.base import Cell, Stored
from tarloom.model import Decoding, Facts, FieldInfo
from tarloom.payloads.content import Span
from tarloom.storage.blob import Blob
from tarloom.storage.range_reader import RangeReader

_PIECE = 1 << 20
_MAX_SHOWN_VALUE = 1 << 20


@dataclass(frozen=True)
class Description:
    """Stands for a payload that was not decoded. Like an array, it has `shape`, `dtype` and `nbytes`."""

    nbytes: int
    shape: tuple[int, ...] | None = None
    dtype: str | None = None
    details: dict[str, Any] | None = None
    """Of audio: `sample_rate`, `channels` and `duration`. Of video: `duration` and `fps`.

    Of an npz file: each array's `dtype` and `shape`.
    """

    def __getitem__(self, key: str) -> Any:
        return (self.details or {})[key]


class _StoredRangeReader(RangeReader):
    def __init__(self, stored: Stored) -> None:
        super().__init__(Blob("", stored.size))
        self._stored = stored

    def read(self, offset: int, size: int) -> bytes:
        return self._stored.read(offset, max(0, min(size, self._stored.size - offset)))

    def stream(self, offset: int, size: int) -> Iterator[bytes]:
        return (self.read(at, min(_PIECE, offset + size - at)) for at in range(offset, offset + size, _PIECE))


def checked_type(field: FieldInfo | None) -> str | None:
    """Return the type that every stored payload of the field is known to have."""
    if field is None or not field.checked or field.type == "mixed":
        return None
    return "int" if field_type(field.type).has_classes else field.type


def value_of(cell: Cell, field: FieldInfo | None, *, allow_pickle: bool = False) -> Any:
    """Decode a cell."""
    if not isinstance(cell, Stored):
        return cell
    decoding = field.decoding if field else None
    return decode_field(cell.ext, checked_type(field), cell.whole(), allow_pickle=allow_pickle, decoding=decoding)


def facts_of(cell: Cell, type: str, decoding: Decoding | None = None) -> Facts:
    """Return what the scan would find in the cell, if it were told to expect this type."""
    if isinstance(cell, np.ndarray):
        return Facts("npy", cell.dtype.name, cell.shape)
    if isinstance(cell, int):
        return Facts("int", value=cell)
    return examine_stored(cell, Probe(type, is_gzipped(cell.ext), limit=1 << 62, decoding=decoding))


def examine_stored(cell: Stored, probe: Probe) -> Facts:
    return probe.examine(_StoredRangeReader(cell), Span(0, cell.size))


def info_of(cell: Cell, field: FieldInfo | None) -> Any:
    """Return the value of text, an int or JSON, and a `Description` of anything else."""
    if isinstance(cell, int):
        return cell
    if isinstance(cell, np.ndarray):
        return Description(cell.nbytes, cell.shape, cell.dtype.name)
    type = checked_type(field) or type_by_extension(cell.ext) or "bytes"
    if field_type(type).is_value:
        return value_of(cell, field) if cell.size <= _MAX_SHOWN_VALUE else Description(cell.size)
    facts = facts_of(cell, type, field.decoding if field else None)
    return Description(cell.size, facts.shape, facts.dtype, facts.value)
