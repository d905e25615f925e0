"""Deals what is left of an epoch to ranks, and a rank's positions to its workers."""

from collections.abc import Sequence
from typing import NamedTuple, Self

import numpy as np

from tarloom.columns import Ints


class Remaining(NamedTuple):
    """The positions that no rank has taken: `pending`, and then all from `start` to `stop`."""

    start: int
    stop: int
    pending: Sequence[int] = ()
    """There are some only if a loader was stopped when one of its workers had given more than another."""

    @property
    def length(self) -> int:
        return len(self.pending) + self.stop - self.start

    def at(self, indexes: Ints) -> Ints:
        positions = indexes + (self.start - len(self.pending))
        is_pending = indexes < len(self.pending)
        if is_pending.any():
            positions[is_pending] = np.array(self.pending)[indexes[is_pending]]
        return positions


class Share(NamedTuple):
    """The positions of one worker of one rank.

    Workers take single positions in turn, so that each has lanes of its own, and collect `batch_size` of them. Only
    the rank's last batches are dealt whole, so that just one of them is short.
    """

    remaining: Remaining
    rank: int
    world_size: int
    turn: int = 0
    """The worker's place in the loader's round."""
    workers: int = 1
    batch_size: int = 1
    drop_last: bool = True
    """Whether all ranks get equally many. Otherwise the first ones get one more."""

    @property
    def rank_length(self) -> int:
        each, rest = divmod(self.remaining.length, self.world_size)
        return each + (self.rank < rest and not self.drop_last)

    @property
    def length(self) -> int:
        left = self.rank_length - self._dealt_singly * self.workers
        return self._dealt_singly + min(self.batch_size, max(0, left - self.turn * self.batch_size))

    @property
    def _dealt_singly(self) -> int:
        """To each worker."""
        return self.remaining.length // (self.world_size * self.workers * self.batch_size) * self.batch_size

    def positions(self, start: int, stop: int) -> Ints:
        """Return a slice of this worker's positions."""
        return self.remaining.at(self.rank + self.world_size * self._steps(start, min(stop, self.length)))

    def _steps(self, start: int, stop: int) -> Ints:
        """Return where these of the worker's positions are among the rank's."""
        indexes, singly = np.arange(start, stop), self._dealt_singly
        in_last_batch = singly * self.workers + self.turn * self.batch_size + indexes - singly
        return np.where(indexes < singly, self.turn + indexes * self.workers, in_last_batch)

    def of_turn(self, turn: int) -> Self:
        return self._replace(turn=turn)

    def left_after(self, taken: Sequence[int]) -> Remaining:
        """Return what remains once the workers of every rank have given so many positions, in the order of turns."""
        common = min(*taken, self._dealt_singly)
        further = np.concatenate([self.of_turn(turn)._steps(common, count) for turn, count in enumerate(taken)])
        reached = int(further.max(initial=common * self.workers - 1)) + 1
        passed_over = np.setdiff1d(np.arange(common * self.workers, reached), further)
        indexes = (passed_over[:, None] * self.world_size + np.arange(self.world_size)).ravel()
        indexes = indexes[indexes < self.remaining.length]
        start, stop, pending = self.remaining
        used = min(reached * self.world_size, self.remaining.length)
        return Remaining(
            start + max(0, used - len(pending)), stop, [*self.remaining.at(indexes).tolist(), *pending[used:]]
        )
