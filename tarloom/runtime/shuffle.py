"""Records cross a shuffle in packs, since a runner's cost is per element and hardly per byte."""

import os
import tempfile
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Generic, TypeVar

import msgspec

from tarloom.hashing import raw
from tarloom.names import unescape_id
from tarloom.runtime.codec import Codec
from tarloom.storage.retry import storage_errors

T = TypeVar("T")

Pack = tuple[int, bytes]
"""A tag that tells a group's packs apart, and the records."""
Keyed = tuple[str, Pack]
Group = tuple[str, Iterable[Pack]]

_MAX_HELD = 100_000
_SPILL_AFTER = 4 << 20
_SPILLED = b"@"  # No pack starts with it.


def bucket_of(id: str, buckets: int) -> int:
    """Ids that would share a name in a shard share a bucket."""
    if id.isascii() and "%" not in id:
        return zlib.crc32(id.encode()) % buckets
    return zlib.crc32(raw(unescape_id(id))) % buckets


class Outbox(Generic[T]):
    """Collects records by key. With a `spill` folder, packs past the first few megabytes travel as file ranges."""

    def __init__(self, codec: Codec[T], spill: str | None, tag: int = 0) -> None:
        self._codec, self._spill, self._tag = codec, spill, tag
        self._held: defaultdict[int | str, list[T]] = defaultdict(list)
        self._weight = self._sent = 0

    def add(self, key: int | str, record: T, weight: int = 1) -> list[Keyed] | None:
        """Gives packs once enough is held. A weight of 1 is about the memory of one member."""
        self._held[key].append(record)
        return self.weighed(weight)

    def held_for(self, key: int | str) -> list[T]:
        """For a hot loop, which appends records itself and then calls `weighed`."""
        return self._held[key]

    def weighed(self, weight: int) -> list[Keyed] | None:
        self._weight += weight
        return self.drain() if self._weight >= _MAX_HELD else None

    def drain(self) -> list[Keyed]:
        held, self._held, self._weight = self._held, defaultdict(list), 0
        return self.packed((str(key), self._tag, records) for key, records in held.items())

    def packed(self, lots: Iterable[tuple[str, int, list[T]]]) -> list[Keyed]:
        """A pack for each key, tag and list of records."""
        packs = [(key, (tag, self._codec.pack(records))) for key, tag, records in lots]
        self._sent += sum(len(data) for _, (_, data) in packs)
        return _spilled(packs, self._spill) if packs and self._spill and self._sent > _SPILL_AFTER else packs


def _spilled(packs: list[Keyed], folder: str) -> list[Keyed]:
    ranges = []
    with storage_errors(folder, {}):
        descriptor, path = tempfile.mkstemp(dir=folder)
        with open(descriptor, "wb") as file:
            for key, (tag, data) in packs:
                ranges.append((key, (tag, _SPILLED + msgspec.msgpack.encode((raw(path), file.tell(), len(data))))))
                file.write(data)
    return ranges


def unpacked(codec: Codec[T], data: bytes) -> list[T]:
    if data.startswith(_SPILLED):
        path, offset, size = msgspec.msgpack.decode(data[1:])
        with storage_errors(os.fsdecode(path), {}), open(path, "rb", buffering=0) as file:
            data = os.pread(file.fileno(), size, offset)
    return codec.unpack(data)


def records_in(packs: Iterable[Pack], codec: Codec[T], tag: int = 0) -> Iterator[T]:
    for own_tag, data in packs:
        if own_tag == tag:
            yield from unpacked(codec, data)
