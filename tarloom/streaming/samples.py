"""`stream`: one rank's samples of one epoch."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from tarloom.streaming.epoch import EpochReader, check_rank, whole_number
from tarloom.streaming.share import Share


class Stream(Iterator[Any]):
    """An iterator of samples, or of lists of them. `len` says how many it gives in all."""

    def __init__(self, values: Iterator[Any], length: int, version: int) -> None:
        self._values, self._length = values, length
        self.version = version
        """The number of the dataset's version that it reads."""

    def __len__(self) -> int:
        return self._length

    def __next__(self) -> Any:
        return next(self._values)


def stream(
    output: str | os.PathLike[str],
    *,
    split: str | None = None,
    version: int | str | None = None,
    shuffle: int | None = None,
    epoch: int = 0,
    rank: int = 0,
    world_size: int = 1,
    start: int = 0,
    decode: bool = True,
    fields: Iterable[str] | None = None,
    batch_size: int | None = None,
    allow_pickle: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Stream:
    """Read one epoch of an output folder, or of one split. Samples are as `open_dataset` gives them.

    A dataset with several splits needs `split`, which may be "*" for all. `version` is as in `open_dataset`.

    The order depends only on the dataset, `split`, the seed `shuffle` and `epoch`. A rank gets its positions
    `start + rank`, `start + rank + world_size` and so on, and all ranks get equally many. To resume, give as `start`
    how many samples all ranks together have taken.

    With `batch_size`, it gives lists. If the dataset has buckets, each list is of one, and ranks take lists in turn.
    """
    reader = EpochReader(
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
    share = Share(reader.remaining(start), *check_rank(rank, world_size))
    reader.warn_if_too_few(share.world_size)
    length = reader.length(share.remaining, share.world_size)
    return Stream(reader.read(whole_number("epoch", epoch), share), length, reader.version)
