"""`stream`: one rank's samples of one epoch."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from tarloom.streaming.epoch import EpochReader, open_parts
from tarloom.streaming.settings import BatchSize, Location, Output, Settings, Version, check_rank, whole_number
from tarloom.streaming.share import Share


class Stream(itertools.chain[Any]):
    """An iterator of samples, or of lists of them. `len` says how many it gives in all.

    As a `chain`, it takes no step in Python for each sample.
    """

    version: int | dict[str, int]
    """The number of the dataset's version that it reads. For a mix, that of each dataset by its name."""
    _length: int

    @classmethod
    def of(cls, values: Iterator[Any], length: int, version: int | dict[str, int]) -> Self:
        made = cls(values)
        made._length, made.version = length, version
        return made

    def __len__(self) -> int:
        return self._length


def stream(
    output: Output,
    *,
    split: str | None = None,
    version: Version = None,
    where: str | None = None,
    shuffle: int | None = None,
    epoch: int = 0,
    rank: int = 0,
    world_size: int = 1,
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
) -> Stream:
    """Read one epoch of an output folder, or of a mix such as `{"web": 3, "books@v2": 1}`. See docs/stream.md.

    Samples are as `open_dataset` gives them. A dataset with several splits needs `split`, which may be "*" for all.

    The order does not depend on the ranks. A rank gets its positions `start + rank`, `start + rank + world_size` and so
    on. With `drop_last`, which is the default with `shuffle`, all ranks get equally many. To resume, give as `start`
    how many samples all ranks together have taken.

    With `batch_size`, it gives lists. With buckets or a budget, ranks take whole lists in turn.
    """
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
    epoch, (rank, world_size) = whole_number("epoch", epoch), check_rank(rank, world_size)
    reader = EpochReader(open_parts(output, version, storage_options), settings)
    share = Share(reader.remaining(start), rank, world_size, drop_last=settings.drop_last)
    reader.warn_if_too_few(world_size)
    return Stream.of(reader.read(epoch, share), reader.length(share), reader.version)
