"""`open_dataset`: random access to an output folder, in any format, without Beam."""

import itertools
import operator
import os
from collections.abc import Callable, Iterator, Mapping
from typing import Any, SupportsIndex

from tarloom.dataset.manifest import Manifest
from tarloom.dataset.samples import SampleReader
from tarloom.dataset.versions import VersionName, open_version
from tarloom.errors import ConfigError, DataError
from tarloom.formats.base import Cell, Stored
from tarloom.formats.cells import info_of, value_of
from tarloom.model import Shard
from tarloom.storage import urls
from tarloom.storage.folder import Folder
from tarloom.wording import plural, printable, quote, quote_some

Values = dict[str, Any]

ALL_SPLITS = "*"


def with_id(id: str, values: Values) -> Values:
    """Add the id to a sample's values, under tarloom's name for it and WebDataset's."""
    return {"id": id, "__key__": id} | values


def folder_at(output: str | os.PathLike[str], storage_options: Mapping[str, Any] | None) -> Folder:
    return Folder(urls.absolute(os.fspath(output)), dict(storage_options or {}))


def shards_of(manifest: Manifest, split: str | None) -> list[Shard]:
    if split is None or split == ALL_SPLITS:
        return list(manifest.shards)
    shards = [shard for shard in manifest.shards if shard.split == split]
    if not shards:
        raise ConfigError(f"The dataset has no split {quote(split)}. Its splits are {_listed_splits(manifest)}.")
    return shards


def shards_for_trainer(manifest: Manifest, split: str | None) -> list[Shard]:
    """Like `shards_of`, but several splits must be asked for, so that no held-out sample is trained on by mistake."""
    if split is None and len({shard.split for shard in manifest.shards}) > 1:
        raise ConfigError(
            f"The dataset has the splits {_listed_splits(manifest)}. "
            f'Choose one with split=, or give split="{ALL_SPLITS}" for all.'
        )
    return shards_of(manifest, split)


def _listed_splits(manifest: Manifest) -> str:
    return quote_some(dict.fromkeys(shard.split for shard in manifest.shards), 20)


class Dataset:
    """The samples of an output folder, in the order of its shards. It can be pickled, and shared by threads."""

    def __init__(self, folder: Folder, manifest: Manifest, split: str | None, decode: bool, allow_pickle: bool) -> None:
        self._folder, self._decode, self._allow_pickle = folder, decode, allow_pickle
        self._manifest = manifest
        self._shards = shards_of(self._manifest, split)
        self._starts = list(itertools.accumulate((shard.samples for shard in self._shards), initial=0))
        self._open: SampleReader | None = None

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
        for number, shard in enumerate(self._shards):
            for id, cells in self._reader().scan(number):
                yield with_id(id, self._convert_cells(shard, id, cells, self._value))

    def __getitem__(self, index: SupportsIndex) -> Values:
        """Return the sample's fields by name, with its id as `id` and `__key__`."""
        shard, id, cells = self._sample(index, is_all_wanted=True)
        return with_id(id, self._convert_cells(shard, id, cells, self._value))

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
        shard, id, cells = self._sample(index, is_all_wanted=False)
        infos = self._convert_cells(shard, id, cells, lambda name, cell: info_of(cell, self._manifest.fields.get(name)))
        return with_id(id, infos) | {"id": id, "split": shard.split}

    def _value(self, name: str, cell: Cell) -> Any:
        if self._decode:
            return value_of(cell, self._manifest.fields.get(name), allow_pickle=self._allow_pickle)
        return cell.whole() if isinstance(cell, Stored) else cell

    def _convert_cells(
        self, shard: Shard, id: str, cells: dict[str, Cell], convert: Callable[[str, Cell], Any]
    ) -> Values:
        values = {}
        for name, cell in cells.items():
            try:
                values[name] = convert(name, cell)
            except DataError as error:
                place = f"{self._folder}/{printable(shard.path)}, sample {quote(id)}, field {quote(name)}"
                raise DataError(f"{place}: {error}. Check the dataset with tarloom verify.") from None
        return values

    def _sample(self, index: SupportsIndex, is_all_wanted: bool) -> tuple[Shard, str, dict[str, Cell]]:
        position = operator.index(index)
        if not -len(self) <= position < len(self):
            raise IndexError(f"There is no sample {position} in a dataset of {len(self):,}.")
        reader = self._reader()
        number, row = reader.index.locate(position % len(self))
        return self._shards[number], *reader.sample(number, row, is_all_wanted=is_all_wanted)

    def _reader(self) -> SampleReader:
        # After a fork, the parent may remove its unpacked shards at any time.
        if self._open is None or self._open.process != os.getpid():
            self._open = SampleReader(self._folder, self._manifest, self._shards)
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
