"""Lets many workers scan one large plain archive.

Each split but the first finds its first entry by looking, which a tar inside a payload can fool. So a split is
confirmed only if the one before it ends exactly there, and is scanned again from that place otherwise. A split
that finds no entry near its start is left to that second pass too.
"""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from tarloom.batches import MemberBatch
from tarloom.model import Chunk
from tarloom.sources.base import Split
from tarloom.sources.cache import CachedScan, Scanner, forget_unasked
from tarloom.sources.detect import has_compression
from tarloom.sources.first_names import note_first_names
from tarloom.sources.record_scan import record_source
from tarloom.sources.scan import MemberScan, ScanResult
from tarloom.sources.tar import TarSource
from tarloom.storage.read import read
from tarloom.tar.entries import Entry
from tarloom.tar.header import BLOCK, padded
from tarloom.tar.reader import Cursor

SPLIT_SIZE = 128 << 20
_MIN_SPLITS, _MAX_SPLITS, _MAX_ZIP_SPLITS = 4, 1024, 64
_EVEN_LOAD = 64
"""Where no chunk is more than this fraction of the input, whole chunks keep the workers busy."""


def min_size_to_split(input_bytes: int) -> int:
    """Return the size from which a chunk is scanned in splits, in an input of so many bytes."""
    return max(_MIN_SPLITS * SPLIT_SIZE, input_bytes // _EVEN_LOAD)


def splits_of(chunk: Chunk) -> list[Split]:
    """Return the splits of a large chunk, or none if it can only be scanned from its start."""
    blob = chunk.blob
    size = padded(max(SPLIT_SIZE, blob.size // _MAX_SPLITS))
    if source := record_source(chunk):
        starts = source.split_starts(chunk, size)
        return [Split(start, stop, Cursor(start)) for start, stop in itertools.pairwise([*starts, blob.size])]
    if blob.is_folder:
        return []
    if chunk.format == "zip":  # Each split reads the whole directory, so they are few.
        size = max(size, blob.size // _MAX_ZIP_SPLITS + 1)
        starts = [] if not blob.ranged or has_compression(blob) else list(range(0, blob.size, size))
        return [Split(start, start + size, Cursor(start)) for start in starts]
    # That leaves out compressed chunks, and old tars whose headers have no magic number to look for.
    if not blob.ranged or not TarSource.has_start(read(blob, 0, min(BLOCK, blob.size))):
        return []
    return [Split(start, start + size, None if start else Cursor(0)) for start in range(0, blob.size, size)]


class Confirmed(NamedTuple):
    """A split whose members are right."""

    split: Split
    entries_before: int
    """To add to the positions of its members."""


class Stitcher:
    """Joins the scans of a chunk's splits. Once `stitch` is done, `result` is that of the whole chunk."""

    def __init__(self, scanner: Scanner, chunk: Chunk) -> None:
        self.result = ScanResult()
        self._scanner, self._chunk = scanner, chunk
        self._links: list[Entry] = []

    def stitch(self, scans: Iterable[tuple[Split, ScanResult]]) -> Iterator[Confirmed | MemberBatch]:
        """Yield the splits that are confirmed, and all other members."""
        cursor: Cursor | None = Cursor(0)
        for split, result in sorted(scans, key=lambda scan: scan[0].start):
            if cursor is None:
                break
            if result.ends.first == cursor.offset:
                yield Confirmed(split, cursor.count)
                cursor = self._take(result, cursor.count)
            elif cursor.offset < split.stop or split.stop >= self._chunk.blob.size:
                again = CachedScan(self._scanner, self._chunk, structs.replace(split, cursor=cursor))
                yield from again.batches()
                if result.ends.first is not None:
                    again.result.stats.counts["splits_scanned_again"] += 1
                cursor = self._take(again.result, 0)
        if self._links:
            yield from self._link_members()
        note_first_names(self.result.first_names, self.result.stats)

    def _take(self, result: ScanResult, entries_before: int) -> Cursor | None:
        """Add a split's result, and return where it ended."""
        self.result.stats.merge(result.stats)
        self.result.tables += [replace(table, position=table.position + entries_before) for table in result.tables]
        self._links += [structs.replace(link, ordinal=link.ordinal + entries_before) for link in result.ends.links]
        for field, first_name in result.first_names.items():
            self.result.first_names.setdefault(field, first_name)
        last = result.ends.last
        return last and Cursor(last.offset, last.count + entries_before)

    def _link_members(self) -> Iterator[MemberBatch]:
        settings = self._scanner.settings
        needs = settings.required.union(settings.optional)
        scan = MemberScan(self._chunk, settings, needs, self._scanner.staging, lambda done: None)
        yield from (forget_unasked(batch, settings) for batch in scan.links(self._links))
        self._take(scan.result, 0)
