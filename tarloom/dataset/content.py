"""A field's content in a form that is the same in every format, for comparing datasets."""

import codecs
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarloom.dataset.manifest import Manifest
from tarloom.fields.base import FieldType, Storage
from tarloom.fields.registry import BYTES, field_type, is_gzipped, type_by_extension
from tarloom.formats.base import Cell, Stored
from tarloom.formats.cells import checked_type, facts_of
from tarloom.formats.tfrecord.layouts import layout_field_name, layout_fields
from tarloom.hashing import Buffer, raw
from tarloom.model import FieldInfo, Rejection
from tarloom.payloads.fetch import content_of


class Contents:
    """Undoes what formats do differently with one dataset's fields: gzip, array headers, and how numbers are spelt."""

    def __init__(self, manifest: Manifest, other: Manifest) -> None:
        self._fields = manifest.fields
        # Where the other dataset holds decoded pixels, so must this one.
        self._layout_names: dict[str, str] = {}
        if other.layout:
            name = layout_field_name(other.fields, other.layout)
            self._layout_names = dict.fromkeys(layout_fields(other.fields, other.layout), name)

    def of(self, name: str, cell: Cell) -> tuple[str, Iterable[Buffer]]:
        """Return the name to compare a field under, and its content in pieces."""
        field = self._fields.get(name)
        if isinstance(cell, np.ndarray):
            pieces = _array(cell)
        elif isinstance(cell, int):
            pieces = _number(cell, field)
        else:
            pieces = _payload(cell, field, is_decoded=name in self._layout_names)
        return self._layout_names.get(name, name), pieces


def _payload(cell: Stored, field: FieldInfo | None, is_decoded: bool) -> Iterable[Buffer]:
    type = field_type(checked_type(field) or type_by_extension(cell.ext))
    type = type.with_decoding(field.decoding if field else None)
    is_array = type.has_array and (is_decoded or type.storage is Storage.TENSOR)
    is_packed = is_gzipped(cell.ext) and type.name != BYTES.name
    if is_array or is_packed or type.storage is Storage.INT64:
        facts = facts_of(cell, type.name, type.decoding)
        if facts.fault is None and type.storage is Storage.INT64:
            return _number(facts.value, field)
        if facts.fault is None:
            content = content_of(facts, cell.whole())
            with suppress(Rejection):  # A header may be sound, and the rest not.
                return _array(type.to_array(content)) if is_array else [_without_mark(bytes(content), type)]
    return [_without_mark(cell.whole(), type)] if type.has_keys else cell.pieces()


def _without_mark(data: bytes, type: FieldType[Any]) -> bytes:
    """Drop JSON's byte order mark, as Parquet does."""
    return data.removeprefix(codecs.BOM_UTF8) if type.has_keys else data


def _number(number: int, field: FieldInfo | None) -> list[Buffer]:
    """A class is its label, since its number depends on the other classes."""
    classes = (field and field.classes) or []
    return [raw(classes[number] if 0 <= number < len(classes) else str(number))]


def _array(array: NDArray[Any]) -> Iterable[Buffer]:
    return [f"\0{array.dtype.descr}{array.shape}".encode(), array.tobytes()]
