"""`StreamingDataset`: a stream for PyTorch's loaders. Importing this module needs PyTorch."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import msgspec
import torch
import torch.distributed
import torch.utils.data

from tarloom.errors import ConfigError
from tarloom.streaming.checkpoint import Checkpoint, checkpoints_in
from tarloom.streaming.epoch import EpochReader, check_rank, whole_number
from tarloom.streaming.share import Remaining

__all__ = ["StreamingDataset"]

_MAX_WORKERS = 1024
_UNSET = -1


class _Resumption(NamedTuple):
    """Where the next pass starts."""

    checkpoint: Checkpoint
    taken: list[int] | None
    """By each worker of the stopped loader. None where each worker was given only its own state."""


class StreamingDataset(torch.utils.data.IterableDataset):  # type: ignore[misc]
    """The order of `tarloom.stream`, divided among ranks and a loader's workers. It takes the same arguments.

    `rank` and `world_size` default to those of `torch.distributed`, or else to the variables RANK and WORLD_SIZE.
    With `batch_size`, give the loader `batch_size=None`.
    """

    def __init__(
        self,
        output: str | os.PathLike[str],
        *,
        split: str | None = None,
        version: int | str | None = None,
        shuffle: int | None = None,
        epoch: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        start: int = 0,
        decode: bool = True,
        fields: Iterable[str] | None = None,
        batch_size: int | None = None,
        allow_pickle: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        self._reader = EpochReader(
            output,
            split=split,
            version=version,
            shuffle=shuffle,
            decode=decode,
            fields=fields,
            batch_size=batch_size,
            allow_pickle=allow_pickle,
            storage_options=storage_options,
        )
        if (rank is None) != (world_size is None):
            raise ConfigError("Give both rank and world_size, or neither.")
        self._given_rank = None if rank is None or world_size is None else check_rank(rank, world_size)
        self._first_epoch = self._default_epoch = whole_number("epoch", epoch)
        self._first_positions, self._order = self._reader.remaining(start), self._reader.order_id()
        self._resumption: _Resumption | None = None
        self._progress: Checkpoint | None = None
        # In shared memory, since workers have copies of the dataset, and persistent ones keep them.
        self._chosen_epoch = torch.tensor(_UNSET).share_memory_()
        self._loaded_counts = torch.full((_MAX_WORKERS,), _UNSET).share_memory_()
        self._is_read_by_workers = torch.tensor(False).share_memory_()
        self._reader.warn_if_too_few(self._rank()[1])

    @property
    def version(self) -> int:
        """The version of the dataset that it reads."""
        return self._reader.version

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has no process group to ask.
        return self.__dict__ | {"_given_rank": self._given_rank or _rank_in_group()}

    def _rank(self) -> tuple[int, int]:
        found = self._given_rank or _rank_in_group()
        return found or check_rank(int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1)))

    @property
    def epoch(self) -> int:
        """That of `set_epoch`, or before any such call, that of a loaded state or of the constructor."""
        return self._default_epoch if self._chosen_epoch == _UNSET else int(self._chosen_epoch)

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the next pass. Any other epoch than that of a loaded state starts from its beginning."""
        self._chosen_epoch.fill_(whole_number("epoch", epoch))
        if self._resumption and self._resumption.checkpoint.epoch != epoch:
            self._resumption = None
        if self._progress and self._progress.epoch != epoch:
            self._progress = None

    def __len__(self) -> int:
        """Return how many samples or batches this rank gets in a whole epoch, or from `start` in the first."""
        return self._reader.length(self._positions_of_epoch(), self._rank()[1])

    def _positions_of_epoch(self) -> Remaining:
        return self._first_positions if self.epoch == self._first_epoch else self._reader.remaining(0)

    def __iter__(self) -> Iterator[Any]:
        self._is_read_by_workers.fill_(torch.utils.data.get_worker_info() is not None)
        resumption, self._resumption = self._resumption, None
        if resumption and resumption.checkpoint.epoch != self.epoch:  # A loader hands over its state after `set_epoch`.
            resumption = None
        self._progress = resumption.checkpoint if resumption else self._beginning()
        if resumption and resumption.taken is not None:
            self._progress, resumption = self._continuation(resumption), None
        return self._read(self._progress, resumption)

    def _read(self, progress: Checkpoint, resumption: _Resumption | None) -> Iterator[Any]:
        if resumption:  # Only now: a loader asks for the first sample once all its workers have loaded their states.
            progress = self._progress = self._continuation(resumption)
        share = progress.share(self._rank()[0])
        for value in self._reader.read(progress.epoch, share, progress.taken):
            progress.taken = min(share.length, progress.taken + share.batch_size)
            yield value

    def _beginning(self) -> Checkpoint:
        return self._dealt(self.epoch, self._positions_of_epoch())

    def _dealt(self, epoch: int, remaining: Remaining, first_worker: int = 0) -> Checkpoint:
        """Return the state of this worker before it has taken any of `remaining`."""
        info = torch.utils.data.get_worker_info()
        return Checkpoint(
            order=self._order,
            epoch=epoch,
            start=remaining.start,
            stop=remaining.stop,
            pending=list(remaining.pending),
            world_size=self._rank()[1],
            workers=info.num_workers if info else 1,
            batch_size=self._reader.items_per_batch,
            first_worker=first_worker,
            worker=info.id if info else 0,
        )

    def _continuation(self, resumption: _Resumption) -> Checkpoint:
        saved, taken = resumption
        if taken is not None:
            return self._dealt(saved.epoch, saved.left_after(taken)[0])
        if (saved.world_size, saved.batch_size) == (self._rank()[1], self._reader.items_per_batch):
            return saved  # So that the loader makes the very same batches.
        taken = self._loaded_counts[: saved.workers].tolist()
        if _UNSET in taken:
            raise ConfigError("Only some workers were given a state. Give the loader's state to the dataset itself.")
        return self._dealt(saved.epoch, *saved.left_after(taken))

    def state_dict(self) -> dict[str, Any]:
        """Return the progress of the current pass, as plain values. It is the same on all ranks."""
        if self._resumption and self._resumption.taken is not None:
            progress = self._continuation(self._resumption)
        elif self._is_read_by_workers and torch.utils.data.get_worker_info() is None:
            raise ConfigError(
                "A loader's workers read copies of this dataset, so it does not know their progress. Save the state "
                "of torchdata's StatefulDataLoader, or count the samples and resume with start."
            )
        else:
            progress = self._progress or self._beginning()
        return dict(msgspec.to_builtins(progress))

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Let the next pass go on from a state of this class, or of a `StatefulDataLoader` with any workers."""
        checkpoints, info = checkpoints_in(state), torch.utils.data.get_worker_info()
        saved = checkpoints[0]
        if any(checkpoint.order != self._order for checkpoint in checkpoints):
            raise ConfigError(
                "This state is of another order: the dataset's samples, split or shuffle have changed, or with "
                "buckets, batch_size. Start a new epoch without it."
            )
        if info and len(checkpoints) == 1 and (saved.worker, saved.workers) == (info.id, info.num_workers):
            self._loaded_counts[info.id] = saved.taken
            self._resumption = _Resumption(saved, None)
        elif [checkpoint.worker for checkpoint in checkpoints] == list(range(saved.workers)):
            self._resumption = _Resumption(saved, [checkpoint.taken for checkpoint in checkpoints])
        else:
            raise ConfigError(
                f"Expected the state of one loader with {saved.workers} workers, found {len(checkpoints)}."
            )
        self._default_epoch = saved.epoch


def _rank_in_group() -> tuple[int, int] | None:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return None
