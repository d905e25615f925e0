"""Seeded permutations that give any one value without a table. Streams' orders rest on them, so they never change.

numpy's generators need the whole table, and do not promise the same numbers in later versions.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tarloom.columns import Ints

Keys = NDArray[np.uint64]

_ROUNDS = 6
_ONE = np.uint64(1)


def derive(keys: ArrayLike, numbers: ArrayLike) -> Keys:
    """Return an unrelated key for each key and number, by SplitMix64."""
    steps = np.array(numbers, np.uint64, ndmin=1) + _ONE
    mixed = np.asarray(keys, np.uint64) + steps * np.uint64(0x9E3779B97F4A7C15)
    mixed = (mixed ^ mixed >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    mixed = (mixed ^ mixed >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return np.asarray(mixed ^ mixed >> np.uint64(31), np.uint64)


def permute(values: Ints, sizes: ArrayLike, keys: Keys) -> Ints:
    """Return where each value goes in the permutation of `range(size)` that its key chooses.

    A Feistel network permutes the next power of four. A result beyond the size goes through it again.
    """
    results = values.astype(np.uint64)
    limits, keys = np.broadcast_to(np.asarray(sizes, np.uint64), values.shape), np.broadcast_to(keys, values.shape)
    half_bits = np.maximum(1, (np.frexp(limits - _ONE)[1] + 1) // 2).astype(np.uint64)
    rows = np.arange(len(values))
    while len(rows):
        results[rows] = _feistel(results[rows], half_bits[rows], keys[rows])
        rows = rows[results[rows] >= limits[rows]]
    return results.astype(np.int64)


def _feistel(values: Keys, half_bits: Keys, keys: Keys) -> Keys:
    mask: Keys = (_ONE << half_bits) - _ONE
    left: Keys = values >> half_bits
    right: Keys = values & mask
    for round in range(_ROUNDS):
        left, right = right, (left + derive(keys, right * np.uint64(_ROUNDS) + np.uint64(round))) & mask
    return np.asarray(left << half_bits | right, np.uint64)
