"""Reads a dataset's samples as they are stored: one by its place, or many in order."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

from tarloom.dataset.companions import PLACEHOLDER, added_layers, layer_manifest
from tarloom.dataset.index import DatasetIndex
from tarloom.dataset.index.dataset import Place
from tarloom.dataset.index.layout import id_hash
from tarloom.dataset.manifest import Manifest, format_of
from tarloom.dataset.shards import OpenCache, open_shard, stat_shard
from tarloom.errors import DataError, StorageError
from tarloom.formats.base import MAX_READ_WHOLE, Cell, Read, ShardReader, buffered
from tarloom.hashing import raw
from tarloom.model import Shard
from tarloom.storage.blob import Blob
from tarloom.storage.folder import Folder
from tarloom.storage.read import LOCAL_PIECE, REMOTE_PIECE
from tarloom.wording import printable, quote

StoredSample = tuple[str, dict[str, Cell]]

_MAX_HEAVY_READERS = 4  # Each holds a row group in memory, or an unpacked shard on disk.
_MAX_LIGHT_READERS = 4096
_MAX_SCANNED_SAMPLES = 500_000
"""A smaller dataset without an index needs none for access by position: its readers keep their scans."""


class SampleReader:
    """Reads these shards, which it knows by their numbers in the list. For one process, and any number of threads."""

    def __init__(self, folder: Folder, manifest: Manifest, shards: Sequence[Shard]) -> None:
        self.process, self.index = os.getpid(), DatasetIndex(folder, manifest, shards)
        self._folder, self._manifest, self._shards = folder, layer_manifest(manifest), shards
        self._added = [SampleReader(folder, *layer) for layer in added_layers(manifest, shards)]
        self._format = format_of(manifest)
        self._is_light = self._format.has_spans and not manifest.compress
        self._light, self._heavy = (
            OpenCache[ShardReader](_MAX_LIGHT_READERS),
            OpenCache[ShardReader](_MAX_HEAVY_READERS),
        )
        self._blobs: dict[int, Blob] = {}
        self._may_scan = not self._is_light or sum(shard.samples for shard in shards) <= _MAX_SCANNED_SAMPLES

    def sample(self, number: int, row: int, *, is_all_wanted: bool = True) -> StoredSample:
        """Return one sample. A remote one takes one request, unless it is large and only parts of it are wanted.

        Each companion takes another.
        """
        sample = self._own_sample(number, row, is_all_wanted)
        for layer in self._added:
            if layer._shards[number].samples:
                sample = layer._overlaid(number, sample, layer._own_sample(number, row, is_all_wanted))
        return sample

    def scan(self, number: int, start: int = 0, stop: int | None = None) -> Iterator[StoredSample]:
        """Yield these rows of a shard, with one read for many."""
        samples = self._own_scan(number, start, stop)
        for layer in self._added:
            if layer._shards[number].samples:
                samples = map(partial(layer._overlaid, number), samples, layer._own_scan(number, start, stop))
        return samples

    def _overlaid(self, number: int, sample: StoredSample, added: StoredSample) -> StoredSample:
        """Add the cells from one of this reader's shards, which are companions."""
        if added[0] != sample[0]:
            raise DataError(
                f"{self._folder}/{printable(self._shards[number].path)} has {quote(added[0])} where its shard has "
                f"{quote(sample[0])}. Check the dataset with tarloom verify."
            )
        return sample[0], sample[1] | {name: cell for name, cell in added[1].items() if name != PLACEHOLDER}

    def _own_sample(self, number: int, row: int, is_all_wanted: bool) -> StoredSample:
        if not self._uses_index(number):
            return self._scanned(number).sample(row)
        place, reader = self.index.place(number, row), self._unscanned(number)
        is_one_read = place.stop - place.start < MAX_READ_WHOLE or (is_all_wanted and not reader.plain().is_local)
        read_bytes = buffered(reader.read, place.start, place.stop) if is_one_read else reader.read
        return self._parse(number, reader, read_bytes, place)

    def _own_scan(self, number: int, start: int, stop: int | None) -> Iterator[StoredSample]:
        stop = self._shards[number].samples if stop is None else min(stop, self._shards[number].samples)
        if not self._format.has_spans:
            yield from map(self._scanned(number).sample, range(start, stop))
            return
        if self._uses_index(number):
            reader, places = self._unscanned(number), self.index.places(number, start, stop)
        else:
            reader = self._scanned(number)
            places = (Place(*reader.span(row)) for row in range(start, stop))
        limit = LOCAL_PIECE if reader.plain().is_local else REMOTE_PIECE
        for run in _runs(places, limit):
            first, end = run[0].start, run[-1].stop
            read_bytes = buffered(reader.read, first, end) if end - first <= limit else reader.read
            for place in run:
                yield self._parse(number, reader, read_bytes, place)

    def _uses_index(self, number: int) -> bool:
        return self._format.has_spans and (self.index.is_stored(number) or not self._may_scan)

    def _scanned(self, number: int) -> ShardReader:
        return self._reader(number, partial(open_shard, self._folder, self._manifest, self._shards[number]))

    def _unscanned(self, number: int) -> ShardReader:
        return self._reader(number, lambda blob: self._format.open(blob, self._manifest.fields))

    def _reader(self, number: int, open_blob: Callable[[Blob], ShardReader]) -> ShardReader:
        if number not in self._blobs:
            self._blobs[number] = stat_shard(self._folder, self._shards[number])  # All reads are of this version.
        blob = self._blobs[number]
        return (self._light if self._is_light and blob.ranged else self._heavy).get(number, lambda: open_blob(blob))

    def _parse(self, number: int, reader: ShardReader, read_bytes: Read, place: Place) -> StoredSample:
        shard = self._shards[number]
        try:
            id, cells = reader.parse(read_bytes, place.start, place.stop)
        except StorageError:
            stat_shard(self._folder, shard)  # It says best that a shard is missing or has changed.
            raise
        check_id(self._folder, shard, id, place.id_hash)
        return id, cells


def check_id(folder: Folder, shard: Shard, id: str, expected_hash: int | None) -> None:
    """Raise unless the sample that was read is the one that the index has in its place."""
    if expected_hash not in (None, id_hash(raw(id))):
        raise DataError(
            f"{folder}/{printable(shard.path)} has {quote(id)} where the index has another sample. "
            "Check the dataset with tarloom verify."
        )


def _runs(places: Iterable[Place], limit: int) -> Iterator[list[Place]]:
    """Group neighbouring samples into runs of at most `limit` bytes. A larger sample is a run of its own."""
    run: list[Place] = []
    for place in places:
        if run and place.stop - run[0].start > limit:
            yield run
            run = []
        run.append(place)
    if run:
        yield run
