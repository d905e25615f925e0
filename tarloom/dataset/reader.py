"""`open_dataset`: random access to an output folder, in any format, without Beam."""

import bisect
import itertools
import multiprocessing.util
import operator
import os
import threading
from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, SupportsIndex

from tarloom.dataset.manifest import Manifest, format_of, require_manifest
from tarloom.errors import ConfigError, DataError
from tarloom.formats.base import Cell, ShardReader, Stored
from tarloom.formats.cells import info_of, value_of
from tarloom.model import Shard
from tarloom.storage import urls
from tarloom.storage.blob import Blob
from tarloom.storage.folder import Folder
from tarloom.wording import plural, printable, quote, quote_some

Values = dict[str, Any]

_MAX_HEAVY_READERS = 4  # Each holds a row group in memory, or an unpacked shard on disk.
_MAX_INDEXED_SAMPLES = 500_000


def with_id(id: str, values: Values) -> Values:
    """Add the id to a sample's values, under tarloom's name for it and WebDataset's."""
    return {"id": id, "__key__": id} | values


def folder_at(output: str | os.PathLike[str], storage_options: Mapping[str, Any] | None) -> Folder:
    return Folder(urls.absolute(os.fspath(output)), dict(storage_options or {}))


def shards_of(manifest: Manifest, split: str | None) -> list[Shard]:
    shards = [shard for shard in manifest.shards if split in (None, shard.split)]
    if split is not None and not shards:
        known = quote_some(dict.fromkeys(shard.split for shard in manifest.shards), 20)
        raise ConfigError(f"The dataset has no split {quote(split)}. Its splits are {known}.")
    return shards


def stat_shard(folder: Folder, shard: Shard) -> Blob:
    blob = folder.stat(shard.path)
    if blob is None or (blob.ranged and blob.size != shard.bytes):
        found = f"has {blob.size:,} bytes, not {shard.bytes:,}" if blob else "is missing"
        raise DataError(f"{folder}/{printable(shard.path)} {found}. Run its job again to repair it.")
    return blob


def open_shard(folder: Folder, manifest: Manifest, shard: Shard) -> ShardReader:
    reader = format_of(manifest).open(stat_shard(folder, shard), manifest.fields)
    if len(reader) != shard.samples:
        raise DataError(
            f"{folder}/{printable(shard.path)} holds {plural(len(reader), 'sample')}, not {shard.samples:,}."
        )
    return reader


class _OpenShards:
    """An LRU cache of one process's shard readers."""

    def __init__(self, capacity: int) -> None:
        self.process, self._capacity, self._lock = os.getpid(), capacity, threading.Lock()
        self._readers: OrderedDict[int, ShardReader] = OrderedDict()
        # A worker process ends without collecting its objects, which would leave unpacked shards on disk.
        multiprocessing.util.Finalize(self, self._readers.clear, exitpriority=0)

    def get(self, number: int, open: Callable[[], ShardReader]) -> ShardReader:
        with self._lock:
            if number not in self._readers:
                if len(self._readers) >= self._capacity:
                    self._readers.popitem(last=False)
                self._readers[number] = open()
            self._readers.move_to_end(number)
            return self._readers[number]


class Dataset:
    """The samples of an output folder, in the order of its shards. It can be pickled, and shared by threads."""

    def __init__(self, folder: Folder, split: str | None, decode: bool, allow_pickle: bool) -> None:
        self._folder, self._decode, self._allow_pickle = folder, decode, allow_pickle
        self._manifest = require_manifest(folder)
        self._shards = shards_of(self._manifest, split)
        self._starts = list(itertools.accumulate((shard.samples for shard in self._shards), initial=0))
        self._open: _OpenShards | None = None

    def __repr__(self) -> str:
        return f"<tarloom dataset of {plural(len(self), 'sample')} in {self._folder}>"

    def __getstate__(self) -> dict[str, Any]:
        return self.__dict__ | {"_open": None}

    def __len__(self) -> int:
        return self._starts[-1]

    def __iter__(self) -> Iterator[Values]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: SupportsIndex) -> Values:
        """Return the sample's fields by name, with its id as `id` and `__key__`."""
        shard, id, cells = self._sample(index)
        return with_id(id, self._convert_cells(shard, id, cells, self._value))

    def getinfo(self, index: SupportsIndex) -> Values:
        """Return `id`, `split`, and the values of text, int and JSON fields, without decoding any other.

        Each of those others is an object with `shape`, `dtype` and `nbytes`.
        """
        shard, id, cells = self._sample(index)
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

    def _sample(self, index: SupportsIndex) -> tuple[Shard, str, dict[str, Cell]]:
        position = operator.index(index)
        if not -len(self) <= position < len(self):
            raise IndexError(f"There is no sample {position} in a dataset of {len(self):,}.")
        position %= len(self)
        number = bisect.bisect_right(self._starts, position) - 1
        shard = self._shards[number]
        reader = self._open_shards().get(number, lambda: open_shard(self._folder, self._manifest, shard))
        return shard, *reader.sample(position - self._starts[number])

    def _open_shards(self) -> _OpenShards:
        # After a fork, the parent may remove its unpacked shards at any time.
        if self._open is None or self._open.process != os.getpid():
            is_heavy = self._manifest.compress or format_of(self._manifest).has_heavy_readers
            indexed = 0 if is_heavy else _MAX_INDEXED_SAMPLES * len(self._shards) // len(self)
            self._open = _OpenShards(max(_MAX_HEAVY_READERS, indexed))
        return self._open


def open_dataset(
    output: str | os.PathLike[str],
    *,
    split: str | None = None,
    decode: bool = True,
    allow_pickle: bool = False,
    storage_options: Mapping[str, Any] | None = None,
) -> Dataset:
    """Open an output folder, or one split of it. The result also serves as a map-style PyTorch dataset.

    Without `decode`, a field is what the shard stores: bytes, or in TFRecord and Parquet also an array or an int.
    A pickled payload stays bytes unless `allow_pickle` is set.
    """
    return Dataset(folder_at(output, storage_options), split, decode, allow_pickle)
