"""A field's content in a form that is the same in every format, for comparing datasets."""

import codecs
import hashlib
import itertools
import json
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarloom.dataset.manifest import Manifest
from tarloom.fields.base import NUMBERS, Storage
from tarloom.fields.lists import parts_of
from tarloom.fields.probe import Probe
from tarloom.fields.registry import BYTES, field_type
from tarloom.formats.cells import PayloadReader, facts_of, probe_for
from tarloom.formats.stored import Cell, Kind, Payload, pieces_of
from tarloom.formats.tfrecord.layouts import layout_field_name, layout_fields
from tarloom.hashing import Buffer, raw
from tarloom.model import FieldInfo, Rejection, is_list_type
from tarloom.payloads.content import Content, GzippedContent, Span
from tarloom.specs import Limits

_MAX_HASHED_WHOLE = 1 << 20
_SPELT_AS_TEXT = ("int", "float", "bool", "json")


class Contents:
    """Undoes what formats do differently with one dataset's fields: gzip, array headers, and how numbers are spelt."""

    def __init__(self, manifest: Manifest, other: Manifest, limits: Limits) -> None:
        self._fields, self._limits = manifest.fields, limits
        # The text "1.5" has the bytes of the number 1.5, and is another value.
        self._became_text = {
            name
            for name, field in manifest.fields.items()
            if name in other.fields and _item_type(field) == "text" and _item_type(other.fields[name]) in _SPELT_AS_TEXT
        }
        # Where the other dataset holds decoded pixels, so must this one.
        self._layout_names: dict[str, str] = {}
        if other.layout:
            name = layout_field_name(other.fields, other.layout)
            self._layout_names = dict.fromkeys(layout_fields(other.fields, other.layout), name)

    def name_of(self, kind: Kind) -> str:
        """Return the name to compare a field under."""
        return self._layout_names.get(kind[0], kind[0])

    def hashes(self, kind: Kind, cells: Sequence[Cell]) -> Iterable[int]:
        """Return a hash of each cell's content, which holds only within this process.

        It is Python's own for bytes, a keyed SipHash, since that takes a tenth of the time of SHA-256 for short ones.
        """
        field = self._fields.get(kind[0])
        probe = probe_for(kind[1], field, self._limits)
        type = field_type(probe.type)
        as_array = type.has_array and (kind[0] in self._layout_names or type.storage is Storage.TENSOR)
        is_as_stored = not (as_array or _is_packed(probe) or type.storage in (*NUMBERS, Storage.LIST))
        if kind[0] in self._became_text:
            return (_hash(itertools.chain([b"\0text"], _content(cell, field, probe, as_array))) for cell in cells)
        if is_as_stored and _are_short_bytes(cells):
            marks = itertools.repeat(codecs.BOM_UTF8)
            return map(hash, map(bytes.removeprefix, cells, marks) if type.has_keys else cells)  # type: ignore[arg-type]
        return (_hash(_content(cell, field, probe, as_array)) for cell in cells)


def _item_type(field: FieldInfo) -> str:
    return field_type(field.type).item_type.name if is_list_type(field.type) else field.type


def _are_short_bytes(cells: Sequence[Any]) -> bool:
    return set(map(type, cells)) == {bytes} and max(map(len, cells)) <= _MAX_HASHED_WHOLE


def _is_packed(probe: Probe) -> bool:
    return probe.is_gzipped and probe.type != BYTES.name


def _hash(pieces: Iterable[Buffer]) -> int:
    head, rest = bytearray(), iter(pieces)
    for piece in rest:
        head += piece
        if len(head) > _MAX_HASHED_WHOLE:
            digest = hashlib.sha256(head)
            for later in rest:
                digest.update(later)
            return hash(digest.digest())
    return hash(bytes(head))


def _content(cell: Cell, field: FieldInfo | None, probe: Probe, as_array: bool) -> Iterable[Buffer]:
    if isinstance(cell, np.ndarray):
        return _array(cell)
    if not isinstance(cell, Payload):
        return _number(cell, field)
    type, pieces = field_type(probe.type).with_decoding(probe.decoding), pieces_of(cell)
    if type.storage is Storage.LIST:
        with suppress(Rejection):
            return _items(cell[:], replace(probe, type=type.item_type.name))
    if as_array or _is_packed(probe) or type.storage in NUMBERS:
        facts, kind = facts_of(cell, probe), GzippedContent if _is_packed(probe) else Content
        content = kind(PayloadReader(cell), Span(0, len(cell)), probe.limit)
        if facts.fault is None and type.storage in NUMBERS:
            return _number(facts.value, field)
        if facts.fault is None and as_array:
            with suppress(Rejection):  # A header may be sound, and the rest not.
                return _array(type.to_array(content.whole()))
        elif facts.fault is None or facts.fault.reason == "too_large":  # What is too large to parse can be streamed.
            pieces = content.pieces()
    if type.has_keys:  # Parquet drops JSON's byte order mark.
        return itertools.chain([next(pieces, b"").removeprefix(codecs.BOM_UTF8)], pieces)
    return pieces


def _items(payload: bytes, probe: Probe) -> list[Buffer]:
    as_array = field_type(probe.type).storage is Storage.TENSOR
    contents = (b"".join(_content(bytes(part), None, probe, as_array)) for _, part in parts_of(payload))
    return [b"\0list", *(hashlib.sha256(content).digest() for content in contents)]


def _number(number: float, field: FieldInfo | None) -> list[Buffer]:
    """A class is its label, since its number depends on the other classes."""
    classes = (field and field.classes) or []
    if type(number) is not int:  # As JSON spells it, in which earlier releases stored floats and bools.
        return [json.dumps(number).encode()]
    return [raw(classes[number] if 0 <= number < len(classes) else str(number))]


def _array(array: NDArray[Any]) -> Iterable[Buffer]:
    return [f"\0{array.dtype.descr}{array.shape}".encode(), array.tobytes()]
