"""Floats and lists as the features of an Example."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tarloom import columns
from tarloom.batches import MemberBatch
from tarloom.columns import Array, Ints
from tarloom.fields.base import NUMBERS, FieldType, Storage
from tarloom.fields.lists import ListOf
from tarloom.fields.registry import field_type, type_of
from tarloom.formats.stored import Payload
from tarloom.formats.tfrecord import example
from tarloom.formats.tfrecord.parser import Feature, Malformed, decode_ints, parse_tensor
from tarloom.hashing import Buffer, raw
from tarloom.model import FieldInfo, Item

EXACT = "/float64"
"""A `FloatList` has 32 bits, so a feature with this ending holds the same values as little-endian doubles."""


def floats(names: Array, values: NDArray[np.float64], counts: Ints) -> Array:
    """Encode both features of each row, which has `counts` of the values."""
    bounds = columns.starts_of(counts)
    with np.errstate(over="ignore"):
        singles, doubles = (
            columns.substrings(values.astype(f"<f{size}").view(np.uint8), bounds[:-1] * size, bounds[1:] * size)
            for size in (4, 8)
        )
    rounded = example.list_features(names, b"\x12", example.packed_numbers(singles))
    return columns.joined(rounded, example.bytes_features(columns.joined(names, EXACT.encode()), doubles))


def lists(names: Array, members: MemberBatch, lists: Sequence[list[Item]]) -> tuple[Array, Ints]:
    """Encode each list's feature, but for what `list_body` gives. Also return the size of that."""
    codes, facts = members.facts
    starts, sizes = [], np.zeros(len(lists), np.int64)
    for row, (code, items) in enumerate(zip(codes.tolist(), lists, strict=True)):
        name, type, values = names[row : row + 1], type_of(facts[code]).item_type, [item.facts.value for item in items]
        if type.storage is Storage.FLOAT64:
            starts.append(floats(name, np.array(values, np.float64), np.array([len(values)])))
        elif type.storage in NUMBERS:  # An int beyond 64 bits gets its sample rejected.
            packed = columns.binary([b"".join(example.varint(value % 2**64) for value in values)])
            starts.append(example.list_features(name, b"\x1a", example.packed_numbers(packed)))
        else:
            sizes[row] = size = sum(len(head) + size for head, size in _item_heads(type, items))
            starts.append(example.list_features(name, b"\x0a", columns.binary([b""]), size))
    return columns.concat(starts), sizes


def empty_list_entry(name: str, dtype: str) -> bytes:
    """Return the bytes that a record has for an empty list of this TensorFlow dtype."""
    names, none = columns.from_texts([name]), columns.binary([b""])
    if dtype in ("int64", "bool"):
        return bytes(example.list_features(names, b"\x1a", example.packed_numbers(none))[0].as_py())
    return bytes(example.list_features(names, b"\x0a", none)[0].as_py())


def _item_heads(type: FieldType[object], items: list[Item]) -> Iterator[tuple[bytes, int]]:
    """Yield what comes before each item's bytes in a `BytesList`, and how many bytes follow."""
    for item in items:
        header, size = b"", item.size
        if type.storage is Storage.TENSOR and item.facts.dtype in example.TENSOR_DTYPES:
            header, size = example.tensor_header(item.facts.dtype, item.facts.shape or ())
        yield b"\x0a" + example.varint(len(header) + size) + header, size


def list_body(type: FieldType[object], items: list[Item], payload: Buffer) -> bytes:
    if type.storage in NUMBERS:
        return b""
    pieces: list[Buffer] = []
    for item, (head, _) in zip(items, _item_heads(type, items), strict=True):
        part = memoryview(payload)[item.offset : item.offset + item.size]
        pieces += head, type.to_array(part).tobytes() if type.storage is Storage.TENSOR else part
    return b"".join(pieces)


def array_at(record: Payload, start: int, stop: int) -> NDArray[Any]:
    tensor = parse_tensor(record, start, stop)
    if tensor is None:
        raise Malformed("it has no tensor")
    data = memoryview(record)[tensor.start : stop] if isinstance(record, bytes) else record[tensor.start : stop]
    return np.frombuffer(data, tensor.dtype).reshape(tensor.shape).copy()


def values_of(record: Payload, feature: Feature, type: FieldType[Any]) -> list[Any]:
    """Return the values in a feature of this type. For floats, that is the feature with the ending `EXACT`."""
    if type.storage is Storage.TENSOR:
        return [array_at(record, start, stop) for start, stop in feature[1]]
    parts = [record[start:stop] for start, stop in feature[1]]
    if type.storage not in NUMBERS:
        return parts
    if type.storage is Storage.FLOAT64:
        return list(np.frombuffer(b"".join(parts), "<f8").tolist())
    ints, _ = decode_ints(columns.binary([b"".join(parts)]))
    return list((ints != 0 if type.storage is Storage.BOOL else ints).tolist())


def cell_of(record: Payload, feature: Feature, type: FieldType[Any]) -> Any:
    """Return a float, a bool, or the payload of a list."""
    values = values_of(record, feature, type.item_type)
    if isinstance(type, ListOf):
        return type.from_stored(values)
    if len(values) != 1:
        raise Malformed(f"it has no single {type.name}")
    return values[0]


def typed_features(fields: Mapping[str, FieldInfo]) -> dict[bytes, str]:
    """Return the features that `cell_of` reads, each with its field."""
    types = {name: field_type(field.type) for name, field in fields.items()}
    return {
        raw(name + EXACT if type.item_type.storage is Storage.FLOAT64 else name): name
        for name, type in types.items()
        if type.storage in (Storage.FLOAT64, Storage.BOOL, Storage.LIST)
    }
