"""The files that index one shard: checking a shard apart from them, and writing them for a shard that is stored."""

from collections.abc import Iterable

from msgspec.structs import replace

from tarloom.changes.transaction import Transaction
from tarloom.dataset.folder import Receipt
from tarloom.dataset.index import planned_part
from tarloom.dataset.manifest import Manifest
from tarloom.dataset.ownership import checksum_of
from tarloom.dataset.shards import open_shard, stat_shard
from tarloom.dataset.verify import bad_shards
from tarloom.formats.dali import index_bytes
from tarloom.formats.energon import offsets_bytes
from tarloom.model import Shard
from tarloom.storage.folder import Folder


def bad_contents(folder: Folder, manifest: Manifest, shards: Iterable[Shard], *, checksums: bool) -> dict[str, str]:
    """Like `bad_shards`, for these files alone."""
    bare = [Shard(shard.path, shard.split, shard.samples, shard.bytes, shard.crc32c) for shard in shards]
    return bad_shards(folder, replace(manifest, shards=bare), checksums=checksums)


def write_indexes(change: Transaction, manifest: Manifest, shard: Shard, part: bytes | None) -> Receipt:
    """Write the shard's part of the index and other readers' indexes of it. Return a receipt with their checksums."""
    folder, shard = change.output.folder, replace(shard)

    def write(name: str, data: bytes) -> str:
        change.check_claim()
        change.output.files.write(name, data, "back up")
        return checksum_of(data)

    if part is not None:
        planned = planned_part(shard.path)
        shard.sample_index = replace(planned, bytes=len(part), crc32c=write(planned.path, part))
    if shard.index:
        shard.index_crc32c = write(shard.index, index_bytes(open_shard(folder, manifest, shard).index_lines()))
    if shard.energon_index:
        reader = open_shard(folder, manifest, shard)
        shard.energon_index_crc32c = write(shard.energon_index, offsets_bytes(map(reader.span, range(len(reader)))))
    return Receipt(shard, stat_shard(folder, shard).version)
