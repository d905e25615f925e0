"""The order of a mix: from which dataset each position takes its next item. Checkpoints rest on it."""

from collections.abc import Sequence

import numpy as np

from tarloom import columns
from tarloom.columns import Ints
from tarloom.streaming.order import Seed, key_of
from tarloom.streaming.permutation import derive, permute

_ROUND = 64
"""So many turns hold the datasets in their proportions, in random order, so that no reader keeps meeting one."""


def shares_of(total: int, weights: Sequence[float]) -> list[int]:
    """Divide a whole number in these proportions."""
    sums = np.cumsum(weights, dtype=np.float64)
    return list(np.diff(np.rint(sums / sums[-1] * total).astype(np.int64), prepend=0).tolist())


class Mix:
    """Takes about so many items from each dataset. A turn has `run` positions, so that a reader keeps its lanes."""

    def __init__(self, counts: Sequence[int], run: int) -> None:
        self.length = sum(counts)
        self._run = run if self.length >= run * _ROUND else 1
        self._turns = shares_of(self.length // self._run, counts) if self.length else [0] * len(counts)
        self._largest = int(np.argmax(counts))
        self.counts = [turns * self._run for turns in self._turns]
        self.counts[self._largest] += self.length % self._run

    def at(self, positions: Ints, seed: Seed) -> tuple[Ints, Ints]:
        """Return each position's dataset, and how many items of that dataset come before it."""
        if len(self.counts) == 1:
            return np.zeros_like(positions), positions
        turns, within = np.divmod(positions, self._run)
        datasets = np.full_like(positions, self._largest)
        earlier = np.full_like(positions, self._turns[self._largest])
        is_whole = turns < sum(self._turns)
        datasets[is_whole], earlier[is_whole] = self._at_turns(turns[is_whole], seed)
        return datasets, earlier * self._run + within

    def _at_turns(self, turns: Ints, seed: Seed) -> tuple[Ints, Ints]:
        rounds, inverse = np.unique(turns // _ROUND, return_inverse=True)
        left, count = sum(self._turns), len(self._turns)
        sizes = np.minimum(_ROUND, left - rounds * _ROUND)
        # Each dataset takes its part of the turns that those before it have left. Python's integers do not overflow.
        bounds = np.stack([rounds * _ROUND, rounds * _ROUND + sizes]).astype(object)
        taken = np.empty((2, len(rounds), count), np.int64)
        for dataset, own in enumerate(self._turns):
            taken[:, :, dataset] = bounds * own // max(1, left)
            bounds, left = bounds - taken[:, :, dataset], left - own
        counts, starts = (taken[1] - taken[0]).ravel(), columns.starts_of(sizes)[:-1]
        groups = np.arange(len(counts)).repeat(counts)  # One for each round and dataset.
        keys = derive(key_of(seed, "mix"), rounds).repeat(sizes)
        groups = groups[starts.repeat(sizes) + permute(columns.ranges(0 * sizes, sizes), sizes.repeat(sizes), keys)]
        earlier = np.empty_like(groups)
        earlier[np.argsort(groups, kind="stable")] = columns.ranges(taken[0].ravel(), counts)
        places = starts[inverse] + turns % _ROUND
        return groups[places] % count, earlier[places]
