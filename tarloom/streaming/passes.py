"""One pass over one dataset: which samples the item at each position has. An item is a sample or a batch.

Checkpoints rest on this order, so it must not change.
"""

import json
import math
from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from tarloom import columns
from tarloom.columns import Ints
from tarloom.model import Shard
from tarloom.streaming.order import BlockOrder, Order, Seed, StretchOrder, key_of
from tarloom.streaming.permutation import permute

_LANES = 257
"""A prime, so that each of any number of readers meets them all."""
_STRETCH_LANES = (96, 48, 24)
_MAX_HELD_IN_MEMORY, _MAX_HELD_ON_DISK = 256 << 20, 2 << 30
"""By the lanes of one reader, each of which holds a row group or an unpacked shard."""
_UNITS_PER_GROUP = 5
"""Two readers fetch the row group or shard at a border, so a reader's stretches span so many between borders."""
_BLOCK_BYTES = 512 << 10
SAMPLE_OVERHEAD = 512
"""The memory that a sample takes beyond its payloads."""
_MIN_BLOCK_BATCHES = 4
"""So that a sample has other neighbours in each epoch."""


class Rows(NamedTuple):
    """The samples of some items, in order."""

    shards: Ints
    """Each one's shard, by its number in the list."""
    rows: Ints
    """Each one's place among the samples that are chosen from its shard."""
    counts: Ints
    """How many samples each item has."""


class Lanes(NamedTuple):
    """How a dataset is walked."""

    number: int
    block: int
    """So many neighbouring samples are read together."""
    is_sequential: bool
    groups: int | None = None
    """Into so many groups of neighbours the stretches fall, if the number of readers is known."""

    @classmethod
    def choose(
        cls, samples: int, size: int, readers: int | None, *, least: int = 0, on_disk: bool = False, share: float = 1
    ) -> Self:
        """`least` is the size of a row group or shard, if those are read whole. `share` is that of a mix."""
        block = max(1, int(share * _BLOCK_BYTES / (size / max(1, samples) + SAMPLE_OVERHEAD)))
        if not least:
            return cls(_LANES * (readers or 1), block, False)
        fitting = (_MAX_HELD_ON_DISK if on_disk else _MAX_HELD_IN_MEMORY) // least
        if not readers:
            return cls(next((each for each in _STRETCH_LANES if each <= fitting), _STRETCH_LANES[-1]), block, True)
        own = max(2, min(_STRETCH_LANES[0], fitting // 2 * 2))
        return cls(readers * own, block, True, readers * max(1, min(own, size // (least * readers * _UNITS_PER_GROUP))))

    def order(self, count: int, block: int, seed: Seed) -> Order:
        if self.is_sequential:
            return StretchOrder(count, self.number, block, seed, self.groups)
        return BlockOrder(count, self.number, block, seed)


class _Row:
    """The chosen samples of some shards, laid end to end."""

    def __init__(self, numbers: Ints, counts: Ints, seed: Seed) -> None:
        self._numbers = (
            numbers[permute(np.arange(len(numbers)), len(numbers), key_of(seed, "shards"))] if seed else numbers
        )
        self._starts = columns.starts_of(counts[self._numbers])
        self.length = int(self._starts[-1])

    def locate(self, samples: Ints) -> tuple[Ints, Ints]:
        places = self._starts.searchsorted(samples, "right") - 1
        return self._numbers[places], samples - self._starts[places]


class SamplePass:
    """Its items are samples. `counts` says how many are chosen from each shard."""

    def __init__(self, counts: Ints, lanes: Lanes, seed: Seed) -> None:
        self._row = _Row(np.arange(len(counts)), counts, seed)
        self._order = lanes.order(self._row.length, lanes.block, seed)
        self.window = lanes.number * self._order.block
        """After so many positions, all lanes are at the end of a block."""

    def rows(self, positions: Ints) -> Rows:
        return Rows(*self._row.locate(self._order.at(positions)), np.ones(len(positions), np.int64))


class Batches:
    """The samples of each bucket in shuffled order, cut into batches by `size`, or else by `cut_by_budget`."""

    def __init__(self, shards: Sequence[Shard], counts: Ints, lanes: Lanes, size: int, seed: Seed) -> None:
        by_bucket: dict[str, list[int]] = {}
        for number, shard in enumerate(shards):
            by_bucket.setdefault(json.dumps(shard.bucket), []).append(number)
        self._buckets: list[tuple[_Row, Order]] = []
        for bucket, numbers in by_bucket.items():
            own_seed = seed and f"{seed} {bucket}"
            row, block = _Row(np.array(numbers), counts, own_seed), max(lanes.block, _MIN_BLOCK_BATCHES * size)
            # Where a row group is the least to read, a batch has neighbours, so that one reader needs that group.
            order = (
                StretchOrder(row.length, 1, block, own_seed)
                if lanes.is_sequential
                else BlockOrder(row.length, _LANES, 1, own_seed)
            )
            self._buckets.append((row, order))
        self._size, self._bounds = size, list[Ints]()
        self._firsts = columns.starts_of(np.array([math.ceil(row.length / size) for row, _ in self._buckets], np.int64))

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def cut_by_budget(self, values: NDArray[np.float64], counts: Ints, total: float) -> None:
        """End each batch where one more sample would exceed the total. `values` are in the order of the shards."""
        shard_starts = columns.starts_of(counts)
        for row, order in self._buckets:
            bounds, used = [0], 0.0
            for first in range(0, row.length, 1 << 18):
                shards, rows = row.locate(order.at(np.arange(first, min(row.length, first + (1 << 18)))))
                for place, value in enumerate(values[shard_starts[shards] + rows].tolist(), first):
                    used += value
                    if used > total and place:
                        bounds.append(place)
                        used = value
            self._bounds.append(np.array([*bounds, row.length] if row.length else bounds))
        self._firsts = columns.starts_of(np.array([len(bounds) - 1 for bounds in self._bounds], np.int64))

    def rows(self, batches: Ints) -> Rows:
        buckets = self._firsts.searchsorted(batches, "right") - 1
        starts, counts = np.empty_like(batches), np.empty_like(batches)
        used = np.unique(buckets).tolist()
        for bucket in used:
            is_own = buckets == bucket
            own = batches[is_own] - self._firsts[bucket]
            starts[is_own] = self._start_of(bucket, own)
            counts[is_own] = self._start_of(bucket, own + 1) - starts[is_own]
        samples, buckets = columns.ranges(starts, counts), buckets.repeat(counts)
        found = Rows(np.empty_like(samples), np.empty_like(samples), counts)
        for bucket in used:
            (row, order), is_own = self._buckets[bucket], buckets == bucket
            found.shards[is_own], found.rows[is_own] = row.locate(order.at(samples[is_own]))
        return found

    def _start_of(self, bucket: int, batches: Ints) -> Ints:
        if self._bounds:
            return np.asarray(self._bounds[bucket][batches])
        return np.minimum(batches * self._size, self._buckets[bucket][0].length)


class BatchPass:
    """Its items are batches."""

    def __init__(self, batches: Batches, lanes: Lanes, seed: Seed) -> None:
        self._batches = batches
        block = _MIN_BLOCK_BATCHES if lanes.is_sequential else 1
        # Buckets take turns also without a shuffle.
        self._order = lanes.order(len(batches), block, seed if lanes.is_sequential else seed or "unshuffled")
        self.window = lanes.number if lanes.is_sequential else 1

    def rows(self, positions: Ints) -> Rows:
        return self._batches.rows(self._order.at(positions))


Pass = SamplePass | BatchPass
