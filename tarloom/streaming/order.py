"""The order of an epoch: which sample is at each position. Checkpoints rest on it, so nothing here may change it.

The shards are laid end to end and cut into stretches of equal length, one for each lane. Position p is the next item
of lane p % lanes. So if the number of ranks divides the number of lanes, each rank has whole stretches to itself.
An item is a sample, or a batch of one bucket.
"""

import json
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from tarloom import columns
from tarloom.columns import Ints
from tarloom.hashing import seeded_hash
from tarloom.model import Shard
from tarloom.streaming.permutation import Keys, derive, permute

_LANES = 64
_SEQUENTIAL_LANES = 16
"""Fewer, since each keeps a row group in memory or an unpacked shard on disk."""
_BLOCK_BYTES = 2 << 20
_MAX_BLOCK_SAMPLES = 1024
_MIN_BLOCKS_PER_LANE = 16
"""So that a small dataset mixes too, and resumes without reading much of what came before."""
_MIN_BLOCK_BATCHES = 4
"""So that a sample has other neighbours in each epoch."""


class Rows(NamedTuple):
    """The samples of some items, in order."""

    shards: Ints
    """Each one's shard, by its number in the list."""
    rows: Ints
    counts: Ints
    """How many samples each item has."""


class Order:
    """Maps positions to samples, without a table of samples.

    `is_sequential` says that a shard cannot be read in small ranges. With `batch_size`, items are batches.
    """

    def __init__(
        self, shards: Sequence[Shard], *, is_sequential: bool, shuffle: int | None, epoch: int, batch_size: int = 1
    ) -> None:
        self.lanes = _SEQUENTIAL_LANES if is_sequential else _LANES
        self.is_sequential, self.batch_size = is_sequential, batch_size
        self._seed = None if shuffle is None else f"stream {shuffle} {epoch}"
        self._lay_out(shards)
        self._cut_lanes()
        self.block = self._block_length(shards)
        """So many neighbouring items of a lane are read together, and shuffled among themselves."""

    def __len__(self) -> int:
        return int(self._item_starts[-1])

    def _key(self, purpose: str) -> Keys:
        return np.array([seeded_hash(self._seed or "", purpose)], np.uint64)

    def _lay_out(self, shards: Sequence[Shard]) -> None:
        """Lay out the samples bucket by bucket, and the items shard by shard."""
        numbers = np.arange(len(shards))
        if self._seed:
            numbers = permute(numbers, len(shards), self._key("shards"))
        buckets = _bucket_numbers([shards[n] for n in numbers.tolist()]) if self.batch_size > 1 else 0 * numbers
        by_bucket = np.argsort(buckets, kind="stable")
        self._shards, buckets = numbers[by_bucket], buckets[by_bucket]
        self._sample_starts = columns.starts_of(np.array([shards[n].samples for n in self._shards], np.int64))
        bucket_starts = self._sample_starts[buckets.searchsorted(buckets)]
        bucket_stops = self._sample_starts[buckets.searchsorted(buckets, "right")]

        # A shard's segment is the batches that start in it. The last may end in the bucket's next shard.
        def next_batch(samples: Ints) -> Ints:
            return np.asarray(np.minimum(samples + (bucket_starts - samples) % self.batch_size, bucket_stops))

        starts, stops = next_batch(self._sample_starts[:-1]), next_batch(self._sample_starts[1:])
        # Buckets take turns, unless reading the end of such a batch would cost a whole row group or shard.
        segments = np.arange(len(shards)) if self.is_sequential else np.argsort(by_bucket)
        self._segment_starts, self._segment_stops = starts[segments], stops[segments]
        self._item_starts = columns.starts_of(-((starts - stops)[segments] // self.batch_size))

    def _cut_lanes(self) -> None:
        """Give each lane a stretch. Those of one rank are neighbours, so that few shards are read by two ranks."""
        bits = self.lanes.bit_length() - 1
        self._stretches = np.array([int(f"{lane:0{bits}b}"[::-1], 2) for lane in range(self.lanes)])
        if self._seed:
            self._stretches ^= int(self._key("stretches")[0]) % self.lanes
        self._lane_lengths = (len(self) - np.arange(self.lanes) + self.lanes - 1) // self.lanes
        self._lane_starts = columns.starts_of(self._lane_lengths[np.argsort(self._stretches)])[self._stretches]

    def _block_length(self, shards: Sequence[Shard]) -> int:
        samples = _BLOCK_BYTES * int(self._sample_starts[-1]) // max(1, sum(shard.bytes for shard in shards))
        items = min(samples, _MAX_BLOCK_SAMPLES) // self.batch_size
        if not self.is_sequential:
            items = min(items, len(self) // self.lanes // _MIN_BLOCKS_PER_LANE)
        return max(items, _MIN_BLOCK_BATCHES if self.batch_size > 1 else 1)

    def rows(self, positions: Ints) -> Rows:
        """Return the samples of the items at these positions."""
        items, block_starts, block_stops = self._items(positions)
        segments = self._item_starts.searchsorted(items, "right") - 1

        def first_sample(items: Ints) -> Ints:
            samples = self._segment_starts[segments] + (items - self._item_starts[segments]) * self.batch_size
            return np.asarray(samples.clip(self._segment_starts[segments], self._segment_stops[segments]))

        counts = first_sample(items + 1) - first_sample(items)
        samples = columns.ranges(first_sample(items), counts)
        if self._seed and self.batch_size > 1:  # The batches of a block and a segment exchange their samples.
            low, high = first_sample(block_starts).repeat(counts), first_sample(block_stops).repeat(counts)
            samples = low + permute(samples - low, high - low, derive(self._key("batches"), low))
        places = self._sample_starts.searchsorted(samples, "right") - 1
        return Rows(self._shards[places], samples - self._sample_starts[places], counts)

    def _items(self, positions: Ints) -> tuple[Ints, Ints, Ints]:
        """Return the item at each position, and the first item and the end of its block."""
        steps, lanes = np.divmod(positions, self.lanes)
        lengths, (blocks, within) = self._lane_lengths[lanes], np.divmod(steps, self.block)
        if self._seed and not self.is_sequential:
            whole = np.flatnonzero(blocks < lengths // self.block)  # A short last block stays last.
            keys = derive(self._key("blocks"), lanes[whole])
            blocks[whole] = permute(blocks[whole], lengths[whole] // self.block, keys)
        starts = blocks * self.block
        sizes = np.minimum(self.block, lengths - starts)
        if self.is_sequential:
            # Every other stretch is walked from its end. Two lanes then need the shard between them at the same time.
            starts = np.where(self._stretches[lanes] % 2, lengths - starts - sizes, starts)
        starts += self._lane_starts[lanes]
        if self._seed:
            within = permute(within, sizes, derive(self._key("items"), starts))
        return starts + within, starts, starts + sizes


def _bucket_numbers(shards: Sequence[Shard]) -> Ints:
    numbers: dict[str, int] = {}
    return np.array([numbers.setdefault(json.dumps(shard.bucket), len(numbers)) for shard in shards], np.int64)
