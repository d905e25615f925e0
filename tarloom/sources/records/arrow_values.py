"""Arrow columns as members. Hugging Face's features keep their meaning."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tarloom import columns, packing
from tarloom.batches import MemberBatch
from tarloom.columns import Array, Ints
from tarloom.fields.registry import FIELD_TYPES
from tarloom.model import Facts, Fault
from tarloom.names import extension, key_text
from tarloom.runtime.stats import Stats
from tarloom.sources.records import values
from tarloom.sources.records.sniff import HEAD_SIZE, extensions_of
from tarloom.sources.records.values import Hint
from tarloom.tables.arrow_json import make_converter

_MEDIA_TYPES = {type.hf_feature: name for name, type in FIELD_TYPES.items() if type.hf_feature}
_IRREGULAR = (
    "Some lists of numbers are ragged or hold nulls, so they and the rows near them became JSON. "
    "For JSON in every row, give these fields the type json"
)
_ONLY_A_PATH = Fault("missing_field", "expected a file's bytes, found only its path")
types = pa.types


def plain(array: Array) -> Array:
    """Return the values without a dictionary or an extension type, and text and bytes in one layout each."""
    if isinstance(array.type, pa.BaseExtensionType):
        return array if array.type.extension_name == "arrow.uuid" else plain(array.storage)
    if types.is_dictionary(array.type):
        return plain(array.dictionary).take(array.indices)
    if types.is_string(array.type) or types.is_string_view(array.type):
        return array.cast(pa.large_string())
    if types.is_binary(array.type) or types.is_binary_view(array.type) or types.is_fixed_size_binary(array.type):
        return array.cast(columns.BINARY)
    return array


def id_values(array: Array) -> Array:
    """Return a column as ids. A value that cannot be one is null."""
    array = plain(array)
    if types.is_integer(array.type):
        array = array.cast(pa.large_string())
    if array.type not in (pa.large_string(), columns.BINARY):
        array = columns.from_texts(map(key_text, _python_values(array)))
    return array.cast(columns.BINARY)


def column_members(array: Array, feature: Mapping[str, Any], hint: Hint, stats: Stats) -> tuple[Ints, MemberBatch]:
    """Return the rows that have a value, and a member for each. `feature` is Hugging Face's description."""
    kind, array = array.type, plain(array)
    is_present = columns.is_set(array)
    if feature.get("_type") == "ClassLabel" and types.is_integer(array.type):
        is_present &= columns.to_mask(pc.greater_equal(array, pa.scalar(0, array.type)))  # -1 means no label.
    elif _is_file(array.type):
        is_present &= np.any([columns.is_set(part) for part in array.flatten()], axis=0)
    if not is_present.any():
        return np.arange(0), MemberBatch.from_members([])
    array = array if is_present.all() else array.filter(is_present)
    return np.flatnonzero(is_present), _members(array, kind, feature, hint, stats)


def _members(array: Array, kind: Any, feature: Mapping[str, Any], hint: Hint, stats: Stats) -> MemberBatch:
    """Encode a column without nulls. `kind` is its type as it was read."""
    if array.type == pa.large_string():
        is_json = feature.get("_type") == "Json" or getattr(kind, "extension_name", "") == "arrow.json"
        return _texts(array, hint, is_json or "json" in (hint.type, hint.own_extension))
    if array.type == columns.BINARY:
        return values.payloads(array, columns.from_texts(extensions_of(_heads(array), hint)))
    if _is_file(array.type):
        return _files(array, _MEDIA_TYPES.get(str(feature.get("_type"))), hint)
    if _is_number(array.type):
        return values.scalars(array.to_numpy(zero_copy_only=False), hint)
    if _is_number(_item_type(array.type)) and not hint.wants_text:
        if found := _regular(array, kind, hint.shape or feature.get("shape")):
            return values.arrays(*found, hint)
        stats.warn(_IRREGULAR, hint.field)
    converted = _python_values(array)
    if hint.type != "json" and all(isinstance(value, str) for value in converted):  # Times, decimals and UUIDs.
        return values.payloads(columns.from_texts(converted), hint.extension_for("text"), "text")
    return values.json_values(converted, hint)


