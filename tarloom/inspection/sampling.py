"""Reads a bounded sample of the members of some chunks, and examines their payloads."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

from tarloom.errors import ConfigError
from tarloom.fields.probe import Probe, type_by_extension
from tarloom.inspection.grouping import Seen
from tarloom.model import Chunk, Facts
from tarloom.names import extension, is_junk
from tarloom.payloads.content import Span
from tarloom.payloads.unpack import TemporaryUnpacker
from tarloom.sources.base import Source
from tarloom.sources.registry import has_archive_name, open_source
from tarloom.sources.tar import ENDS_LIKE_TAR
from tarloom.specs import Limits
from tarloom.storage.blob import Blob
from tarloom.storage.read import in_order
from tarloom.tar.entries import Entry

LIMITS = Limits()
MAX_CHUNKS = 32
MAX_MEMBERS = 40_000
MAX_UNPACKED = 256 << 20
_MAX_REMOTE_UNPACKED = 128 << 20
_MAX_REMOTE_READS = 200
_MAX_EXAMINED = 2000
_MAX_EXAMINED_BYTES = 256 << 20
_LEAST_PER_INNER_TAR = 50
_FEW_MEMBERS = 8
# These are judged by all of their bytes, the others by their headers.
_READ_WHOLE = ("json", "text", "int", "npz")


@dataclass(frozen=True)
class Budget:
    """What may be spent on one chunk. None is no bound."""

    members: int | None = None
    unpacked: int | None = None
    reads: int | None = None
    examined: int | None = None
    """Payloads of each extension."""
    examined_bytes: int | None = None

    @classmethod
    def shared_by(cls, chunks: Sequence[Chunk]) -> "Budget":
        count, is_local = len(chunks), chunks[0].blob.is_local
        unpacked = (MAX_UNPACKED if is_local else _MAX_REMOTE_UNPACKED) // count
        reads = None if is_local else _MAX_REMOTE_READS
        examined = max(200, _MAX_EXAMINED // count)
        return cls(MAX_MEMBERS // count, unpacked, reads, examined, min(unpacked, _MAX_EXAMINED_BYTES // count))


@dataclass
class ChunkSample:
    chunk: Chunk
    members: list[Seen] = field(default_factory=list)
    compression: str = "none"
    is_whole: bool = True
    share: float = 1.0
    """About how much of the chunk's members was seen."""
    inner_tars: int = 0
    junk: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    """Devices, FIFOs and links that lead to no file."""
    damage: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def _spread_over(chunks: Sequence[Chunk]) -> Sequence[Chunk]:
    """Some chunks from all over the list: the first few of each kind of name, then evenly spaced ones."""
    if len(chunks) <= MAX_CHUNKS:
        return chunks
    kinds = defaultdict(list)
    for chunk in chunks:
        kinds["".join(char for char in chunk.name if not char.isdigit())].append(chunk)
    # Equal places in each kind, since `audio-7.tar` goes with `text-7.tar`.
    groups = list(kinds.values()) if len(kinds) <= MAX_CHUNKS // 2 else [list(chunks)]
    each = MAX_CHUNKS // len(groups)
    chosen = {group[step * (len(group) - 1) // (each - 1)] for group in groups for step in range(each)}
    return sorted(chosen, key=lambda chunk: chunk.index)


@dataclass(frozen=True)
class Survey:
    samples: list[ChunkSample]
    budget: Budget
    nested: bool
    is_whole: bool

    @cached_property
    def members(self) -> list[Seen]:
        return [seen for sample in self.samples for seen in sample.members]


def survey(chunks: Sequence[Chunk], *, read_all: bool) -> Survey:
    chosen = chunks if read_all else _spread_over(chunks)
    budget = Budget() if read_all else Budget.shared_by(chosen)
    samples = _sample_chunks(chosen, budget, nested=False)
    if len(chosen) > 2 and all(not sample.is_whole and len(sample.members) < _FEW_MEMBERS for sample in samples):
        # The members are so large that a chunk's share of the budget shows next to nothing.
        chosen = [chosen[0], chosen[-1]]
        budget = Budget.shared_by(chosen)
        samples = _sample_chunks(chosen, budget, nested=False)
    if nested := _holds_tars(samples):
        samples = _sample_chunks(chosen, budget, nested=True)
    return Survey(samples, budget, nested, len(chosen) == len(chunks) and all(sample.is_whole for sample in samples))


def _sample_chunks(chunks: Sequence[Chunk], budget: Budget, *, nested: bool) -> list[ChunkSample]:
    ahead = 1 if chunks[0].blob.is_local else 16  # Local threads would only fight over the GIL.
    return list(in_order(lambda chunk: _Sampler(chunk, budget, nested).run(), chunks, ahead))


def _holds_tars(samples: Sequence[ChunkSample]) -> bool:
    """Whether tars within the chunks hold members, rather than being one field of a sample."""
    names = [seen.name for sample in samples for seen in sample.members]
    tars = [ENDS_LIKE_TAR.sub("", name) for name in names if ENDS_LIKE_TAR.search(name)]
    others = {name.rpartition(".")[0] for name in names if not ENDS_LIKE_TAR.search(name)}
    return 2 * sum(stem not in others for stem in tars) > len(tars)


@contextmanager
def open_start(blob: Blob, max_bytes: int | None, span: Span | None = None) -> Iterator[Source]:
    """Open the archive in a blob or a span of it. Of one that must be unpacked, only the first `max_bytes`."""
    unpacker = TemporaryUnpacker(LIMITS, max_bytes)
    with open_source(blob, span, LIMITS, unpacker) as source:
        yield source


def entries_of(source: Source) -> Iterator[Entry]:
    return (entry for entries in source.scan(while_buffered=True) for entry in entries)


class _Sampler:
    def __init__(self, chunk: Chunk, budget: Budget, nested: bool) -> None:
        self._budget, self._nested = budget, nested
        self._sample = ChunkSample(chunk)
        self._examined: Counter[str] = Counter()
        self._examined_bytes = self._unpacked_within = self._reads = 0
        self._probes: dict[str, Probe | None] = {}

    def run(self) -> ChunkSample:
        with open_start(self._sample.chunk.blob, self._budget.unpacked) as archive:
            self._sample.compression = (
                " in ".join(reversed(archive.unpacked.compressions if archive.unpacked else [])) or "none"
            )
            self._sample.share = self._walk(archive, "", self._budget.members, depth=0)
        return self._sample

    def _walk(self, archive: Source, prefix: str, most: int | None, depth: int) -> float:
        """Take in the archive's members. Returns the share of them that this was, judged by bytes."""
        sample, range_reader = self._sample, archive.reader
        reached, unseen, position, is_stopped = archive.start, 0.0, range_reader.start, False
        for entry in entries_of(archive):
            self._reads += not range_reader.blob.is_local and range_reader.start != position
            position = range_reader.start
            if is_stopped := (most is not None and entry.ordinal > most) or self._is_spent():
                break
            reached = max(reached, entry.offset + entry.size)
            name = prefix + entry.name
            if is_junk(name):
                sample.junk.append(name)
            elif not entry.is_readable:
                sample.unreadable.append(name)
            elif self._nested and has_archive_name(name) and depth < LIMITS.nesting_depth and not entry.extents:
                unseen += entry.size * (1 - self._walk_inner(archive, entry, name, depth))
            else:
                sample.members.append(Seen(sample.chunk, name, entry.size, self._examine(archive, entry)))
        within = f"in {prefix[:-1]} " if prefix else ""
        if archive.damage:
            sample.damage.append(f"{within}{archive.damage}")
        unpacked = archive.unpacked
        trailing = unpacked.trailing if unpacked and unpacked.trailing is not None else archive.trailing
        if trailing is not None:
            sample.notes.append(f"{within}bytes that are no archive follow from offset {trailing:,}")
        if not (is_stopped or (unpacked and unpacked.is_cut)):
            return 1 - unseen / max(1, reached - archive.start)
        sample.is_whole = False
        return (
            (unpacked.share if unpacked else 1)
            * (reached - archive.start - unseen)
            / max(1, archive.end - archive.start)
        )

    def _walk_inner(self, outer: Source, entry: Entry, name: str, depth: int) -> float:
        self._sample.inner_tars += 1
        members, unpacked = self._budget.members, self._budget.unpacked
        most = members and max(_LEAST_PER_INNER_TAR, members * entry.size // (outer.end - outer.start))
        with open_start(outer.reader.blob, unpacked and unpacked // 8, Span(entry.offset, entry.size)) as inner:
            self._unpacked_within += inner.end if inner.unpacked else 0
            return self._walk(inner, f"{name}/", most, depth + 1)

    def _is_spent(self) -> bool:
        budget = self._budget
        return (
            _is_over(len(self._sample.members), budget.members)
            or _is_over(self._reads, budget.reads)
            or _is_over(self._unpacked_within, budget.unpacked)
        )

    def _examine(self, archive: Source, entry: Entry) -> Facts | None:
        ext = extension(entry.name)
        kind = type_by_extension(ext)
        if kind is None or _is_over(self._examined[ext], self._budget.examined):
            return None
        if kind in _READ_WHOLE or ext.endswith(".gz"):
            if _is_over(self._examined_bytes + entry.size, self._budget.examined_bytes):
                return None
            self._examined_bytes += entry.size
        self._examined[ext] += 1
        try:
            if ext not in self._probes:
                self._probes[ext] = Probe(kind, is_gzipped=ext.endswith(".gz"))
            probe = self._probes[ext]
            return probe.examine(archive.reader, Span(entry.offset, entry.size, entry.extents)) if probe else None
        except ConfigError as lacking:  # An optional package.
            self._probes[ext] = None
            self._sample.notes.append(f"{ext} members were not examined: {lacking}")
            return None


def _is_over(count: int, bound: int | None) -> bool:
    return bound is not None and count >= bound
