"""The rows of a Parquet file as members."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from tarloom.batches import MemberBatch
from tarloom.errors import ConfigError, DataError
from tarloom.formats.parquet.file import ParquetFile
from tarloom.runtime.input_fields import InputField
from tarloom.sources.base import Split
from tarloom.sources.record_scan import RecordScan, field_name
from tarloom.sources.records.arrow_values import column_members, id_values
from tarloom.sources.records.rows import Rows, Schema
from tarloom.sources.records.values import Hint, with_labels
from tarloom.wording import quote


class _Column(NamedTuple):
    hint: Hint
    feature: Mapping[str, Any]
    described: InputField


class ParquetRows:
    """Reads only the columns that the job wants."""

    def __init__(self, scan: RecordScan, schema: Schema) -> None:
        self._scan, self._schema, self._chunk = scan, schema, scan.unpacked()
        self._file = ParquetFile(self._chunk.blob)
        self.count = sum(group.rows for group in self._file.groups)
        names = self._file.names
        if repeated := [name for name, count in Counter(names).items() if count > 1]:
            raise DataError(f"{scan.chunk.url} has two columns named {quote(repeated[0])}. Write it again without one.")
        self._id = schema.id_among(names, scan.chunk)
        if self._id and pa.types.is_nested(kind := self._file.schema.field(self._id).type):
            raise ConfigError(
                f"{scan.chunk.url}: the column {quote(self._id)} cannot give ids, since its type is {kind}. "
                "Set input.id_column to a column of text or numbers."
            )
        self._columns = dict(self._wanted_columns())
        self._unlisted = [name for name in names if name not in self._columns and name != self._id]

    def _wanted_columns(self) -> Iterator[tuple[str, _Column]]:
        scan, is_dataset = self._scan, self._schema.hints is not None
        features, taken = {} if is_dataset else _features(self._file.schema), set[str]()
        for place, name in enumerate(self._file.names):
            if name == self._id and (is_dataset or not scan.settings.fields):
                continue
            field = field_name(name)
            while field in taken and not is_dataset:
                field += "_"
                scan.stats.warn("Columns whose names differ only in case or in / got a final _ as fields", name)
            taken.add(field)
            if hint := self._schema.hint_for(name, scan, field):
                feature = features.get(name, {})
                yield name, _Column(hint, feature, InputField(place, self._classes(name, feature), _varying(feature)))

    def _classes(self, name: str, feature: Mapping[str, Any]) -> tuple[str, ...]:
        """Return the labels of a `ClassLabel` column, each of which is its own."""
        if isinstance(item := feature.get("feature"), dict) and item.get("_type") == "ClassLabel":
            self._scan.stats.warn("A list of classes keeps its numbers, but not the names of the classes", name)
        names = feature.get("names") if feature.get("_type") == "ClassLabel" else None
        if not isinstance(names, list) or not pa.types.is_integer(self._file.schema.field(name).type):
            return ()
        labels: dict[str, None] = {}
        for number, label in enumerate(map(str, names)):
            while label in labels:
                self._scan.stats.warn("Classes that share a name got their numbers added to it", label)
                label = f"{label} ({number})"
            labels[label] = None
        return tuple(labels)

    def members(self, split: Split | None) -> Iterator[MemberBatch]:
        names = [name for name in self._file.names if name in self._columns or name == self._id]
        for group, first, batch in self._file.batches(names, range(split.start, split.stop) if split else None):
            with self._file.reading(group):
                members = self._members(batch, first)
            self._scan.on_progress(group.offset - (split.start if split else 0))
            yield members

    def _members(self, batch: Any, first: int) -> MemberBatch:
        rows = Rows(self._scan, self._chunk, first, len(batch))
        for name, (hint, feature, described) in self._columns.items():
            present, members = column_members(batch[name], feature, hint, self._scan.stats)
            if described.classes and len(members):
                members = with_labels(members, np.arange(len(members)), described.classes)
            if self._schema.hints is None:
                self._scan.declare(hint.field, [ext for _, ext in members.kinds[1]] or [""], described)
            rows.add(name, hint.field, present, members)
        for name in self._unlisted:
            rows.skip(name, np.arange(len(batch)))
        return rows.members(self._id, self._schema.restore_ids(id_values(batch[self._id])) if self._id else None)


def _features(schema: Any) -> dict[str, Mapping[str, Any]]:
    """Return Hugging Face's description of each column that has one."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {name: feature for name, feature in features.items() if isinstance(feature, dict)}
    except (TypeError, LookupError, ValueError, AttributeError, RecursionError):
        return {}


def _varying(feature: Mapping[str, Any]) -> tuple[int, ...]:
    """Return the axes of an array feature that have no fixed size."""
    shape = feature.get("shape")
    return tuple(axis for axis, size in enumerate(shape) if size is None) if isinstance(shape, list) else ()
