"""What a loader's worker saves of its progress, and how a loader of any other shape goes on from there."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import msgspec
from msgspec import Struct

from tarloom.errors import ConfigError
from tarloom.streaming.share import Remaining, Share

_MARK = "tarloom_stream"


class Checkpoint(Struct, kw_only=True):
    """The state of one worker. It names no rank, since ranks keep in step. Later releases must read it."""

    tarloom_stream: Literal[1] = 1
    order: str
    epoch: int
    start: int
    stop: int
    pending: list[int] = []
    world_size: int
    workers: int = 1
    batch_size: int = 1
    first_worker: int = 0
    """The one that had the first turn."""
    worker: int = 0
    taken: int = 0

    def share(self, rank: int = 0) -> Share:
        remaining, turn = Remaining(self.start, self.stop, self.pending), self.worker - self.first_worker
        return Share(remaining, rank, self.world_size, turn % self.workers, self.workers, self.batch_size)

    def left_after(self, taken: Sequence[int]) -> tuple[Remaining, int]:
        """Return what remains after each worker has given so much, and the worker whose turn it is."""
        in_turns = [*taken[self.first_worker :], *taken[: self.first_worker]]
        turn = next((turn for turn, count in enumerate(in_turns) if count < in_turns[0]), 0)
        return self.share().left_after(in_turns), (self.first_worker + turn) % self.workers


def checkpoints_in(state: Any) -> list[Checkpoint]:
    """Return the checkpoint that `state` is, or those of all workers that a loader's state holds."""
    try:
        found = [msgspec.convert(each, Checkpoint) for each in _marked(state)]
    except msgspec.ValidationError as error:
        raise ConfigError(f"This state is damaged, or needs a newer tarloom: {error}") from None
    if not found:
        raise ConfigError("This is not the state of a StreamingDataset, nor of a StatefulDataLoader over one.")
    return sorted(found, key=lambda checkpoint: checkpoint.worker)


def _marked(state: Any) -> Iterator[Mapping[str, Any]]:
    if isinstance(state, Mapping):
        if _MARK in state:
            yield state
        else:
            for value in state.values():
                yield from _marked(value)
