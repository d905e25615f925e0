"""Fetches many rows of many shards at once, with few large reads."""

import itertools
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from tarloom.columns import Ints
from tarloom.dataset.index import DatasetIndex
from tarloom.dataset.manifest import Manifest, format_of
from tarloom.dataset.samples import StoredSample, check_id
from tarloom.dataset.shards import open_shard, stat_shard
from tarloom.formats.base import ShardReader
from tarloom.model import Shard
from tarloom.storage.blob import Blob
from tarloom.storage.folder import Folder
from tarloom.storage.read import REMOTE_PIECE, in_order

Fetched = Callable[[], StoredSample]
"""A sample that is in memory. It is parsed when it is called for."""

_REQUESTS_IN_FLIGHT = 16
_MAX_REQUESTS = 512
_MAX_GAP = 128 << 10
"""Where one call would need more requests, the smallest gaps up to this size are read along."""


def is_sequential(manifest: Manifest, shards: Sequence[Shard]) -> bool:
    """Whether one sample costs a row group or a whole shard: in Parquet, with compression, or without an index."""
    has_ranges = format_of(manifest).has_spans and not manifest.compress
    return not (has_ranges and all(shard.sample_index for shard in shards))


class Fetcher:
    """Reads one layer of a dataset, and knows its shards by their numbers in the list. For one thread at a time.

    Shards and row groups stay open from one call to the next, if that needs them too.
    """

    def __init__(
        self, folder: Folder, manifest: Manifest, shards: Sequence[Shard], fields: Container[str] | None
    ) -> None:
        self._shards, self._folder, self._manifest, self._fields = shards, folder, manifest, fields
        self._format, self._index = format_of(manifest), DatasetIndex(folder, manifest, shards)
        self._blobs: dict[int, Blob] = {}
        self._readers: dict[int, ShardReader] = {}

    def fetch(self, numbers: Ints, rows: Ints) -> list[Fetched | None]:
        """Return these rows of these shards, and None for a shard that has no file in this layer."""
        by_place = np.lexsort((rows, numbers))
        found, firsts = np.unique(numbers[by_place], return_index=True)
        groups = zip(found.tolist(), np.split(by_place, firsts[1:]), strict=True)
        wanted = {number: indexes for number, indexes in groups if self._shards[number].samples}
        self._readers = {number: reader for number, reader in self._readers.items() if number in wanted}
        self._readers = dict(zip(wanted, self._map(self._open, list(wanted)), strict=True))
        fetch = self._fetch_spans if self._format.has_spans else self._fetch_rows
        samples = fetch([(number, rows[indexes]) for number, indexes in wanted.items()]) if wanted else ()
        fetched: list[Fetched | None] = [None] * len(rows)
        places = itertools.chain.from_iterable(indexes.tolist() for indexes in wanted.values())
        for place, sample in zip(places, samples, strict=True):
            fetched[place] = sample
        return fetched

    def _map(self, action: Callable[[Any], Any], items: Sequence[Any]) -> Iterator[Any]:
        return map(action, items) if self._folder.is_local else in_order(action, items, _REQUESTS_IN_FLIGHT)

    def _open(self, number: int) -> ShardReader:
        if number in self._readers:
            return self._readers[number]
        shard = self._shards[number]
        if number not in self._blobs:  # All reads of a shard are of this version.
            self._blobs[number] = stat_shard(self._folder, shard)
        blob = self._blobs[number]
        if not self._format.has_spans:
            return open_shard(self._folder, self._manifest, shard, blob)
        if self._is_scanned(number):  # One download, where the scan and the samples would each take one.
            return open_shard(self._folder, self._manifest, shard, replace(blob, ranged=False))
        return self._format.open(blob, self._manifest.fields)

    def _is_scanned(self, number: int) -> bool:
        """Whether the shard's own scan is cheaper than building its missing part of the index."""
        return not self._shards[number].sample_index and bool(self._manifest.compress or not self._folder.is_local)

    def _fetch_rows(self, wanted: Sequence[tuple[int, Ints]]) -> Iterator[Fetched]:
        loaded = self._map(lambda own: self._readers[own[0]].load(own[1], self._fields), wanted)
        return itertools.chain.from_iterable(loaded)

    def _places(self, wanted: tuple[int, Ints]) -> tuple[Ints, Ints, list[int] | list[None]]:
        """Return where the rows start and stop, and the hashes of their ids."""
        number, rows = wanted
        if self._is_scanned(number):
            starts, stops = np.array(list(map(self._readers[number].span, rows.tolist()))).T
            return starts, stops, [None] * len(rows)
        starts, stops, hashes = self._index.places_at(number, rows)
        return starts, stops, hashes.tolist()

    def _fetch_spans(self, wanted: Sequence[tuple[int, Ints]]) -> Iterator[Fetched]:
        places = list(self._map(self._places, wanted))
        gaps = [starts[1:] - stops[:-1] for starts, stops, _ in places]
        max_gap = 0 if self._folder.is_local else _gap_to_read_along(np.concatenate(gaps))
        runs = []
        for (number, _), (starts, stops, hashes), own_gaps in zip(wanted, places, gaps, strict=True):
            for run in _runs(starts, own_gaps > max_gap):
                runs.append((number, starts[run].tolist(), stops[run].tolist(), hashes[run]))
        return itertools.chain.from_iterable(self._map(lambda run: self._read_run(*run), runs))

    def _read_run(self, number: int, starts: list[int], stops: list[int], hashes: list[int | None]) -> list[Fetched]:
        reader, shard, first = self._readers[number], self._shards[number], starts[0]
        folder, data = self._folder, reader.read(first, stops[-1] - first)

        def read(offset: int, size: int) -> bytes:
            return data[offset - first : offset - first + size]

        def parse(start: int, stop: int, id_hash: int | None) -> StoredSample:
            sample = reader.parse(read, start, stop)
            check_id(folder, shard, sample[0], id_hash)
            return sample

        return list(map(partial, itertools.repeat(parse), starts, stops, hashes))


def _gap_to_read_along(gaps: Ints) -> int:
    if len(gaps) <= _MAX_REQUESTS:
        return 0
    return min(_MAX_GAP, int(np.partition(gaps, -_MAX_REQUESTS - 1)[-_MAX_REQUESTS - 1]))


def _runs(starts: Ints, is_apart: np.ndarray[Any, Any]) -> Iterator[slice]:
    """Cut a shard's samples into runs: where they lie apart, and after each `REMOTE_PIECE` of a run."""
    for first, stop in itertools.pairwise([0, *(np.flatnonzero(is_apart) + 1).tolist(), len(starts)]):
        while starts[stop - 1] - starts[first] >= REMOTE_PIECE:
            cut = int(starts.searchsorted(starts[first] + REMOTE_PIECE))
            yield slice(first, cut)
            first = cut
        yield slice(first, stop)
