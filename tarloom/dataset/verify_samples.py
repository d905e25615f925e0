"""`verify --deep`: parses every sample, and holds it against the manifest."""

import hashlib
import itertools
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tarloom import columns
from tarloom.batches import SampleBatch
from tarloom.dataset.companions import PLACEHOLDER, added_layers, layer_manifest
from tarloom.dataset.index import BadIndex, DatasetIndex, PartReader
from tarloom.dataset.index.layout import VERSION, group_count
from tarloom.dataset.manifest import MANIFEST, Manifest, format_of
from tarloom.dataset.shards import open_shard
from tarloom.errors import DataError
from tarloom.formats.base import Cell, FieldInfos
from tarloom.formats.cells import checked_type, facts_of
from tarloom.formats.dali import index_bytes
from tarloom.formats.energon import offsets_bytes
from tarloom.hashing import raw, seeded_hash
from tarloom.model import Facts, FieldInfo, Shard
from tarloom.runtime.stats import MAX_FIELDS, MAX_VARIANTS
from tarloom.storage.folder import Folder
from tarloom.storage.read import in_order, read
from tarloom.wording import plural, printable, quote

_SHARDS_IN_FLIGHT = 4  # Each may be unpacked to disk.


class _Parsed(NamedTuple):
    fault: str | None
    id_hashes: NDArray[np.uint64]
    fields: Counter[str]
    index_fault: str | None


def sample_faults(folder: Folder, manifest: Manifest, skipped: set[str]) -> dict[str, str]:
    """The first fault of each shard and companion that is not `skipped`, by its path."""
    shards = [shard for shard in manifest.shards if shard.path not in skipped]
    checker = _Checker(folder, layer_manifest(manifest))
    parsed = list(zip(shards, in_order(checker.parse, shards, _SHARDS_IN_FLIGHT), strict=True))
    faults = {shard.path: found.fault for shard, found in parsed if found.fault}
    faults |= dict(checker.repeated_ids([(shard, found.id_hashes) for shard, found in parsed if not found.fault]))
    if not faults and len(shards) == len(manifest.shards):
        faults |= _count_faults(sum((found.fields for _, found in parsed), Counter[str]()), checker.fields)
    for shard, found in parsed:
        if found.index_fault:
            faults.setdefault(shard.path, found.index_fault)
    faults |= _companion_faults(folder, manifest, [pair for pair in parsed if not pair[1].fault], skipped)
    if manifest.own_fields is not None and not (faults or skipped):
        faults |= _count_faults(_indexed_counts(folder, manifest), format_of(manifest).stored_fields(manifest.fields))
    return faults


def _count_faults(counts: Counter[str], fields: FieldInfos) -> dict[str, str]:
    for name, field in fields.items():
        if counts[name] != field.samples:
            return {MANIFEST: f"field {quote(name)} is in {plural(counts[name], 'sample')}, not {field.samples:,}"}
    return {}


def _companion_faults(
    folder: Folder, manifest: Manifest, parsed: list[tuple[Shard, _Parsed]], skipped: set[str]
) -> dict[str, str]:
    faults = {}
    for layer in added_layers(manifest, [shard for shard, _ in parsed]):
        pairs = zip(layer.shards, parsed, strict=True)
        checked = [(companion, *own) for companion, own in pairs if companion.path not in ("", *skipped)]
        results = in_order(_Checker(folder, layer.manifest).parse, [each[0] for each in checked], _SHARDS_IN_FLIGHT)
        for (companion, shard, own), found in zip(checked, results, strict=True):
            is_aligned = np.array_equal(found.id_hashes, own.id_hashes)
            if (
                fault := found.fault
                or found.index_fault
                or (not is_aligned and f"its ids are not those of {shard.path}")
            ):
                faults[companion.path] = fault
    return faults


def _indexed_counts(folder: Folder, manifest: Manifest) -> Counter[str]:
    """Count the samples that have each field, with their companions. The index has been checked by now."""
    index, counts = DatasetIndex(folder, manifest, manifest.shards), Counter[str]()
    for number in range(len(manifest.shards)):
        for samples in index.samples(number, with_facts=False):
            counts.update(columns.to_texts(samples.members["field"]))
    return counts


