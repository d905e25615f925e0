"""`StreamingDataset`: a stream for PyTorch's loaders. Importing this module needs PyTorch."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec
import torch
import torch.distributed
import torch.utils.data

from tarloom.errors import ConfigError, TarloomWarning
from tarloom.streaming.checkpoint import (
    Checkpoint,
    checkpoints_in,
    checkpoints_like,
    has_checkpoints,
    next_worker,
    of_one_loader,
)
from tarloom.streaming.deal import Deal
from tarloom.streaming.epoch import EpochReader, open_parts
from tarloom.streaming.frameworks import Callers, Fit, find_callers
from tarloom.streaming.settings import BatchSize, Location, Output, Settings, Version, check_rank, whole_number
from tarloom.streaming.share import Remaining
from tarloom.streaming.shared import Shared

__all__ = ["StreamingDataset"]


class StreamingDataset(torch.utils.data.IterableDataset):  # type: ignore[misc]
    """The order of `tarloom.stream`, divided among ranks and a loader's workers. It takes the same arguments.

    Each pass is the next epoch, unless `set_epoch` is used. `rank` and `world_size` default to those of
    `torch.distributed`, or else to the variables RANK and WORLD_SIZE. With `batch_size`, give the loader
    `batch_size=None`.
    """

    def __init__(
        self,
        output: Output,
        *,
        split: str | None = None,
        version: Version = None,
        where: str | None = None,
        shuffle: int | None = None,
        epoch: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
        start: int = 0,
        drop_last: bool | None = None,
        readers: int | None = None,
        decode: bool = True,
        fields: Iterable[str] | None = None,
        batch_size: BatchSize = None,
        cache_dir: Location | None = None,
        cache_size: int | str | None = None,
        allow_pickle: bool = False,
        storage_options: Mapping[str, Any] | None = None,
    ) -> None:
        settings = Settings.checked(
            split=split,
            shuffle=shuffle,
            where=where,
            batch_size=batch_size,
            drop_last=drop_last,
            readers=readers,
            fields=fields,
            decode=decode,
            allow_pickle=allow_pickle,
            cache_dir=cache_dir,
            cache_size=cache_size,
        )
        if (rank is None) != (world_size is None):
            raise ConfigError("Give both rank and world_size, or neither.")
        self._given_rank = None if rank is None or world_size is None else check_rank(rank, world_size)
        self._opened = EpochReader(open_parts(output, version, storage_options), settings)
        self._first_epoch, self._start = whole_number("epoch", epoch), start
        self._opened.remaining(start)
        self._shared = Shared(self._first_epoch, self._opened.versions)
        self._loaded: list[Checkpoint] = []
        self._next_worker = 0
        """Whose turn it was when `_loaded` was saved."""
        self._progress: Checkpoint | None = None
        self._has_ended = self._follows_loader = False
        self._pass_in: int | None = None
        """The process of the last pass."""
        self._parent: tuple[Callers, tuple[int, int] | None] = Callers(), None
        self._opened.warn_if_too_few(self._rank()[1])

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has neither the callers nor the process group to ask.
        return self.__dict__ | {"_parent": (self._callers(), _rank_in_group())}

    @property
    def _reader(self) -> EpochReader:
        """It keeps to the versions of a state, also if only a worker has loaded that."""
        self._opened = self._opened.at_versions(self._shared.versions.tolist())
        return self._opened

    @property
    def version(self) -> int | dict[str, int]:
        """The version of the dataset that it reads. For a mix, that of each dataset by its name."""
        return self._reader.version

    @property
    def epoch(self) -> int:
        """That of `set_epoch`, or else of the latest pass, a loaded state or the constructor."""
        return self._shared.epochs()[0]

    def _known_rank(self) -> tuple[int, int] | None:
        inherited = self._parent[1] if torch.utils.data.get_worker_info() else None
        return self._given_rank or _rank_in_group() or inherited

    def _rank(self) -> tuple[int, int]:
        return self._known_rank() or check_rank(int(os.environ.get("RANK", 0)), int(os.environ.get("WORLD_SIZE", 1)))

    def _callers(self) -> Callers:
        found = find_callers(self, (_rank_in_group() or (0, 1))[1])
        return self._parent[0] if found.batch_size is None and torch.utils.data.get_worker_info() else found

    def _deal(self, callers: Callers) -> Deal:
        return Deal.under(callers, self._reader.settings, *self._rank(), is_given=self._given_rank is not None)

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of all passes until the next call. A loaded state holds only if it is of this epoch."""
        epoch, callers = whole_number("epoch", epoch), self._callers()
        # accelerate's loader counts its passes from 0, whatever the dataset was told, unless it is told itself.
        if callers.accelerate == "iterates" and not self._follows_loader:
            return
        self._follows_loader = callers.accelerate is not None
        epoch += self._first_epoch if callers.is_transformers and callers.accelerate else 0
        self._shared.chosen_epoch.fill_(epoch)
        if self._loaded and self._loaded[0].epoch != epoch:
            self._loaded = []
        if self._progress and self._progress.epoch != epoch:
            self._progress = None

    def __len__(self) -> int:
        """Return how many samples or batches this rank gets in a whole epoch, or from `start` in the first."""
        deal = self._deal(self._callers())
        share = self._beginning(self._shared.epochs()[1], deal).share(deal.rank)
        return self._reader.length(share) * deal.parts

    def __iter__(self) -> Iterator[Any]:
        callers, info = self._callers(), torch.utils.data.get_worker_info()
        is_persistent, self._pass_in = info is not None and self._pass_in == os.getpid(), os.getpid()
        fit = None if is_persistent else callers.fit  # A persistent worker keeps the callers of its first pass.
        deal = self._deal(callers)
        if deal.world_size > 1 and not (self._known_rank() or "RANK" in os.environ):
            raise ConfigError(
                "WORLD_SIZE is set, but neither RANK nor a process group tells the rank. "
                "Write StreamingDataset(..., rank=rank, world_size=world_size)."
            )
        if fit and fit.saved_batches:
            per_batch = 1 if info else deal.batch_size  # Without workers, a state counts single samples.
            progress = self._beginning(self.epoch, deal).after(fit.saved_batches * per_batch)
        else:
            progress = self._begin_pass(callers._replace(fit=fit), deal, is_persistent)
        self._progress, self._has_ended = progress, False
        return deal.spaced(self._read(progress, deal))

    def _begin_pass(self, callers: Callers, deal: Deal, is_persistent: bool) -> Checkpoint:
        fit, info = callers.fit, torch.utils.data.get_worker_info()
        withheld = [state for state in fit.withheld if has_checkpoints(state)] if fit else []
        if len(withheld) == 1:
            self._load(checkpoints_in(withheld[0]), next_worker(withheld[0]))
        loaded, self._loaded, is_shuffled = self._loaded, [], self._reader.settings.shuffle is not None
        if callers.replays and not (loaded or is_persistent) and self._shared.counts_passes and is_shuffled:
            raise ConfigError(
                "The loader's state lacks the epoch, since another dataset or accelerate wraps this one. Before each "
                "epoch, call dataset.set_epoch(epoch), or on accelerate's loader, loader.set_epoch(epoch)."
            )
        # A worker also inherits a state that was given to the dataset itself, which an earlier pass may have used.
        wanted = loaded[0].epoch if loaded and (callers.state or withheld) else None
        if info and is_persistent and wanted is None:  # Under a dataset that cycles, others may be epochs ahead.
            wanted = self._shared.next_of(info.id)
        if fit:
            self._check_lightning(fit, deal, loaded)
            is_spent = any(checkpoint.taken or checkpoint.start == checkpoint.stop for checkpoint in loaded)
            if fit.wraps_up:
                following = loaded[0].epoch + is_spent if loaded else self._first_epoch + fit.epoch
                return self._dealt(self._shared.begin_pass(max(0, following - 1), 0), Remaining(0, 0), deal)
            if wanted is not None and fit.resumes_after_epoch and is_spent and not callers.ends_stored_pass(bool(info)):
                wanted += 1
        # Under Lightning, a dataset may be made anew for each epoch, or resume without a state.
        epoch = self._shared.begin_pass(wanted, skipped=fit.epoch if fit and not loaded else 0)
        first_worker = next_worker(callers.state) % info.num_workers if info and loaded and not is_persistent else 0
        if loaded and loaded[0].epoch == epoch:
            return self._continuation(loaded, deal, first_worker)
        return self._beginning(epoch, deal, first_worker)

    def _check_lightning(self, fit: Fit, deal: Deal, loaded: list[Checkpoint]) -> None:
        """Lightning counts an epoch's batches itself."""
        advice = "Write StatefulDataLoader(dataset, ...), from torchdata, whose state Lightning keeps in checkpoints."
        if self._start:
            raise ConfigError(f"Lightning would take the length from start on for that of all epochs. {advice}")
        if fit.resumes_mid_epoch and not loaded:
            raise ConfigError(f"This checkpoint is from the middle of an epoch, and lacks the loader's state. {advice}")
        if fit.resumes_mid_epoch and deal.world_size > loaded[0].world_size:
            raise ConfigError(
                "With more ranks, Lightning would end this epoch early. "
                f"Finish it with {loaded[0].world_size}, or resume from the end of an epoch."
            )

    def _read(self, progress: Checkpoint, deal: Deal) -> Iterator[Any]:
        reader, share = self._reader, progress.share(deal.rank)
        length = share.length
        for value in reader.read(progress.epoch, share, progress.taken):
            progress.taken = min(length, progress.taken + reader.items_per_batch)
            yield value
        if progress is self._progress:
            self._has_ended = True

    def _beginning(self, epoch: int, deal: Deal, first_worker: int = 0) -> Checkpoint:
        remaining = self._reader.remaining(self._start if epoch == self._first_epoch else 0)
        return self._dealt(epoch, deal.trimmed(remaining), deal, first_worker)

    def _dealt(self, epoch: int, remaining: Remaining, deal: Deal, first_worker: int = 0) -> Checkpoint:
        """Return the state of this worker before it has taken any of `remaining`."""
        reader, info = self._reader, torch.utils.data.get_worker_info()
        return Checkpoint(
            order=reader.order_id,
            versions=reader.versions,
            epoch=epoch,
            start=remaining.start,
            stop=remaining.stop,
            pending=list(remaining.pending),
            world_size=deal.world_size,
            workers=info.num_workers if info else 1,
            batch_size=reader.items_per_batch * (deal.batch_size if info else 1),
            drop_last=reader.settings.drop_last,
            first_worker=first_worker,
            worker=info.id if info else 0,
        )

    def _continuation(self, loaded: list[Checkpoint], deal: Deal, first_worker: int = 0) -> Checkpoint:
        saved, taken = loaded[0], [checkpoint.taken for checkpoint in loaded]
        if saved.tarloom_stream == 1:
            return self._dealt(saved.epoch, deal.trimmed(self._reader.remaining(0)), deal, first_worker)
        fresh = self._dealt(saved.epoch, deal.trimmed(saved.left_after(taken)), deal, first_worker)
        if fresh.shape != saved.shape:
            return fresh
        # The loader makes the very same batches if the worker that it asks first goes on for the one that was next.
        shift = self._next_worker - first_worker
        own = loaded[(fresh.worker + shift) % saved.workers]
        return msgspec.structs.replace(own, worker=fresh.worker, first_worker=(own.first_worker - shift) % own.workers)

    def state_dict(self) -> dict[str, Any]:
        """Return the progress of the current pass, as plain values. Rank 0's serves all ranks."""
        in_worker, progress = torch.utils.data.get_worker_info() is not None, self._progress
        if self._shared.is_read_by_workers and not in_worker:
            raise ConfigError(
                "A loader's workers read copies of this dataset, so it does not know their progress. Save the state "
                "of torchdata's StatefulDataLoader, or count the samples and resume with start."
            )
        if self._loaded:
            progress = self._continuation(self._loaded, self._deal(self._callers()))
        elif progress is None or (self._has_ended and not in_worker and self._goes_on_by_itself()):
            progress = self._beginning(self._shared.epochs()[1], self._deal(self._callers()))
        return dict(msgspec.to_builtins(progress))

    def _goes_on_by_itself(self) -> bool:
        """Whether the state after a pass is the start of the next. A `StatefulDataLoader` takes that step itself."""
        return self._shared.counts_passes and self._callers().batch_size is None

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Let the next pass go on from a state of this class, or of a `StatefulDataLoader` with any workers."""
        # Such a loader gives each worker only its own state, but other ranks or batches need the progress of all.
        whole, info, loaded = self._callers().state, torch.utils.data.get_worker_info(), checkpoints_in(state)
        if info and whole:  # The loader's state may also hold those of other datasets.
            loaded = checkpoints_like(loaded[0], whole)
        self._load(loaded, next_worker(whole or state))
        if not whole:
            self._shared.go_on_with(loaded[0].epoch)

    def _load(self, loaded: list[Checkpoint], worker: int) -> None:
        saved, info = of_one_loader(loaded)[0], torch.utils.data.get_worker_info()
        if saved.tarloom_stream == 1:
            if not (info and info.id):
                message = f"This state is of the order of tarloom 0.2.0, so epoch {saved.epoch} starts again."
                warnings.warn(message, TarloomWarning, stacklevel=3)
        else:
            reader = self._reader.at_versions(saved.versions)
            if saved.order != reader.order_id:
                raise ConfigError(
                    "This state is of another order: version, split, where, shuffle, readers, the mix or the batches "
                    f"have changed, or samples were taken down. Go on without it, with epoch={saved.epoch + 1}."
                )
            self._opened = reader
            self._shared.versions.copy_(torch.tensor(reader.versions))
        self._loaded, self._next_worker = loaded, worker


def _rank_in_group() -> tuple[int, int] | None:
    if torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    return None
