"""The members of a dataset's shard, in each output format."""

from collections.abc import Iterator
from typing import Protocol

from tarloom.batches import MemberBatch
from tarloom.dataset.manifest import Manifest, format_of
from tarloom.errors import ConfigError
from tarloom.formats.stored import stored_extension
from tarloom.formats.tfrecord.layouts import layout_field_name
from tarloom.model import FieldInfo, Shard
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


def open_shard_rows(scan: RecordScan, folder: Folder, manifest: Manifest, shard: Shard) -> ShardRows:
    if manifest.format == "webdataset":
        return TarShardRows(scan, folder, manifest, shard)
    fields = format_of(manifest).stored_fields(manifest.fields)
    hints = {name: _hint(name, info) for name, info in fields.items()}
    if manifest.format == "parquet":
        from tarloom.sources.records.parquet_rows import ParquetRows

        return ParquetRows(scan, Schema("id", hints, restore_ids=format_of(manifest).original_ids))
    if manifest.format != "tfrecord":
        raise ConfigError(f"{folder} has the format {manifest.format}, which cannot be a source.")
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