class _Checker:
    def __init__(self, folder: Folder, manifest: Manifest) -> None:
        self._folder, self._manifest = folder, manifest
        self.fields = format_of(manifest).stored_fields(manifest.fields)
        declared = {} if manifest.config.get("map") else manifest.config.get("fields", {})  # It may change any shape.
        self._declared_shapes = {name: spec.get("shape") or () for name, spec in declared.items()}

    def parse(self, shard: Shard) -> _Parsed:
        hashes, fields, fault = [], Counter[str](), None
        entries = hashlib.sha256()
        try:
            reader = open_shard(self._folder, self._manifest, shard)
            for number in range(len(reader)):
                id, cells = reader.sample(number)
                hashes.append(seeded_hash("id", id))
                fields.update(cells.keys())
                if fault := next(self._faults(cells), None):
                    fault = f"sample {quote(id)}: {fault}"
                    break
                entries.update(_entry(raw(id), *reader.span(number), cells))
            if not fault and shard.index and self._folder.read(shard.index) != index_bytes(reader.index_lines()):
                fault = f"its index {shard.index} does not point at its samples"
            spans = map(reader.span, range(len(reader)))
            if not fault and shard.energon_index and self._folder.read(shard.energon_index) != offsets_bytes(spans):
                fault = f"its index {shard.energon_index} does not point at its samples"
        except DataError as error:
            fault = str(error).replace(f"{self._folder}/{printable(shard.path)}", "it", 1).rstrip(".")
        return _Parsed(
            fault, np.array(hashes, np.uint64), fields, None if fault else self._index_fault(shard, entries.digest())
        )

    def _index_fault(self, shard: Shard, expected: bytes) -> str | None:
        """Compare the digest of the shard's entries with that of the entries in its part of the index."""
        part = shard.sample_index
        if not (part and part.version == VERSION and (blob := self._folder.stat(part.path))):
            return None
        reader, entries = PartReader(partial(read, blob), shard, self._manifest.fields), hashlib.sha256()
        try:
            for group in range(group_count(shard.samples)):
                entries.update(_entries(*reader.samples(range(group, group + 1))))
        except BadIndex as error:
            return f"its index {part.path} {error}"
        return None if entries.digest() == expected else f"its index {part.path} does not describe its samples"

    def _faults(self, cells: dict[str, Cell]) -> Iterator[str]:
        named_sizes: dict[str, int] = {}
        for name, cell in cells.items():
            field = self.fields.get(name)
            if field is None and name != PLACEHOLDER and len(self.fields) <= MAX_FIELDS:
                yield f"the manifest has no field {quote(name)}"
            if field is None or (type := checked_type(field)) is None:
                continue
            facts = facts_of(cell, type, field.decoding)
            yield from (f"{printable(name)}: {fault}" for fault in _field_faults(facts, field))
            # Nested lists cannot tell the sizes after a zero.
            shape = facts.shape if facts.shape and all(facts.shape) else ()
            for label, size in zip(self._declared_shapes.get(name, ()), shape, strict=False):
                if isinstance(label, str) and named_sizes.setdefault(label, size) != size:
                    yield f"{printable(name)}: expected {printable(label)} = {named_sizes[label]}, found {size}"

    def repeated_ids(self, hashed: list[tuple[Shard, NDArray[np.uint64]]]) -> Iterator[tuple[str, str]]:
        """Only hashes are held for all samples. Those that repeat are looked up again, since two ids may share one."""
        ordered = np.sort(np.concatenate([np.empty(0, np.uint64), *(hashes for _, hashes in hashed)]))
        repeated = ordered[1:][ordered[1:] == ordered[:-1]]
        homes: dict[str, str] = {}
        for shard, hashes in hashed:
            if numbers := np.flatnonzero(np.isin(hashes, repeated)).tolist():
                reader = open_shard(self._folder, self._manifest, shard)
                for id, _ in map(reader.sample, numbers):
                    if id in homes:
                        yield homes[id], f"the id {quote(id)} is also in {shard.path}"
                        yield shard.path, f"the id {quote(id)} is in {homes[id]} already"
                    homes[id] = shard.path


def _entry(id: bytes, start: int, stop: int, fields: Iterable[str]) -> bytes:
    """Return what the index and the shard must agree on for a sample."""
    return repr((id, start, stop, sorted(fields))).encode()


def _entries(samples: SampleBatch) -> bytes:
    fields = iter(columns.to_texts(samples.members["field"]))
    rows = zip(*(samples[name].to_pylist() for name in ("id", "start", "stop", "count")), strict=True)
    return b"".join(_entry(id, start, stop, itertools.islice(fields, count)) for id, start, stop, count in rows)


def _field_faults(facts: Facts, field: FieldInfo) -> Iterator[str]:
    if facts.fault:
        yield facts.fault.detail
        return
    if field.classes and not 0 <= facts.value < len(field.classes):
        yield f"expected a class from 0 to {len(field.classes) - 1}, found {facts.value}"
    lists_all_dtypes = field.dtype and field.dtype.count(", ") + 1 < MAX_VARIANTS
    dtypes = (field.dtype or "").split(", ")
    is_old_bitmap = (facts.type, facts.dtype) == ("image", "bool") and "uint8" in dtypes  # As earlier releases said.
    if lists_all_dtypes and facts.dtype and not is_old_bitmap and f", {facts.dtype}, " not in f", {field.dtype}, ":
        yield f"expected dtype {field.dtype}, found {facts.dtype}"
    if field.shape is not None and facts.shape is not None:
        sizes = zip(field.shape, facts.shape, strict=False)
        if len(field.shape) != len(facts.shape) or any(wanted not in (None, size) for wanted, size in sizes):
            yield f"expected shape {field.shape}, found {list(facts.shape)}"