def _python_values(array: Array) -> list[Any]:
    return make_converter(array.type, float).values(array)


def _texts(array: Array, hint: Hint, is_json: bool) -> MemberBatch:
    if is_json:
        return values.payloads(array, hint.extension_for("json"))
    try:
        array.validate(full=True)  # Parquet's reader lets other bytes than UTF-8 through.
    except pa.ArrowInvalid:
        return values.payloads(array, hint.extension_for("text"))
    return values.payloads(array, hint.extension_for("text"), "text")


def _heads(array: Array) -> list[bytes]:
    return list(pc.binary_slice(array, 0, HEAD_SIZE).to_pylist())


def _is_file(kind: Any) -> bool:
    """Whether this is how Hugging Face stores images, audio and video."""
    if not types.is_struct(kind) or sorted(field.name for field in kind) != ["bytes", "path"]:
        return False
    is_text = kind.field("path").type in (pa.string(), pa.large_string(), pa.null())
    return is_text and kind.field("bytes").type in (pa.binary(), pa.large_binary(), pa.null())


def _files(array: Array, type: str | None, hint: Hint) -> MemberBatch:
    stored = array.field("bytes").cast(columns.BINARY)
    data, paths = stored.fill_null(b""), array.field("path").cast(columns.BINARY).fill_null(b"")
    named = [ext if ext.isalnum() else "" for ext in map(extension, columns.to_texts(paths))]
    exts = extensions_of(_heads(data), hint._replace(type=hint.type or type), named)
    members = values.payloads(data, columns.from_texts(exts))
    if type and not set(exts) <= set(FIELD_TYPES[type].extensions):  # The extensions alone would not say what it is.
        members = members.with_columns(facts=columns.repeated(packing.pack_facts(Facts(type)), len(members)))
    return values.with_fault(members, np.flatnonzero(~columns.is_set(stored)), _ONLY_A_PATH)


def _is_number(kind: Any) -> bool:
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind))


def _is_list(kind: Any) -> bool:
    return bool(types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind))


def _item_type(kind: Any) -> Any:
    """Return the type within any number of lists."""
    kind = getattr(kind, "storage_type", kind)
    return _item_type(kind.value_type) if _is_list(kind) else kind


def _regular(array: Array, kind: Any, known: Any) -> tuple[NDArray[Any], Ints] | None:
    """Return the items of nested lists and each row's shape, or None if some row is no array.

    An empty list hides the sizes within it, which are then taken from the `known` shape.
    """
    counts, sizes = np.ones(len(array), np.int64), list[Ints]()
    while _is_list(array.type):
        if array.null_count:
            return None
        given = known[len(sizes)] if isinstance(known, list | tuple) and len(sizes) < len(known) else None
        default = given if type(given) is int and 0 <= given < 1 << 31 else getattr(array.type, "list_size", 0)
        lengths = pc.list_value_length(array).to_numpy().astype(np.int64)
        sizes.append(columns.at(lengths, np.where(counts > 0, columns.starts_of(counts)[:-1], -1), default))
        if (lengths != np.repeat(sizes[-1], counts)).any():
            return None
        counts, array = counts * sizes[-1], plain(array.flatten())
    if array.null_count and not types.is_floating(array.type):  # A float's null becomes NaN.
        return None
    flat, shapes = array.to_numpy(zero_copy_only=False), np.stack(sizes, axis=1)
    if isinstance(kind, pa.FixedShapeTensorType):
        order = [0, *(1 + axis for axis in kind.permutation or range(len(kind.shape)))]
        tensors = flat.reshape(len(shapes), *kind.shape).transpose(order)
        return tensors.ravel(), np.tile(np.array(tensors.shape[1:], np.int64), (len(shapes), 1))
    return flat, shapes
