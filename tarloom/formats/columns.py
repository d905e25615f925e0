"""Fields as Arrow columns, with the metadata that makes Hugging Face `datasets` see real features."""

import json
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tarloom.fields.base import FieldType, Storage
from tarloom.fields.registry import BYTES, field_type
from tarloom.formats.base import Cell, Stored
from tarloom.hashing import Buffer, raw
from tarloom.model import FieldInfo, Member

ARRAY_DTYPES = {"bool", "float16", "float32", "float64"} | {
    f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64)
}
_WORTH_OWN_CHUNK = 512 << 10
"""A row of this size is wrapped where it lies. Smaller ones are copied together."""
_MEDIA = pa.struct([("bytes", pa.binary()), ("path", pa.string())])

Content = tuple[Member, Buffer] | None
"""A row's member with its content, or None for a missing field."""


class Column(NamedTuple):
    type: FieldType[Any]
    field: Any
    feature: dict[str, Any]


def _value(dtype: str) -> dict[str, Any]:
    return {"dtype": dtype, "_type": "Value"}


def column_for(name: str, info: FieldInfo) -> Column:
    """Return the column for a field. One that was not checked is binary, unless its type is stored as a file."""
    type = field_type(info.type)
    if not info.checked and type.storage is not Storage.FILE:
        type = BYTES
    if type.storage is Storage.TENSOR:
        assert info.dtype and info.shape is not None
        return Column(type, *_array_field(name, info.dtype, info.shape, may_be_tensor=True))
    arrow_type, feature = {
        Storage.BINARY: (pa.binary(), _value("binary")),
        Storage.FILE: (_MEDIA, {"_type": type.hf_feature}),
        Storage.STRING: (pa.string(), _value("string")),
        Storage.INT64: (pa.int64(), _value("int64")),
    }[type.storage]
    if type.has_classes:
        feature = {"names": info.classes, "_type": "ClassLabel"}
    return Column(type, pa.field(name, arrow_type), feature)


def _array_field(name: str, dtype: str, shape: Sequence[int | None], may_be_tensor: bool) -> tuple[Any, dict[str, Any]]:
    if not shape:
        return pa.field(name, pa.from_numpy_dtype(np.dtype(dtype))), _value(dtype)
    if may_be_tensor and 2 <= len(shape) <= 5 and all(shape):
        lists, _ = _array_field(name, dtype, shape, may_be_tensor=False)
        kind = f"Array{len(shape)}D"
        # Without these two keys, `datasets` gives plain lists, whatever the feature says.
        metadata = {
            "ARROW:extension:name": f"datasets.features.features.{kind}ExtensionType",
            "ARROW:extension:metadata": json.dumps([list(shape), dtype]),
        }
        return lists.with_metadata(metadata), {"shape": list(shape), "dtype": dtype, "_type": kind}
    item, feature = _array_field("item", dtype, shape[1:], may_be_tensor and shape[0] is None and all(shape[1:]))
    return pa.field(name, pa.list_(item)), {"feature": feature, "_type": "Sequence"}


def as_utf8(data: Buffer) -> str:
    """Arrow's strings must be UTF-8, which a name need not be."""
    return str(data, "utf-8", "backslashreplace")


def build(column: Column, rows: Sequence[Content]) -> Any:
    if column.type.storage is Storage.TENSOR:
        arrays = [row and column.type.to_array(row[1]) for row in rows]
        if sum(len(row[1]) for row in rows if row) < _WORTH_OWN_CHUNK * len(rows):
            return _nested_lists(arrays, column.field.type)
        return pa.chunked_array([_nested_lists([array], column.field.type) for array in arrays])
    return pa.array([row and _scalar(column.type, *row) for row in rows], column.field.type)


def _scalar(type: FieldType[Any], member: Member, content: Buffer) -> Any:
    if type.storage is Storage.INT64:
        return member.facts and member.facts.value
    if type.storage is Storage.STRING:
        return type.to_string(content)
    if type.storage is Storage.FILE:
        name = f"{member.id.rpartition('/')[2]}.{member.ext.removesuffix('.gz')}"
        return {"bytes": bytes(content), "path": as_utf8(raw(name))}
    return bytes(content)


def _nested_lists(rows: Sequence[np.ndarray[Any, Any] | None], arrow_type: Any) -> Any:
    types = [arrow_type]
    while pa.types.is_list(types[-1]):
        types.append(types[-1].value_type)
    arrays = [array for array in rows if array is not None]
    if len(types) == 1 or not arrays:
        return pa.array([None if array is None else array[()] for array in rows], arrow_type)
    flat = [array.reshape(-1) for array in arrays]
    values = pa.array(np.concatenate(flat) if len(flat) > 1 else flat[0])
    for depth in reversed(range(len(types) - 1)):
        if depth:
            lengths = np.repeat([a.shape[depth] for a in arrays], [math.prod(a.shape[:depth]) for a in arrays])
        else:
            lengths = np.array([0 if array is None else len(array) for array in rows])
        offsets = np.concatenate(([0], np.cumsum(lengths))).astype(np.int32)
        mask = pa.array([array is None for array in rows]) if not depth and len(arrays) < len(rows) else None
        values = pa.ListArray.from_arrays(offsets, values, type=types[depth], mask=mask)
    return values


def cell_of(values: Any, info: FieldInfo) -> Cell | None:
    """The one row of the Arrow array `values`."""
    if values.null_count:
        return None
    if info.checked and field_type(info.type).storage is Storage.TENSOR:
        shape = []
        for known in info.shape or ():
            values = getattr(values, "storage", values)  # An extension type, where `datasets` is loaded.
            shape.append(len(values[0]) if len(values) else known or 0)
            values = values.flatten()
        return np.array(values.to_numpy(zero_copy_only=False), info.dtype).reshape(shape)
    value = values[0].as_py()
    if isinstance(value, int):
        return value
    data = value["bytes"] if isinstance(value, dict) else value.encode() if isinstance(value, str) else value
    return Stored.of(data, info)
