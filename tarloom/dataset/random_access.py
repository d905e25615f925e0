"""`open_dataset`: random access to an output folder, in any format, without Beam."""

import itertools
import operator
import os
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any, SupportsIndex

from tarloom.dataset.manifest import Manifest
from tarloom.dataset.reader import Converters, Reader, Values, folder_at, shards_of
from tarloom.dataset.versions import VersionName, open_version
from tarloom.formats.cells import info_of
from tarloom.formats.stored import Cell, Kind
from tarloom.storage.folder import Folder
from tarloom.wording import plural


class Dataset:
    """The samples of an output folder, in the order of its shards. It can be pickled, and shared by threads."""

    def __init__(self, folder: Folder, manifest: Manifest, split: str | None, decode: bool, allow_pickle: bool) -> None:
        self._folder, self._decode, self._allow_pickle = folder, decode, allow_pickle
        self._manifest = manifest
        self._shards = shards_of(self._manifest, split)
        self._starts = list(itertools.accumulate((shard.samples for shard in self._shards), initial=0))
        self._open: Reader | None = None

    @property
    def version(self) -> int:
        """The version that was opened. Later changes to the folder do not change what this reads."""
        return self._manifest.version

    def __repr__(self) -> str:
        return f"<tarloom dataset of {plural(len(self), 'sample')} in {self._folder}>"

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_open": None}

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Values]:
        reader = self._reader()
        for number in range(len(self._shards)):
            for batch in reader.scan(number):
                yield from reader.samples(batch, [number] * len(batch), self._converters())

    def __getitem__(self, index: SupportsIndex) -> Values:
        """Return the sample's fields by name, with its id as `id` and `__key__`."""
        reader, (number, row) = self._reader(), self._place(index)
        return next(reader.samples(reader.fetch_range(number, row, row + 1), [number], self._converters()))

    def get(self, id: str) -> Values | None:
        """Return the sample with this id, or None if there is none."""
        if not isinstance(id, str):
            raise TypeError(f"An id is a str, not {type(id).__name__}. For a sample by position, use dataset[i].")
        position = self._reader().index.find(id)
        return None if position is None else self[position]

    def getinfo(self, index: SupportsIndex) -> Values:
        """Return `id`, `split`, and the values of text, int and JSON fields, without decoding any other.

        Each of those others is an object with `shape`, `dtype` and `nbytes`.
        """
        reader, (number, row) = self._reader(), self._place(index)
        batch = reader.fetch_range(number, row, row + 1, lazily=True)
        infos = next(reader.samples(batch, [number], self._describer))
        return infos | {"id": batch.ids[0], "split": self._shards[number].split}

    def _describer(self, kind: Kind) -> Callable[[Cell], Any]:
        return partial(info_of, ext=kind[1], field=self._manifest.fields.get(kind[0]), limits=self._reader().limits)

    def _converters(self) -> Converters | None:
        return self._reader().decoders(self._allow_pickle) if self._decode else None

    def _place(self, index: SupportsIndex) -> tuple[int, int]:
        position = operator.index(index)
        if not -len(self) <= position < len(self):
            raise IndexError(f"There is no sample {position} in a dataset of {len(self):,}.")
        return self._reader().index.locate(position % len(self))

    def _reader(self) -> Reader:
        # After a fork, the parent may remove its unpacked shards at any time.
        if self._open is None or self._open.process != os.getpid():
            self._open = Reader(self._folder, self._manifest, self._shards)
        return self._open


def open_dataset(
    output: str | os.PathLike[str],
    *,
    split: str | None = None,
    version: VersionName | None = None,
    decode: bool = True,
    allow_pickle: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """Open an output folder, or one split of it. The result also serves as a map-style PyTorch dataset.

    `version` is a number or a tag, and may also follow the folder's name after `@`. The default is the latest.
    Without `decode`, a field is what the shard stores: bytes, or in TFRecord and Parquet also an array or an int.
    A pickled payload stays bytes unless `allow_pickle` is set.
    """
    return Dataset(*open_version(folder_at(output, storage_options), version), split, decode, allow_pickle)
