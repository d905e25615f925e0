"""The stored format of a part of the index. docs/output.md describes it, and version 1 never changes.

It is no Parquet or Arrow file, since a reader must find a sample's place with one small read, and without a footer.
"""

from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from tarloom.columns import Array, Ints
from tarloom.hashing import Buffer, crc32c, fingerprint, id_hash
from tarloom.model import IndexPart

FOLDER = ".index"
VERSION = 1
MAGIC = b"TLINDEX1"
GROUP = 4096
"""So many samples share a page, which has their places, and a block, which has all else."""
SEAL = 4

Numbers = tuple[int, bytes]
"""The width in bytes, and unsigned little-endian integers of that width."""


class Kind(Struct, array_like=True, frozen=True, gc=False):
    """What many members have in common. The type and what follows it are None unless the payloads were checked."""

    field: bytes
    ext: bytes
    form: int
    type: str | None = None
    dtype: str | None = None
    shape: tuple[int, ...] | None = None
    unpacked_size: int | None = None


class Block(Struct, omit_defaults=True):
    """A later release may add keys, which this one ignores."""

    ids: bytes
    id_sizes: Numbers
    counts: Numbers
    """Of each sample's members. The columns below have a row for each member."""
    kinds: list[Kind]
    kind_numbers: Numbers
    offsets: Numbers
    """One more than the offset within the sample, or 0 for none."""
    sizes: Numbers
    values: bytes
    """Each as `packing.pack` gives it, or empty."""
    value_sizes: Numbers
    lineages: tuple[bytes, Numbers] | None = None
    """Each sample's `Lineage` in MessagePack, or empty, and their sizes. Left out if none in the shard has one."""


class Page(NamedTuple):
    block_start: int
    block_stop: int
    block_size: int
    """Uncompressed."""
    starts: Ints
    """Where each sample starts in the uncompressed shard, followed by the end of the last."""
    id_hashes: NDArray[np.uint32]

    def encode(self) -> bytes:
        return np.concatenate((self[:3], self.starts)).astype("<i8").tobytes() + self.id_hashes.astype("<u4").tobytes()

    @classmethod
    def decode(cls, data: Buffer, samples: int) -> "Page":
        numbers = np.frombuffer(data, "<i8", samples + 4)
        start, stop, size = numbers[:3].tolist()
        return cls(start, stop, size, numbers[3:], np.frombuffer(data, "<u4", samples, numbers.nbytes))


def planned_part(shard_path: str) -> IndexPart:
    # Readers' globs look for a split's name or a shard's ending, and most pass over hidden folders.
    return IndexPart(f"{FOLDER}/{fingerprint(shard_path)[:20]}", VERSION)


def group_count(samples: int) -> int:
    return -(-samples // GROUP)


def page_offset(group: int, samples: int) -> int:
    """Return where a page starts, in the part of a shard with so many samples. After the last come the blocks."""
    return len(MAGIC) + (32 + SEAL) * group + 12 * min(group * GROUP, samples)


def seal(data: Buffer, shard_crc32c: str) -> bytes:
    """Return the checksum that follows a page or block. It continues the shard's, so it fits no other shard."""
    return crc32c(data, crc32c(shard_crc32c.encode())).to_bytes(SEAL, "little")


def id_hashes(ids: Array) -> NDArray[np.uint32]:
    return np.fromiter(map(id_hash, ids.to_pylist()), np.uint32, len(ids))


def pack_numbers(values: NDArray[Any]) -> Numbers:
    width = np.min_scalar_type(int(values.max(initial=0))).itemsize
    return width, values.astype(f"<u{width}").tobytes()


def unpack_numbers(numbers: Numbers) -> Ints:
    return np.frombuffer(numbers[1], f"<u{numbers[0]}").astype(np.int64)
