"""The scan of a format whose records bring their own ids and fields, so that no naming rule applies."""

from abc import abstractmethod
from collections.abc import Callable, Iterator

import numpy as np

from tarloom import columns
from tarloom.batches import MemberBatch
from tarloom.columns import Array
from tarloom.errors import DataError
from tarloom.hashing import Buffer, fingerprint, raw
from tarloom.model import CHUNK_SHIFT, Chunk
from tarloom.runtime.stats import ChunkNote
from tarloom.sources.base import InputFormat, Split, SplitEnds
from tarloom.sources.detect import has_compression
from tarloom.sources.examine import Examiner
from tarloom.sources.registry import input_format
from tarloom.sources.scan import ScanResult, chunk_unpacker, staged_name
from tarloom.sources.settings import Needs, ScanSettings
from tarloom.storage.folder import Folder
from tarloom.storage.range_reader import RangeReader
from tarloom.tar.header import Damage
from tarloom.tar.reader import Cursor


class RecordSource(InputFormat):
    """An input format that yields finished members."""

    @classmethod
    def split_starts(cls, chunk: Chunk, size: int) -> list[int]:
        """Return the offsets, from 0 and about `size` apart, at which a large chunk can be cut. Empty if it cannot."""
        return []

    @classmethod
    @abstractmethod
    def read(cls, scan: "RecordScan", split: Split | None) -> Iterator[MemberBatch]:
        """Yield the members of `scan.chunk`, or of one split, in order. Raise `Damage` where they cannot go on.

        A batch has `id`, `field`, `ext`, `name`, `offset` and `size`, and may have `facts`, `value`, `groups` and
        `header`. Its one chunk is `scan.chunk`, or a copy from `scan.unpacked` or `scan.stage`.
        """


def record_source(chunk: Chunk) -> type[RecordSource] | None:
    kind = input_format(chunk.format) if chunk.format else None
    return kind if kind and issubclass(kind, RecordSource) else None


class RecordScan:
    """Numbers, counts and examines the members of a `RecordSource`. Once they are all taken, `result` is complete."""

    def __init__(
        self, chunk: Chunk, settings: ScanSettings, needs: Needs, staging: Folder, on_progress: Callable[[int], None]
    ) -> None:
        self.chunk, self.settings, self.on_progress = chunk, settings, on_progress
        self.result = ScanResult()
        self.copies: list[Chunk] = []
        self._staging, self._stats, self._split = staging, self.result.stats, ""
        self._examiner = Examiner(settings, needs, self._stats)

    def wants(self, field: str) -> bool:
        """Whether the job keeps this field. A source may `skip` the others without decoding them."""
        return self._examiner.rules.owner(field) is not None

    def skip(self, reason: str, names: Array) -> None:
        """Count members that are not yielded."""
        self._stats.counts["members_read"] += len(names)
        self._stats.skip(reason, names)

    def unpacked(self) -> Chunk:
        """Return the chunk, or a plain copy if it is compressed or cannot be read by ranges."""
        if self.chunk.blob.ranged and not has_compression(self.chunk.blob):
            return self.chunk
        unpacked = chunk_unpacker(self.chunk, self.settings, self._staging, self.on_progress)(self.chunk.blob)
        if unpacked.damage:
            self._note(unpacked.damage)
        return self._keep(self.chunk.stored_in(unpacked.blob))

    def stage(self, payloads: Buffer) -> Chunk:
        """Write decoded payloads to staging, and return the chunk that their offsets refer to."""
        inner = fingerprint([self.chunk.reading, self.settings.key, self._split, len(self.copies)])
        return self._keep(self.chunk.stored_in(self._staging.write(staged_name(self.chunk, inner), payloads)))

    def batches(self, split: Split | None = None) -> Iterator[MemberBatch]:
        source, self._split = record_source(self.chunk), repr(split)
        assert source
        try:
            for members in source.read(self, split):
                if members := self._examiner.keep_listed(self._numbered(members)):
                    with RangeReader(members.chunks[0].blob) as reader:
                        yield from self._examiner.examine(members, reader)
        except Damage as damage:
            self._note(damage)
        if split:
            is_damaged = any(note.kind == "damage" for note in self._stats.notes)
            last = None if is_damaged else Cursor(split.stop, self._stats.counts["members_read"])
            self.result.ends = SplitEnds(split.start, last)

    def _numbered(self, members: MemberBatch) -> MemberBatch:
        before = self._stats.counts["members_read"]
        self._stats.counts["members_read"] += len(members)
        if before + len(members) >= 1 << CHUNK_SHIFT:
            raise DataError(f"{self.chunk.url} has more than 2^{CHUNK_SHIFT} values. Cut it into smaller files.")
        positions = (self.chunk.index << CHUNK_SHIFT) + before + 1 + np.arange(len(members))
        prefix = self.chunk.id_prefix + (f"{self.chunk.name}/" if self.settings.naming.id_scope == "chunk" else "")
        ids = columns.joined(raw(prefix), members["id"]) if prefix else members["id"]
        return members.with_columns(id=ids, position=positions, chunk=np.zeros_like(positions))

    def _keep(self, copy: Chunk) -> Chunk:
        self.copies.append(copy)
        self._stats.counts["bytes_unpacked"] += copy.blob.size
        return copy

    def _note(self, damage: Damage) -> None:
        """Keep the first damage only: after a broken stream, the cut that the source meets is its effect."""
        if not any(note.kind == "damage" for note in self._stats.notes):
            self._stats.notes.append(ChunkNote(self.chunk.url, damage.offset, "damage", damage.cause))
