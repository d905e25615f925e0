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

    tarloom_stream: Literal[1, 2] = 2
    """1 counts in the order of release 0.2.0, so only its epoch can be used."""
    order: str
    versions: list[int] = []
    """Of the dataset, or of each in a mix."""
    epoch: int
    start: int
    stop: int
    pending: list[int] = []
    world_size: int
    workers: int = 1
    batch_size: int = 1
    drop_last: bool = True
    first_worker: int = 0
    """The one that had the first turn."""
    worker: int = 0
    taken: int = 0

    @property
    def shape(self) -> tuple[int, int, int, bool]:
        """All that decides which worker gets which position."""
        return self.world_size, self.workers, self.batch_size, self.drop_last

    def share(self, rank: int = 0) -> Share:
        remaining, turn = Remaining(self.start, self.stop, self.pending), self.worker - self.first_worker
        return Share(
            remaining, rank, self.world_size, turn % self.workers, self.workers, self.batch_size, self.drop_last
        )

    def after(self, batches: int) -> "Checkpoint":
        """Return this worker's state once the loader has given so many batches, if worker 0 is to give the next."""
        state = msgspec.structs.replace(self, first_worker=-batches % self.workers)
        share = state.share()
        state.taken = min(share.length, len(range(share.turn, batches, self.workers)) * self.batch_size)
        return state

    def left_after(self, taken: Sequence[int]) -> Remaining:
        """Return what remains after each worker has given so much."""
        return self.share().left_after([*taken[self.first_worker :], *taken[: self.first_worker]])


def checkpoints_in(state: Any) -> list[Checkpoint]:
    """Return the checkpoint that `state` is, or those of all workers that a loader's state holds."""
    try:
        found = [msgspec.convert(each, Checkpoint) for each in _marked(state)]
    except msgspec.ValidationError as error:
        raise ConfigError(f"This state is damaged, or needs a newer tarloom: {error}") from None
    if not found:
        raise ConfigError("This is not the state of a StreamingDataset, nor of a StatefulDataLoader over one.")
    return sorted(found, key=lambda checkpoint: checkpoint.worker)


def checkpoints_like(own: Checkpoint, state: Any) -> list[Checkpoint]:
    """Return the checkpoints of the same dataset in all workers of a loader's state."""
    alike = (each for each in checkpoints_in(state) if (each.order, each.epoch) == (own.order, own.epoch))
    return list(({each.worker: each for each in alike} | {own.worker: own}).values())


def next_worker(state: Any) -> int:
    """Return the worker whose turn it was in a loader's state, before it is taken modulo their number."""
    return int((state or {}).get("_snapshot", {}).get("_last_yielded_worker_id", -1)) + 1


def has_checkpoints(state: Any) -> bool:
    return any(_marked(state))


def of_one_loader(checkpoints: list[Checkpoint]) -> list[Checkpoint]:
    workers = checkpoints[0].workers
    if [checkpoint.worker for checkpoint in checkpoints] != list(range(workers)):
        raise ConfigError(f"Expected the state of one loader with {workers} workers, found {len(checkpoints)}.")
    return checkpoints


def _marked(state: Any) -> Iterator[Mapping[str, Any]]:
    if isinstance(state, Mapping):
        if _MARK in state:
            yield state
        else:
            for value in state.values():
                yield from _marked(value)
    elif isinstance(state, list | tuple):
        for value in state:
            yield from _marked(value)
