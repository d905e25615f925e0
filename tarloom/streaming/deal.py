"""Decides who divides an epoch among the ranks: the dataset, or accelerate."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple, Self

from tarloom.errors import ConfigError
from tarloom.streaming.frameworks import Callers, Division
from tarloom.streaming.settings import Settings
from tarloom.streaming.share import Remaining

_LEAVE_THE_LOADER_OUT = "Leave the loader out of prepare: model, optimizer = accelerator.prepare(model, optimizer)"


class Deal(NamedTuple):
    """The part of an epoch that a dataset reads, and the form in which its loader needs it."""

    rank: int
    world_size: int
    batch_size: int
    """A worker gives a multiple of it, unless it has the rank's last samples."""
    multiple: int = 1
    """accelerate fills an epoch up to a multiple of it, with repeats."""
    may_drop: bool = False
    parts: int = 1
    """Over 1 if accelerate expects the batches of so many processes, and keeps only those of `rank`."""

    @classmethod
    def under(cls, callers: Callers, settings: Settings, rank: int, world_size: int, *, is_given: bool) -> Self:
        """`is_given` says that the user named the rank."""
        division = callers.division
        if division is None:
            return cls(rank, world_size, callers.batch_size or 1)
        _check(division, settings, is_divided=is_given and world_size > 1)
        processes, size = division.processes, division.batch_size
        if division.process is None:
            # An evaluation is filled up, and `gather_for_metrics` takes the repeats out again.
            return cls(0, 1, size, processes if settings.drop_last else 1, may_drop=True)
        may_drop = settings.drop_last or division.drops_last
        if division.is_direct:
            return cls(division.process, processes, size, processes * size, may_drop, parts=processes)
        return cls(0, 1, processes * size, processes * size, may_drop)

    def trimmed(self, remaining: Remaining) -> Remaining:
        """Leave out the last positions, if accelerate would fill them up."""
        length = remaining.length - remaining.length % self.multiple
        if length < remaining.length and not self.may_drop:
            raise ConfigError(
                f"With dispatch_batches=False, accelerate would repeat samples to fill its last {self.multiple}. "
                f"Give dispatch_batches=True, or the dataset drop_last=True. Or: {_LEAVE_THE_LOADER_OUT}"
            )
        start, _, pending = remaining
        return Remaining(start, start + max(0, length - len(pending)), pending[:length])

    def spaced(self, samples: Iterator[Any]) -> Iterator[Any]:
        """Put None in the places of other processes' samples, so that no process fetches what accelerate drops."""
        if self.parts == 1:
            return samples
        before, after = [None] * self.rank * self.batch_size, [None] * (self.parts - 1 - self.rank) * self.batch_size
        batches = iter(lambda: list(itertools.islice(samples, self.batch_size)), [])
        return itertools.chain.from_iterable(before + batch + after for batch in batches)


def _check(division: Division, settings: Settings, is_divided: bool) -> None:
    if is_divided:
        raise ConfigError(
            "Both the dataset's world_size and accelerate would divide the samples among the ranks. "
            f"Leave rank and world_size out. Or: {_LEAVE_THE_LOADER_OUT}"
        )
    if settings.batch_size or settings.budget:
        raise ConfigError(f"accelerate would cut the batches of the dataset's batch_size. {_LEAVE_THE_LOADER_OUT}")
    if division.loses_batches:
        raise ConfigError(
            "When it dispatches batches, accelerate's stateful loader loses some at a resume. "
            f"Give split_batches=True. Or: {_LEAVE_THE_LOADER_OUT}"
        )
