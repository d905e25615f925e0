"""What a stored field holds: its value, or what its header tells."""

import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from tarloom import columns, packing
from tarloom.batches.members import facts_columns
from tarloom.columns import Array
from tarloom.errors import DataError
from tarloom.fields import npy
from tarloom.fields.codec import decode_field
from tarloom.fields.lists import payloads_of
from tarloom.fields.moments import has_moments, moments_of, statistics
from tarloom.fields.numbers import float_text
from tarloom.fields.probe import Probe
from tarloom.fields.registry import field_type, is_gzipped, type_by_extension
from tarloom.formats.stored import Cell, Payload, Unread
from tarloom.model import Facts, FieldInfo, Item, is_list_type, items_of
from tarloom.payloads.content import Span
from tarloom.specs import Limits
from tarloom.storage import compression
from tarloom.storage.blob import Blob
from tarloom.storage.range_reader import RangeReader
from tarloom.wording import byte_size

_PIECE = 1 << 20
_MAX_GZIP_RATIO = 1 << 15
"""With room for other compressions under the name `.gz`."""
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


class PayloadReader(RangeReader):
    """Lets the scan's checks read a cell."""

    def __init__(self, payload: Payload) -> None:
        super().__init__(Blob("", len(payload)))
        self._payload = payload

    def read(self, offset: int, size: int) -> bytes:
        return self._payload[offset : offset + size]

    def stream(self, offset: int, size: int) -> Iterator[bytes]:
        return (self.read(at, min(_PIECE, offset + size - at)) for at in range(offset, offset + size, _PIECE))


def checked_type(field: FieldInfo | None) -> str | None:
    """Return the type that every stored payload of the field is known to have."""
    if field is None or not field.checked or field.type == "mixed":
        return None
    return "int" if field_type(field.type).has_classes else field.type


def as_stored(cell: Cell) -> Any:
    """Return a cell as readers give it without `decode`."""
    return cell[:] if type(cell) is Unread else cell


def as_stored_items(cell: Cell) -> list[bytes]:
    """Like `as_stored`, for a list."""
    return payloads_of(as_stored(cell))


def as_file(cell: Cell, ext: str) -> tuple[str, Payload]:
    """Return the extension and the bytes of the file that a cell was most likely made from."""
    if isinstance(cell, Payload):
        return ext, cell
    if isinstance(cell, np.ndarray):
        return "npy", npy.dumps(cell)
    if type(cell) is float:
        return "json", float_text(cell).encode()
    return "cls" if type(cell) is int else "json", json.dumps(cell).encode()


def decoder_for(ext: str, field: FieldInfo | None, limits: Limits, allow_pickle: bool = False) -> Callable[[Cell], Any]:
    """Return a function that decodes the cells of one column, or raises `DataError`."""
    decoding = field.decoding if field else None
    decode = partial(decode_field, ext, checked_type(field), allow_pickle=allow_pickle, decoding=decoding)
    is_unpacked = is_gzipped(ext) and checked_type(field) != "bytes" and not (decoding and decoding.as_bytes)

    def decode_cell(cell: Cell) -> Any:
        if not isinstance(cell, Payload):
            return cell
        data = cell[:]
        if is_unpacked and len(data) * _MAX_GZIP_RATIO > limits.parsed_member:
            _check_unpacked_size(data, limits.parsed_member)
        return decode(data)

    return decode_cell


def _check_unpacked_size(data: bytes, limit: int) -> None:
    with suppress(compression.BrokenStream):  # The decoder says so.
        if any(size > limit for size in itertools.accumulate(map(len, compression.decompress_if_needed([data])))):
            raise DataError(f"it unpacks to over {byte_size(limit)}, which is the job's limits.parsed_member")


def probe_for(ext: str, field: FieldInfo | None, limits: Limits) -> Probe:
    """Return the probe that finds in a column what the job's scan has found, or would have."""
    type = checked_type(field) or type_by_extension(ext) or "bytes"
    return Probe(type, is_gzipped(ext), limit=limits.parsed_member, decoding=field.decoding if field else None)


def facts_of(cell: Cell, probe: Probe) -> Facts:
    """Return what the scan would find in a cell."""
    if isinstance(cell, Payload):
        return probe.examine(PayloadReader(cell), Span(0, len(cell)))
    if isinstance(cell, int | float):
        return Facts(type(cell).__name__, value=cell)
    is_number = not cell.shape and cell.dtype.kind in "biuf"
    value = cell.item() if is_number else None
    if probe.has_statistics and cell.shape and has_moments(cell.dtype):
        value = statistics(moments_of(cell))
    return Facts("npy", cell.dtype.name, cell.shape, value)


def values_in(cells: Sequence[Any], probe: Probe) -> Iterable[Any] | None:
    """Check the cells of one column at once, if they allow it. See `Probe.values_in`."""
    return probe.values_in(cells) if set(map(type, cells)) == {bytes} else None


def facts_in(cells: Sequence[Cell], probe: Probe) -> dict[str, Array]:
    """Return the members' columns `facts` and `value` for cells of one column."""
    values = values_in(cells, probe)
    if values is None:
        return facts_columns([facts_of(cell, probe) for cell in cells])
    facts = columns.repeated(packing.pack_facts(Facts(probe.type)), len(cells))
    return {"facts": facts, "value": columns.binary(map(packing.pack, values))}


def info_of(cell: Cell, ext: str, field: FieldInfo | None, limits: Limits) -> Any:
    """Return the value of text, a number or JSON, and a `Description` of anything else."""
    if isinstance(cell, np.ndarray):
        return Description(cell.nbytes, cell.shape, cell.dtype.name)
    if not isinstance(cell, Payload):
        return cell
    probe = probe_for(ext, field, limits)
    if field_type(probe.type).is_value:
        return decoder_for(ext, field, limits)(cell) if len(cell) <= _MAX_SHOWN_VALUE else Description(len(cell))
    facts = facts_of(cell, probe)
    if is_list_type(probe.type) and not facts.fault:
        return [_item_info(item, field_type(probe.type).item_type.is_value) for item in items_of(facts.value)]
    return Description(len(cell), facts.shape, facts.dtype, facts.value)


def _item_info(item: Item, is_value: bool) -> Any:
    facts = item.facts
    return facts.value if is_value else Description(item.size, facts.shape, facts.dtype, facts.value)
