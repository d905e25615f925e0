"""Decides which fields a Parquet shard stores in the Arrow type of their input's column."""

import pyarrow as pa
from msgspec.structs import replace

from tarloom.fields.base import NUMBERS, Storage
from tarloom.fields.registry import field_type
from tarloom.formats.parquet.arrow_types import (
    field_type_of,
    holds_bytes,
    is_binary,
    is_file,
    is_string,
    leaf_of,
    listed,
    nullable,
    spelled,
    type_of,
)
from tarloom.formats.parquet.schema import plain_column
from tarloom.model import ColumnType, FieldInfo


def with_column(field: FieldInfo, has_nulls: bool) -> FieldInfo:
    column = field.column
    assert column
    if has_nulls and nullable(listed(type_of(column))) != listed(type_of(column)):
        column = replace(column, arrow=spelled(pa.field("", nullable(listed(type_of(column))))), feature="")
    return replace(field, column=replace(column, is_kept=column.is_kept and _is_worth_keeping(field, column)))


def _is_worth_keeping(field: FieldInfo, column: ColumnType) -> bool:
    """Whether the field's payloads fit the column, and would otherwise get another type."""
    kind, type = type_of(column), field_type(field.type)
    if is_file(leaf_of(kind)[0]) and field.type != "json":
        return False
    if holds_bytes(column) and field_type_of(column) != "json":
        is_unpacked = any(ext.endswith("gz") for ext in field.extensions)
        is_plain = type.storage is Storage.BINARY and kind == pa.binary()
        return type.item_type.storage not in (*NUMBERS, Storage.TENSOR) and not (is_unpacked or is_plain)
    if is_string(kind):
        return type.storage is Storage.STRING and field.checked
    if field.type != field_type_of(column) or not field.checked:
        return False
    return bool(field.shape) if type.storage is Storage.TENSOR else bool(plain_column("", field).field.type != kind)


def empty_field(column: ColumnType) -> FieldInfo | None:
    type, (leaf, depth) = field_type_of(column), leaf_of(type_of(column))
    if not column.is_kept or column.is_array:
        return None
    type = "json" if type == "bytes" and not is_binary(type_of(column)) else type
    field = FieldInfo(type, type != "bytes", [field_type(type).default_extension], 0, 0, column=column)
    if type == "npy":
        field.dtype, field.shape = leaf.to_pandas_dtype().__name__, [None] * depth
    return with_column(field, has_nulls=True)


def takes_values(old: FieldInfo, new: FieldInfo) -> bool:
    """Ints and arrays are checked as they are written. Floats would be rounded, and JSON could lose keys."""
    if not old.kept_column:
        return True
    kind = type_of(old.kept_column)
    if new.kept_column:
        return listed(type_of(new.kept_column)) == listed(kind) or old.type in ("int", "npy") or is_string(kind)
    return old.type in ("int", "npy") or is_string(kind) or (holds_bytes(old.kept_column) and old.type != "json")
