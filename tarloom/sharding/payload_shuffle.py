"""Moves small remote payloads through the shuffle when a shard would need a request for each.

A shard sends read requests for its small members. Each region of a chunk is read once, and sends the payloads to the
shards that asked. A shard gathers them in a local spill file, and is then written as if they had been local.
"""

import zlib
from collections.abc import Iterable, Iterator
from contextlib import closing
from typing import IO

import numpy as np

from tarloom import columns
from tarloom.batches import Batch, MemberBatch, SampleBatch
from tarloom.columns import Ints, Mask
from tarloom.hashing import raw
from tarloom.model import Chunk
from tarloom.payloads.fetch import PayloadReader, fetch_whole, tar_layout
from tarloom.sharding.boundaries import ShardKey
from tarloom.storage.blob import Blob
from tarloom.storage.retry import storage_errors
from tarloom.tar.header import BLOCK

SMALL = 256 << 10
"""Below this, a request costs more time than its bytes."""
_FEW_REQUESTS = 8
"""So many are in flight at once, and the shuffle would take longer than their one round trip."""
_REGION = 32 << 20
_GAP = 1 << 20


def _in_remote_archives(members: MemberBatch) -> Mask:
    return members.is_remote & ~members.is_loose  # A loose file takes a request of its own, whoever reads it.


def small_remote(members: MemberBatch) -> Mask:
    return _in_remote_archives(members) & (members.numbers("size") < SMALL) & ~columns.is_set(members["extents"])


def is_worthwhile(segments: Iterable[SampleBatch]) -> bool:
    requests = size = 0
    for segment in segments:
        if remote := segment.members.filter(_in_remote_archives(segment.members)):
            targets, end = tar_layout(remote)
            with closing(PayloadReader(remote, targets)) as reader:
                requests += reader.count_requests(end)
            size += int(remote.numbers("size").sum()) + BLOCK * len(remote)
    return requests > _FEW_REQUESTS and size < SMALL * requests


def read_requests(shard: ShardKey, segments: Iterable[SampleBatch]) -> Iterator[tuple[MemberBatch, Ints]]:
    """Yield where the small remote payloads lie, with the `shard` and their `number` in it, and their regions."""
    first = 0
    for members in (segment.members for segment in segments):
        rows = np.flatnonzero(small_remote(members))
        places = {name: members[name].take(rows) for name in ("name", "chunk", "offset", "size", "header")}
        requests = MemberBatch.build(len(rows), places, members.chunks)
        blobs = columns.spread([zlib.crc32(raw(chunk.blob.url)) for chunk in members.chunks], requests.numbers("chunk"))
        regions = blobs << 28 | requests.numbers("offset") // _REGION % (1 << 28)
        yield requests.with_columns(shard=columns.repeated(raw(shard), len(rows)), number=first + rows), regions
        first += len(members)


def read_region(requests: MemberBatch) -> Iterator[tuple[ShardKey, Batch]]:
    """Yield each shard's payloads, in batches of bounded size: hard links can ask for more bytes than a region has."""
    ordered = requests.take(np.argsort(requests.numbers("offset"), kind="stable"))
    for part in ordered.slices(ordered.numbers("size"), _REGION):
        payloads = Batch.of(number=part["number"], data=columns.binary(map(bytes, fetch_whole(part, _GAP))))
        codes, shards = columns.distinct(part["shard"])
        yield from ((columns.text(shards[code][0]), own) for code, own in payloads.groups(codes))


class SpillFile:
    """A shard's payloads from the shuffle, in a local file."""

    def __init__(self, payloads: Iterable[Batch], file: IO[bytes]) -> None:
        numbers, sizes = [np.empty(0, np.int64)], [np.empty(0, np.int64)]
        for batch in payloads:
            offsets, data = columns.offsets_and_bytes(batch["data"])
            numbers.append(batch.numbers("number"))
            sizes.append(np.diff(offsets))
            with storage_errors(file.name, {}):
                file.write(data.data)
                file.flush()
        starts, order = columns.starts_of(np.concatenate(sizes)), np.argsort(np.concatenate(numbers))
        self._numbers, self._offsets = np.concatenate(numbers)[order], starts[order]
        self._chunk = Chunk.of(Blob(file.name, int(starts[-1])))

    def redirect(self, segments: Iterable[SampleBatch]) -> Iterator[SampleBatch]:
        """Point the small remote members at their copies."""
        first = 0
        for segment in segments:
            rows = np.flatnonzero(small_remote(segment.members))
            places = np.searchsorted(self._numbers, first + rows)
            assert np.array_equal(self._numbers[places], first + rows), "a payload did not arrive"
            yield segment.with_members(segment.members.moved_to(rows, self._chunk, self._offsets[places]))
            first += len(segment.members)
