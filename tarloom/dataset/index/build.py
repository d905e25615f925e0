"""Makes a part of the index from the shard itself, for a folder that has none, and caches it outside the folder."""

import os
import tempfile
import threading
import weakref
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from typing import IO

import numpy as np

from tarloom.batches import SampleBatch
from tarloom.dataset.index.layout import GROUP, VERSION
from tarloom.dataset.index.reader import BadIndex, PartReader
from tarloom.dataset.index.writer import PartWriter
from tarloom.dataset.manifest import Manifest, format_of
from tarloom.dataset.shards import open_shard, stat_shard
from tarloom.errors import StorageError
from tarloom.fields.registry import field_type
from tarloom.formats.base import Cell, FieldInfos, ShardReader, Stored
from tarloom.formats.cells import checked_type, facts_of
from tarloom.hashing import fingerprint
from tarloom.model import Facts, FieldInfo, Member, Sample, Shard
from tarloom.storage.folder import Folder
from tarloom.storage.read import read

_MIN_READ_SINGLY = 1 << 20
"""A remote shard of smaller samples is downloaded, which takes less time than a request for each."""


def build_part(folder: Folder, manifest: Manifest, shard: Shard, *, with_facts: bool = True) -> bytes:
    """Read a shard, and return its part of the index. Without facts, it has no shapes, and no payload is examined."""
    blob = stat_shard(folder, shard)
    if not blob.is_local and shard.bytes < _MIN_READ_SINGLY * shard.samples:
        blob = replace(blob, ranged=False)
    reader, writer = open_shard(folder, manifest, shard, blob), PartWriter(format_of(manifest), manifest.fields)
    fields = format_of(manifest).stored_fields(manifest.fields)
    for start in range(0, len(reader), GROUP):
        rows = range(start, min(len(reader), start + GROUP))
        samples = [_sample(reader, row, fields, with_facts) for row in rows]
        spans = np.array([stop - start for start, stop in map(reader.span, rows)], np.int64)
        writer.add(SampleBatch.from_samples(samples), spans)
    return writer.finish(shard.crc32c)


class BuiltParts:
    """Builds each part once, and keeps it in the user's cache. Where that cannot be, it stays in a temporary file."""

    def __init__(self, folder: Folder, manifest: Manifest) -> None:
        self._folder, self._manifest, self._lock = folder, manifest, threading.Lock()
        self._parts: dict[tuple[str, bool], PartReader] = {}
        home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        self._cache = Folder(os.path.abspath(os.path.join(home, "tarloom", "index")))

    def get(self, shard: Shard, with_facts: bool) -> PartReader:
        with self._lock:
            key = shard.path, with_facts or (shard.path, True) in self._parts
            if key not in self._parts:
                self._parts[key] = self._open(shard, with_facts)
            return self._parts[key]

    def _open(self, shard: Shard, with_facts: bool) -> PartReader:
        blob, fields = stat_shard(self._folder, shard), self._manifest.fields
        key = fingerprint([VERSION, blob.identity, shard.crc32c, self._manifest.first_job])
        names = [f"{key}-facts"] if with_facts else [f"{key}-facts", key]
        for name in names:
            with suppress(StorageError, BadIndex):
                if cached := self._cache.stat(name):
                    # Without its version, since another process may put the same bytes there again.
                    part = PartReader(partial(read, replace(cached, version=None)), shard, fields)
                    part.check()
                    return part
        data = build_part(self._folder, self._manifest, shard, with_facts=with_facts)
        if blob.has_version:
            with suppress(StorageError):
                return PartReader(partial(read, self._cache.write(names[-1], data)), shard, fields)
        descriptor = self._temporary_file.fileno()
        start = self._temporary_file.tell()
        self._temporary_file.write(data)
        self._temporary_file.flush()
        return PartReader(lambda offset, size: os.pread(descriptor, size, start + offset), shard, fields)

    @cached_property
    def _temporary_file(self) -> IO[bytes]:
        file = tempfile.TemporaryFile()  # noqa: SIM115 - it lives as long as this object
        weakref.finalize(self, file.close)
        return file


def _sample(reader: ShardReader, row: int, fields: FieldInfos, with_facts: bool) -> Sample:
    id, cells = reader.sample(row)
    return Sample(id, [_member(id, name, cell, fields.get(name), with_facts) for name, cell in cells.items()])


def _member(id: str, name: str, cell: Cell, field: FieldInfo | None, with_facts: bool) -> Member:
    if isinstance(cell, np.ndarray):
        return Member(id, name, "npy", cell.nbytes, facts=facts_of(cell, "npy"))
    if not isinstance(cell, Stored):
        ext = field.extensions[0] if field and field.extensions else "cls"
        return Member(id, name, ext, len(str(cell)), facts=facts_of(cell, "int"))
    type, facts = checked_type(field) if with_facts else None, None
    if type and field:
        is_known = field_type(type).value_on_demand and not cell.ext.endswith("gz")
        facts = Facts(type) if is_known else facts_of(cell, type, field.decoding)
    return Member(id, name, cell.ext, cell.size, facts=facts)
