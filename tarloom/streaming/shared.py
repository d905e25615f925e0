"""What a `StreamingDataset` shares with its copies in a loader's workers. Importing this module needs PyTorch."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.utils.data

_MAX_WORKERS = 1024
_MARKS = 1 << 24
_UNSET = -1


class Shared:
    """Tensors in shared memory. A pickle or a deep copy gets memory of its own."""

    def __init__(self, epoch: int, versions: Sequence[int]) -> None:
        self.versions = torch.tensor(versions)
        self.chosen_epoch = torch.tensor(_UNSET)
        self.is_read_by_workers = torch.tensor(False)
        self._passes = torch.full((_MAX_WORKERS,), epoch * _MARKS)
        """For each worker, its next epoch and a mark of its last pass, in one number so that they change together."""
        self.__setstate__(self.__dict__)

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update({name: tensor.share_memory_() for name, tensor in state.items()})

    @property
    def counts_passes(self) -> bool:
        """Whether each pass is the next epoch, since `set_epoch` has chosen none."""
        return bool(self.chosen_epoch == _UNSET)

    def next_of(self, worker: int) -> int:
        return int(self._passes[worker]) // _MARKS

    def epochs(self) -> tuple[int, int]:
        """Return the epoch of the latest pass, and that of the next. Before any pass, both are the next."""
        following, mark = divmod(int(self._passes.max()), _MARKS)
        chosen = int(self.chosen_epoch)
        return (following - bool(mark), following) if chosen == _UNSET else (chosen, chosen)

    def go_on_with(self, epoch: int) -> None:
        self._passes.fill_(epoch * _MARKS)
        self.is_read_by_workers.fill_(False)

    def begin_pass(self, wanted: int | None, skipped: int) -> int:
        """Return the epoch of a new pass, which is the same in all its workers, whichever starts first.

        It is `wanted`, or else the next. The first pass of all comes after so many `skipped` epochs.
        """
        info = torch.utils.data.get_worker_info()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        mark = 1 + ((info.seed - info.id) % (_MARKS - 1) if info else 0)
        epoch, latest_mark = divmod(int(self._passes.max()), _MARKS)
        if latest_mark == mark and self.next_of(worker) < epoch:  # Another worker has begun this pass.
            epoch -= 1
        elif not latest_mark:
            epoch += skipped
        if wanted is not None:
            epoch = wanted
        if not self.counts_passes:
            epoch = int(self.chosen_epoch)
        self._passes[worker::workers] = (epoch + 1) * _MARKS + mark  # The next loader may have more workers.
        self.is_read_by_workers.fill_(info is not None)
        return epoch
