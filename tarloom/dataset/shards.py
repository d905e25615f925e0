"""Opens the shards of an output folder."""

import multiprocessing.util
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from typing import Generic, TypeVar

from tarloom.dataset.files import locate
from tarloom.dataset.manifest import Manifest, format_of
from tarloom.errors import DataError
from tarloom.formats.base import ShardReader
from tarloom.model import Shard
from tarloom.storage.blob import Blob
from tarloom.storage.folder import Folder
from tarloom.wording import plural, printable

T = TypeVar("T")


def stat_shard(folder: Folder, shard: Shard) -> Blob:
    """Return the shard where it lies now. Reads of it follow it if a later version moves it."""
    if folder.cache:
        file, find = (shard.path, shard.crc32c), partial(_located, folder, shard)
        return folder.cache.blob(folder.url_of(shard.path), file, shard.bytes, find)
    return _located(folder, shard)


def _located(folder: Folder, shard: Shard) -> Blob:
    blob = locate(folder, shard.path, shard.crc32c)
    if blob is None or (blob.ranged and blob.size != shard.bytes):
        found = f"has {blob.size:,} bytes, not {shard.bytes:,}" if blob else "is missing"
        raise DataError(f"{folder}/{printable(shard.path)} {found}. Run its job again to repair it.")
    return blob


def open_shard(folder: Folder, manifest: Manifest, shard: Shard, blob: Blob | None = None) -> ShardReader:
    """Open a shard, and check how many samples it holds."""
    reader = format_of(manifest).open(blob or stat_shard(folder, shard), manifest.fields)
    if len(reader) != shard.samples:
        raise DataError(
            f"{folder}/{printable(shard.path)} holds {plural(len(reader), 'sample')}, not {shard.samples:,}."
        )
    return reader


class OpenCache(Generic[T]):
    """An LRU cache of what one process has opened. Unlike `functools.lru_cache`, threads never open a thing twice."""

    def __init__(self, capacity: int) -> None:
        self.capacity, self._lock = capacity, threading.Lock()
        self._opening: dict[Hashable, threading.Lock] = {}
        self._values: OrderedDict[Hashable, T] = OrderedDict()
        # A worker process ends without collecting its objects, which would leave unpacked shards on disk.
        multiprocessing.util.Finalize(self, self._values.clear, exitpriority=0)

    def touch(self, keys: Iterable[Hashable]) -> None:
        """Keep these from being dropped to make room for others."""
        with self._lock:
            for key in self._values.keys() & keys:
                self._values.move_to_end(key)

    def get(self, key: Hashable, open: Callable[[], T]) -> T:
        with self._lock:
            if key in self._values:
                self._values.move_to_end(key)
                return self._values[key]
            opening = self._opening.setdefault(key, threading.Lock())
        with opening:  # Other things are opened meanwhile.
            with self._lock:
                if key in self._values:
                    return self._values[key]
                self._make_room()
            value = open()
            with self._lock:
                self._make_room()
                self._values[key] = value
            return value

    def _make_room(self) -> None:
        while len(self._values) >= self.capacity:
            self._values.popitem(last=False)
