"""Finds out which loader and which trainer are reading a dataset.

PyTorch tells a dataset neither its loader's batch size, nor that accelerate divides it among the ranks, nor that
Lightning resumes. All three decide which samples are right. So this module looks for those objects among the callers,
and imports none of their packages. A forked worker has the callers of its parent.
"""

import inspect
from collections.abc import Iterator
from types import FrameType
from typing import Any, Literal, NamedTuple

_PACKAGES = ("torch.utils.data.", "torchdata.", "accelerate.", "transformers.", "lightning.", "pytorch_lightning.")


class Division(NamedTuple):
    """How accelerate hands each process a part of what the dataset gives."""

    processes: int
    batch_size: int
    """Of one process."""
    process: int | None = None
    """This process's part of each round of batches. None if one process reads for all."""
    is_direct: bool = False
    """Whether no other dataset lies between accelerate and this one."""
    drops_last: bool = False
    loses_batches: bool = False
    """Whether the loader's state counts batches that no process has got yet."""


class Fit(NamedTuple):
    """Lightning's training loop."""

    epoch: int
    saved_batches: int
    """If a pass begins only to give a state, since the one that had got so far into its epoch has been closed."""
    resumes_mid_epoch: bool
    resumes_after_epoch: bool
    wraps_up: bool
    """Whether it first finishes that epoch, with a pass of its own. It would end that after one batch."""
    withheld: list[Any]
    """The loaders' states in the checkpoint, if Lightning has not loaded them since it takes the epoch for finished."""


class Callers(NamedTuple):
    batch_size: int | None = None
    """The loader's, or 1 if it makes no batches. None if no loader is calling."""
    state: Any = None
    """What a `StatefulDataLoader` is resuming from, with the states of all its workers."""
    replays: bool = False
    """Whether that loader resumes by skipping batches, since its dataset wraps this one and has no state."""
    division: Division | None = None
    accelerate: Literal["iterates", "sets_epoch"] | None = None
    is_transformers: bool = False
    fit: Fit | None = None

    def ends_stored_pass(self, has_workers: bool) -> bool:
        """Return whether the loader drops the pass that it is resuming, and begins another at once.

        One without workers is told to, since after a short batch it would ask the dataset for no more.
        """
        if not self.state:
            return False
        if not has_workers:
            self.state["_iterator_finished"] = True
        return bool(self.state.get("_iterator_finished"))


def find_callers(dataset: object, world_size: int) -> Callers:
    found, is_evaluating = Callers(), False
    for function, caller, classes in _methods():
        if "DataLoader" in classes and found.batch_size is None:
            state = getattr(caller, "next_iter_state", None)
            replays = bool(state) and not hasattr(caller.dataset, "load_state_dict")
            found = found._replace(batch_size=caller.batch_size or 1, state=state, replays=replays)
        if classes & {"DataLoaderDispatcher", "DataLoaderShard"}:
            role: Any = "iterates" if function == "__iter__" else found.accelerate or "sets_epoch"
            found = found._replace(accelerate=role, division=_division(caller, classes, dataset, world_size))
        elif "IterableDatasetShard" in classes:
            found = found._replace(division=_division_by_shard(caller, dataset))
        elif "Trainer" in classes and hasattr(caller, "accelerator") and hasattr(caller, "args"):
            found = found._replace(is_transformers=True)
        elif classes & {"_EvaluationLoop", "_PredictionLoop"}:
            is_evaluating = True
        elif "_FitLoop" in classes and not (is_evaluating or found.fit):
            found = found._replace(fit=_fit(caller, function))
    return found


def _methods() -> Iterator[tuple[str, Any, set[str]]]:
    """Yield each calling method of those packages, the innermost first, with its object and that one's classes."""
    frame: FrameType | None = inspect.currentframe()
    while frame:
        if str(frame.f_globals.get("__name__")).startswith(_PACKAGES) and "self" in frame.f_code.co_varnames:
            caller = frame.f_locals.get("self")
            yield frame.f_code.co_name, caller, {each.__name__ for each in type(caller).__mro__}
        frame = frame.f_back


def _division(loader: Any, classes: set[str], dataset: object, world_size: int) -> Division | None:
    if "DataLoaderShard" in classes:
        is_shard = type(loader.dataset).__name__ == "IterableDatasetShard"
        return _division_by_shard(loader.dataset, dataset) if is_shard else None
    # A stateful loader starts its first pass while it is being made, before it has these attributes.
    processes = loader.state.num_processes if hasattr(loader, "state") else world_size
    loses_batches = loader.use_stateful_dataloader and not getattr(loader, "split_batches", True)
    return Division(processes, loader.batch_size or 1, loses_batches=loses_batches) if processes > 1 else None


def _division_by_shard(shard: Any, dataset: object) -> Division:
    size = (shard.batch_size or 1) // (shard.num_processes if shard.split_batches else 1)
    return Division(shard.num_processes, size, shard.process_index, shard.dataset is dataset, shard.drop_last)


def _fit(loop: Any, function: str) -> Fit:
    epochs, batches = loop.epoch_progress.current, loop.epoch_loop.batch_progress
    is_resuming = getattr(loop, "is_resuming", loop.restarting)
    has_ended = is_resuming and batches.is_last_batch
    # A checkpoint may be saved after an epoch's last batch, before Lightning has counted that epoch.
    is_uncounted = epochs.started > epochs.processed or batches.current.completed < batches.current.processed
    # After the first epoch, Lightning drops the pass with which it sets a new loader up.
    is_dropped = function == "setup_data" and epochs.processed > 0 and not is_resuming
    is_saving = function == "on_save_checkpoint" and not batches.is_last_batch
    return Fit(
        epoch=epochs.processed + (has_ended and is_uncounted) - is_dropped,
        saved_batches=batches.current.ready if is_saving else 0,
        resumes_mid_epoch=is_resuming and batches.current.ready > 0 and not has_ended,
        resumes_after_epoch=has_ended,
        wraps_up=has_ended and loop.restarting and batches.current.completed == batches.current.processed,
        withheld=getattr(loop, "_combined_loader_states_to_load", []) if is_resuming else [],
    )
