"""Holds an output folder against its manifest."""

from tarloom.manifest import Manifest, Shard
from tarloom.output import checksum
from tarloom.storage.folder import Folder
from tarloom.storage.read import in_order

_SHARDS_IN_FLIGHT = 8


def bad_shards(folder: Folder, manifest: Manifest, *, checksums: bool) -> dict[str, str]:
    """What is wrong with each bad shard, by its path."""

    def fault(shard: Shard) -> str | None:
        blob = folder.stat(shard.path)
        if blob is None:
            return "it is missing"
        if blob.size != shard.bytes:
            return f"it has {blob.size:,} bytes, not {shard.bytes:,}"
        if checksums and (found := checksum(blob)) != shard.crc32c:
            return f"its CRC-32C is {found}, not {shard.crc32c}"
        return f"its index {shard.index} is missing" if shard.index and not folder.stat(shard.index) else None

    faults = in_order(fault, manifest.shards, _SHARDS_IN_FLIGHT)
    return {shard.path: found for shard, found in zip(manifest.shards, faults, strict=True) if found}


def missing_files(folder: Folder, manifest: Manifest) -> list[str]:
    """Of the files beside the shards."""
    return [name for name in manifest.files if folder.stat(name) is None]
