"""Shuffles that give the item at any position without a table. Checkpoints rest on them, so they must not change.

Positions go round the lanes: position p is the next item of lane p % lanes. A lane reads neighbouring items, which
makes requests large, and the lanes lie all over the dataset, which makes batches mix. A reader takes every n-th
position, where n is the number of readers.
"""

import math
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from tarloom import columns
from tarloom.columns import Ints
from tarloom.hashing import seeded_hash
from tarloom.streaming.permutation import Keys, derive, permute

Seed = str | None
"""None leaves out all that is random."""

_STRIP_ITEMS = 4096
_MAX_SECTION_STRIPS = 768
"""Blocks are shuffled within a section, which is made of random strips. That bounds the index pages in use."""


def key_of(seed: Seed, purpose: str) -> Keys:
    return np.array([seeded_hash(seed or "", purpose)], np.uint64)


def _rotated(items: Ints, count: int, seed: Seed) -> Ints:
    """Move the start of the dataset, so that items have other neighbours in each epoch."""
    return (items + int(key_of(seed, "rotation")[0]) % max(1, count)) % max(1, count) if seed else items


@lru_cache(maxsize=32)
def _places_by_remainders(count: int, divisors: tuple[int, ...]) -> Ints:
    """Return each number's place if all are sorted by their remainders. So every n-th number lies in a few runs."""
    numbers = np.arange(count)
    return np.argsort(np.lexsort([numbers % divisor for divisor in reversed(divisors)]))


@dataclass(frozen=True)
class BlockOrder:
    """For shards that can be read in any range. Each lane reads one random block after another.

    If `lanes` is a prime, each reader meets all lanes, and takes a part of each block.
    """

    count: int
    lanes: int
    max_block: int
    seed: Seed

    @property
    def block(self) -> int:
        windows = max(1, math.ceil(self.count / (self.lanes * self.max_block)))
        return max(1, self.count // (self.lanes * windows))

    def at(self, positions: Ints) -> Ints:
        block, window = self.block, self.lanes * self.block
        blocks = self.count // window * self.lanes
        # What fills no window comes last. These items lie singly between the blocks, so that they mix as well.
        singles, is_single = self.count - blocks * block, positions >= blocks * block
        items = np.empty_like(positions)

        numbers = positions[is_single] - blocks * block
        if self.seed:
            numbers = permute(numbers, singles, key_of(self.seed, "singles"))
        items[is_single] = numbers - (numbers + 1) * blocks // -max(1, singles) * block

        steps, lanes = np.divmod(positions[~is_single], self.lanes)
        slots, inverse = np.unique(steps // block * self.lanes + lanes, return_inverse=True)
        numbers = self._shuffled(slots, blocks) if self.seed else slots
        within = _places_by_remainders(block, (3, 2, 4, 8, 16, 32, 64, 128))[steps % block]
        if self.seed:
            shifts = derive(key_of(self.seed, "shifts"), slots) % np.uint64(block)
            within = (within + shifts.astype(np.int64)[inverse]) % block
        items[~is_single] = (numbers * block + numbers * singles // max(1, blocks))[inverse] + within
        return _rotated(items, self.count, self.seed)

    def _shuffled(self, slots: Ints, blocks: int) -> Ints:
        if not blocks:
            return slots
        strip = max(1, _STRIP_ITEMS // self.block)
        section = math.ceil(blocks / math.ceil(blocks / (strip * _MAX_SECTION_STRIPS)))
        starts = slots // section * section
        sizes = np.minimum(section, blocks - starts)
        numbers = starts + permute(slots - starts, sizes, derive(key_of(self.seed, "blocks"), starts))
        strips, within = np.divmod(numbers, strip)
        is_whole = strips < blocks // strip
        strips[is_whole] = permute(strips[is_whole], blocks // strip, key_of(self.seed, "strips"))
        return np.asarray(strips * strip + within)


@dataclass(frozen=True)
class StretchOrder:
    """For shards that are read by row group or whole. Each lane walks one stretch, and shuffles within blocks.

    If the number of readers divides `lanes`, each has stretches of its own.
    """

    count: int
    lanes: int
    block: int
    seed: Seed
    groups: int | None = None
    """Lanes with the same remainder by this number are neighbours. The default suits the usual numbers of readers."""

    def at(self, positions: Ints) -> Ints:
        # The stretches of one reader are neighbours, so that few row groups are read by two.
        divisors = (self.groups,) if self.groups else (2, 4, 8, 3, 16, 32)
        stretches = _places_by_remainders(self.lanes, divisors)
        all_lengths = (self.count - np.arange(self.lanes) + self.lanes - 1) // self.lanes
        lane_starts = columns.starts_of(all_lengths[np.argsort(stretches)])[stretches]

        steps, lanes = np.divmod(positions, self.lanes)
        lengths, within = all_lengths[lanes], steps % self.block
        starts = steps - within
        sizes = np.minimum(self.block, lengths - starts)
        # Every other stretch is walked from its end. Two lanes then need the shard between them at the same time.
        starts = lane_starts[lanes] + np.where(stretches[lanes] % 2, lengths - starts - sizes, starts)
        if self.seed:
            within = permute(within, sizes, derive(key_of(self.seed, "items"), starts))
        return _rotated(starts + within, self.count, self.seed)


Order = BlockOrder | StretchOrder
