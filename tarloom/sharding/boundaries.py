"""Where shards begin and end.

Samples are dealt into blocks that are ranges of the output order. Prefix sums over the blocks' totals then tell each
block where it stands, so it can be cut on its own and no worker sees all samples.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from operator import attrgetter
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from tarloom.hashing import seeded_hash
from tarloom.model import DEFAULT_SPLIT, Sample

_SOURCE_BLOCK_BITS = 14
_BYTES_PER_BUCKET = 64 << 20
_LINEAR_BUCKETS = 4096

ShardKey = str
"""A split and a cut's number in it. A cut may stay empty, so the plan numbers the shards anew."""
Total = tuple[str, tuple[int, int]]
"""The samples and bytes under a key: a split, and the number of a block or a cut."""


def bucket_count(input_bytes: int) -> int:
    """Enough buckets that one fits in memory even if every member is tiny.

    Past 256 GB the count grows with the square root, so that both a bucket and the list of buckets stay small.
    """
    linear = input_bytes // _BYTES_PER_BUCKET
    return max(16, min(linear, math.isqrt(linear * _LINEAR_BUCKETS)))


def bucket_count_for_rows(sample_buckets: int, table_bytes: int) -> int:
    """For a join. A row, and each key that a sample claims, take far more memory than they do in a file."""
    return max(4 * sample_buckets, bucket_count(64 * table_bytes))


class Sized(Struct, array_like=True, gc=False):
    order: int
    size: int
    sample: Sample


class Ordering(NamedTuple):
    seed: int | None
    blocks: int

    def place(self, sample: Sample) -> tuple[int, int]:
        """The sample's sort key and its block."""
        if self.seed is None:
            return sample.position, sample.position >> _SOURCE_BLOCK_BITS
        order = seeded_hash(self.seed, sample.id)
        return order, order * self.blocks >> 64


class Sizing(NamedTuple):
    shard_size: int
    shard_samples: int | None = None
    num_shards: int | None = None


class Run(NamedTuple):
    """Samples that are adjacent in one shard. `rank` is the first one's place in its split."""

    key: ShardKey
    rank: int
    samples: int
    size: int


def in_output_order(items: Iterable[Sized]) -> list[Sized]:
    ordered = sorted(items, key=attrgetter("order"))
    if len({item.order for item in ordered}) < len(ordered):
        ordered.sort(key=attrgetter("order", "sample.id"))
    return ordered


def parse_key(key: ShardKey) -> tuple[str, int]:
    split, _, cut = key.rpartition("/")
    return split, int(cut)


class Cutter:
    def __init__(self, totals: Iterable[Total], sizing: Sizing) -> None:
        self._sizing = sizing
        rows = defaultdict(list)
        for key, (count, size) in totals:
            split, block = parse_key(key)
            rows[split].append((block, count, size))
        self._blocks, self._before = {}, {}
        for split, found in rows.items():
            table = np.array(sorted(found), np.int64)
            self._blocks[split] = table[:, 0].copy()
            self._before[split] = np.vstack(([0, 0], table[:, 1:].cumsum(axis=0)))

    def uncut(self, block: int) -> Run | None:
        """The block as one run, if all of it lies in one shard."""
        splits = [(split, at) for split in self._blocks if (at := self._place(split, block)) is not None]
        if len(splits) != 1:
            return None
        ((split, at),) = splits
        (rank, offset), (end_rank, end) = self._before[split][at : at + 2].tolist()
        (first,), (last,) = self._cuts(split, rank, offset, [1]), self._cuts(split, end_rank - 1, end - 1, [1])
        return Run(f"{split}/{first}", rank, end_rank - rank, end - offset) if first == last else None

    def cut(self, block: int, items: Iterable[Sized]) -> Iterator[tuple[Run, list[Sized]]]:
        """`items` is all of a block, in any order."""
        by_split = defaultdict(list)
        for item in in_output_order(items):
            by_split[item.sample.split or DEFAULT_SPLIT].append(item)
        for split, own in by_split.items():
            rank, offset = self._before[split][self._place(split, block)].tolist()
            start = 0
            for cut, same in itertools.groupby(self._cuts(split, rank, offset, [item.size for item in own])):
                run = own[start : start + len(list(same))]
                yield Run(f"{split}/{cut}", rank + start, len(run), sum(item.size for item in run)), run
                start += len(run)

    def _place(self, split: str, block: int) -> int | None:
        at = int(np.searchsorted(self._blocks[split], block))
        return at if block in self._blocks[split][at : at + 1] else None

    def _cuts(self, split: str, rank: int, offset: int, sizes: list[int]) -> list[int]:
        total_count, total_size = self._before[split][-1].tolist()
        shard_size, shard_samples, num_shards = self._sizing
        ranks = range(rank, rank + len(sizes))
        if shard_samples:
            return [rank // shard_samples for rank in ranks]
        if num_shards:
            return [rank * min(num_shards, total_count) // total_count for rank in ranks]
        # A sample goes where its middle lies, which keeps each shard within one sample of the mean.
        count, starts = -(-total_size // shard_size), itertools.accumulate(sizes, initial=offset)
        return [(2 * start + size) * count // (2 * total_size) for size, start in zip(sizes, starts, strict=False)]
