"""The index files that DALI reads, one for each shard. Their lines come from the shard's format."""

from collections.abc import Iterable

from tarloom.hashing import raw


def index_path(shard_path: str) -> str:
    # Loaders glob for *.tfrecords*, which an index must not match.
    return f"index/{shard_path.removesuffix('.tar').replace('.tfrecord', '-tfrecord')}.idx"


def index_bytes(lines: Iterable[str]) -> bytes:
    return raw("".join(f"{line}\n" for line in lines))
