"""The features of a batch of Examples as members. Bytes stay where they lie, and numbers are encoded anew."""

import base64
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tarloom import columns
from tarloom.batches import MemberBatch
from tarloom.columns import Array, Ints
from tarloom.formats.stored import Payload
from tarloom.formats.tfrecord.layouts import LAYOUTS
from tarloom.formats.tfrecord.parser import (
    BYTES,
    FLOATS,
    INTS,
    Feature,
    Ranges,
    Tensor,
    decode_ints,
    parse_tensor,
    single_int,
)
from tarloom.model import Chunk
from tarloom.sources.record_scan import RecordScan
from tarloom.sources.records import values
from tarloom.sources.records.rows import Rows, Schema
from tarloom.sources.records.sniff import HEAD_SIZE, extensions_of
from tarloom.sources.records.values import Hint

_MAX_HELD_ARRAY = 1 << 20
"""A larger array is copied from the file to staging in pieces."""


class Example(NamedTuple):
    offset: int
    """Of `data` in the file."""
    data: Payload
    features: dict[bytes, Feature]

    def joined(self, ranges: Ranges) -> bytes:
        return b"".join([self.data[start:stop] for start, stop in ranges])


class _Column(NamedTuple):
    """The Examples that have one feature, of one kind."""

    rows: list[int]
    examples: list[Example]
    ranges: list[Ranges]

    def packed(self) -> Array:
        return columns.binary(map(Example.joined, self.examples, self.ranges))

    def where(self, is_kept: Sequence[bool]) -> "_Column":
        places = np.flatnonzero(is_kept).tolist()
        return _Column(*([items[place] for place in places] for items in self))  # type: ignore[arg-type]


class FeatureReader:
    """Reads the batches of one file, in order."""

    def __init__(self, scan: RecordScan, chunk: Chunk, schema: Schema) -> None:
        self._scan, self._chunk, self._schema = scan, chunk, schema
        self.count = 0
        self._id: str | None = None
        self._lists: set[str] = set()
        """The fields that have had several values in one record. One value is then a list too."""

    def members(self, examples: list[Example]) -> MemberBatch:
        rows = Rows(self._scan, self._chunk, self.count, len(examples))
        found: defaultdict[tuple[bytes, int], _Column] = defaultdict(lambda: _Column([], [], []))
        layouts = self._take_layouts(examples)
        for row, example in enumerate(examples):
            for key, (kind, ranges) in example.features.items():
                column = found[key, kind]
                column.rows.append(row)
                column.examples.append(example)
                column.ranges.append(ranges)
        if not self.count:
            self._id = self._schema.id_among(sorted({columns.text(key) for key, _ in found}), self._chunk)
        ids: list[bytes | None] = [None] * len(examples)
        for (key, kind), column in sorted(found.items()):  # TensorFlow writes features in no fixed order.
            name = columns.text(key)
            hint = self._schema.hint_for(name, self._scan)
            if name == self._id:
                for row, id in _ids(kind, column):
                    ids[row] = id
                if hint is None or not self._scan.settings.fields or self._schema.hints is not None:
                    continue
            if hint is None:
                rows.skip(name, np.array(column.rows))
            else:
                for own, members in self._column_members(kind, column, hint, layouts.get(key, {})):
                    rows.add(name, hint.field, own, members)
        self.count += len(examples)
        return rows.members(self._id, columns.binary(ids).cast(columns.BINARY))

    def _take_layouts(self, examples: list[Example]) -> dict[bytes, dict[int, Tensor]]:
        """Return the array of each layout by its row, and remove the features that only repeat its shape."""
        found: dict[bytes, dict[int, Tensor]] = {}
        for layout, axes in LAYOUTS.items():
            key, axis_keys = f"raw_{layout}".encode(), [axis.encode() for axis in axes]
            if self._schema.hints is None or self._schema.layout == layout:
                for row, example in enumerate(examples):
                    if key in example.features and (tensor := _layout_array(example, key, axis_keys)):
                        found.setdefault(key, {})[row] = tensor
                        for axis in axis_keys:
                            del example.features[axis]
        return found

    def _column_members(
        self, kind: int, column: _Column, hint: Hint, laid_out: dict[int, Tensor]
    ) -> Iterator[tuple[Ints, MemberBatch]]:
        if kind != BYTES:
            flat, counts = _numbers(kind, column)
            wants_array = bool(hint.shape) or (hint.type == "npy" and hint.shape is None and kind == INTS)
            if not (wants_array or self._is_list(hint, counts)):
                yield np.array(column.rows)[counts > 0], values.scalars(flat, hint)
            elif hint.wants_text:
                lists = (part.tolist() for part in np.split(flat, np.cumsum(counts)[:-1]))
                yield np.array(column.rows), values.json_values(lists, hint)
            else:
                yield np.array(column.rows), values.arrays(flat, counts[:, None], hint)
            return
        counts = np.array(list(map(len, column.ranges)))
        if self._is_list(hint, counts):
            pairs = zip(column.examples, column.ranges, strict=True)
            texts = ([_json_item(example.data[start:stop]) for start, stop in ranges] for example, ranges in pairs)
            yield np.array(column.rows), values.json_values(texts, hint)
            return
        column = column if counts.all() else column.where((counts > 0).tolist())
        if hint.type in (None, "npy"):
            tensors = [
                laid_out.get(row) or parse_tensor(example.data, *ranges[0])
                for row, example, ranges in zip(*column, strict=True)
            ]
            if any(tensors):
                own = column.where([tensor is not None for tensor in tensors])
                yield np.array(own.rows), _array_members(own, list(filter(None, tensors)), hint)
                column = column.where([tensor is None for tensor in tensors])
        if column.rows:
            yield np.array(column.rows), _bytes_members(column, hint)

    def _is_list(self, hint: Hint, counts: Ints) -> bool:
        if counts.max() != 1:
            self._lists.add(hint.field)
        return hint.field in self._lists


