"""The members of a dataset's shard.

The dataset's reader gives those of any format. tarloom's own formats can spare it: their payloads stay where they lie,
or in their columns.
"""

from collections.abc import Iterator
from typing import Protocol

import numpy as np

from tarloom.batches import MemberBatch
from tarloom.dataset.manifest import Manifest, format_of
from tarloom.dataset.reader import Reader
from tarloom.formats.cells import as_file, checked_type, facts_of, probe_for
from tarloom.formats.stored import Cell, Kind, stored_extension
from tarloom.formats.tfrecord.layouts import layout_field_name
from tarloom.model import FieldInfo, Member, Shard
from tarloom.names import member_suffix
from tarloom.sources.base import Split
from tarloom.sources.record_scan import RecordScan
from tarloom.sources.records.example_rows import ExampleRows
from tarloom.sources.records.rows import Schema
from tarloom.sources.records.tar_shard import TarShardRows
from tarloom.sources.records.values import Hint
from tarloom.storage.folder import Folder


class ShardRows(Protocol):
    count: int
    """The shard's samples, once all members are taken."""

    def members(self, split: Split | None) -> Iterator[MemberBatch]: ...


class _ReadRows:
    def __init__(self, scan: RecordScan, folder: Folder, manifest: Manifest, shard: Shard) -> None:
        self._scan, self._reader = scan, Reader(folder, manifest, [shard])
        self.count = 0

    def members(self, split: Split | None) -> Iterator[MemberBatch]:
        for batch in self._reader.scan(0):
            members = [
                self._member(id, kind, cell)
                for row, id in enumerate(batch.ids)
                for kind, cell in batch.sample(row).items()
            ]
            self.count += len(batch)
            found = MemberBatch.from_members(members).with_columns(position=np.arange(len(members)))
            ids = format_of(self._reader.manifest).original_ids(found["id"])
            yield MemberBatch(found.with_columns(id=ids).table, [self._scan.chunk])

    def _member(self, id: str, kind: Kind, cell: Cell) -> Member:
        ext, payload = as_file(cell, kind[1])
        member = Member(id, kind[0], ext, len(payload), name=f"{id}.{member_suffix(kind[0], ext)}", data=payload[:])
        if checked_type(field := self._reader.fields.get(kind[0])):
            member.facts = facts_of(payload, probe_for(ext, field, self._reader.limits))
        return member


def open_shard_rows(scan: RecordScan, folder: Folder, manifest: Manifest, shard: Shard) -> ShardRows:
    if manifest.format == "webdataset":
        return TarShardRows(scan, folder, manifest, shard)
    fields = format_of(manifest).stored_fields(manifest.fields)
    hints = {name: _hint(name, info) for name, info in fields.items()}
    if manifest.format == "parquet":
        from tarloom.sources.records.parquet_rows import ParquetRows

        return ParquetRows(scan, Schema("id", hints, restore_ids=format_of(manifest).original_ids))
    if manifest.format != "tfrecord":
        return _ReadRows(scan, folder, manifest, shard)
    if manifest.layout:
        hint = hints.pop(layout_field_name(manifest.fields, manifest.layout))
        is_array = hint.type == "npy" and hint.extensions
        hints[f"raw_{manifest.layout}"] = hint if is_array else Hint(hint.field, "npy", extensions=["npy"])
    # Its checksums need all of a remote shard's bytes now. With a local copy, they are fetched only once.
    chunk = scan.unpacked(always=scan.staging.is_local and not scan.chunk.blob.is_local)
    return ExampleRows(scan, chunk, Schema("id", hints, manifest.layout))


def stored_extensions(info: FieldInfo) -> list[str]:
    """Return the extensions that a field's payloads have in a format with typed columns."""
    alone = (FieldInfo(info.type, info.checked, [ext], 0, 0) for ext in info.extensions)
    return list(dict.fromkeys(map(stored_extension, alone)))


def _hint(name: str, info: FieldInfo) -> Hint:
    return Hint(name, info.type if info.checked else "bytes", info.shape, stored_extensions(info), info.kept_column)