def _numbers(kind: int, column: _Column) -> tuple[NDArray[Any], Ints]:
    """Return all numbers of a column, and how many each record has."""
    if kind == INTS:
        return decode_ints(column.packed())
    offsets, data = columns.offsets_and_bytes(column.packed())
    return data.view("<f4"), np.diff(offsets) // 4


def _ids(kind: int, column: _Column) -> Iterator[tuple[int, bytes]]:
    """Yield the id of each row that has exactly one, as bytes or as an int."""
    if kind == BYTES:
        yield from ((row, own.joined(ranges)) for row, own, ranges in zip(*column, strict=True) if len(ranges) == 1)
    elif kind != FLOATS:
        flat, counts = _numbers(kind, column)
        numbers = flat[columns.starts_of(counts)[:-1][counts == 1]].tolist()
        yield from zip(np.array(column.rows)[counts == 1].tolist(), (b"%d" % n for n in numbers), strict=True)


def _layout_array(example: Example, key: bytes, axes: list[bytes]) -> Tensor | None:
    """Return the array whose sizes these features give. It is a serialized tensor, or bare pixels."""
    kind, ranges = example.features[key]
    sizes = [single_int(example.data, example.features.get(axis)) for axis in axes]
    shape = tuple(size for size in sizes if size is not None)
    if kind != BYTES or len(ranges) != 1 or len(shape) < len(axes):
        return None
    start, stop = ranges[0]
    if math.prod(shape) == stop - start > 0:
        return Tensor("uint8", shape, start)
    tensor = parse_tensor(example.data, start, stop)
    return tensor if tensor and tensor.shape == shape else None


def _array_members(column: _Column, tensors: list[Tensor], hint: Hint) -> MemberBatch:
    numbers: dict[tuple[str, tuple[int, ...]], int] = {}
    codes = np.array([numbers.setdefault(tensor[:2], len(numbers)) for tensor in tensors])
    starts = np.array([tensor.start for tensor in tensors])
    sizes = np.array([ranges[0][1] for ranges in column.ranges]) - starts
    held = np.where(sizes > _MAX_HELD_ARRAY, 0, sizes)
    places = zip(column.examples, starts.tolist(), (starts + held).tolist(), strict=True)
    bodies = columns.binary(example.data[start:stop] for example, start, stop in places)
    members = values.array_members(codes, list(numbers), bodies, hint)
    offsets = starts + np.array([example.offset for example in column.examples])
    return members.with_columns(offset=offsets, size=members.numbers("size") + sizes - held)


def _bytes_members(column: _Column, hint: Hint) -> MemberBatch:
    starts, stops = np.array([ranges[0] for ranges in column.ranges]).T
    places = zip(column.examples, starts.tolist(), np.minimum(stops, starts + HEAD_SIZE).tolist(), strict=True)
    exts = extensions_of([example.data[start:stop] for example, start, stop in places], hint)
    offsets = starts + np.array([example.offset for example in column.examples])
    return MemberBatch.build(len(exts), {"ext": columns.from_texts(exts), "offset": offsets, "size": stops - starts})


def _json_item(value: bytes) -> Any:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(value).decode()}
