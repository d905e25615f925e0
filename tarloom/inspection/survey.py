"""Lists a bounded number of the members of some chunks, and examines their payloads."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

from tarloom.errors import ConfigError
from tarloom.fields.probe import Probe
from tarloom.fields.registry import field_type, type_by_extension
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
_MIN_PER_INNER_TAR = 50
_FEW_MEMBERS = 8


@dataclass(frozen=True)
class Budget:
    """The limits on reading one chunk. None is no limit."""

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
class ChunkSurvey:
    """What was found in the part of a chunk that was read."""

    chunk: Chunk
    members: list[Seen] = field(default_factory=list)
    compression: str = "none"
    is_whole: bool = True
    share: float = 1.0
    """About how much of the chunk's members was seen."""
    junk: list[str] = field(default_factory=list)
    unreadable: list[str] = field(default_factory=list)
    """Devices, FIFOs and links that lead to no file."""
    damage: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def _choose_chunks(chunks: Sequence[Chunk]) -> Sequence[Chunk]:
    """Choose chunks from all over the list: the first few of each kind of name, then evenly spaced ones."""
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
    chunks: list[ChunkSurvey]
    budget: Budget
    nested: bool
    is_whole: bool

    @cached_property
    def members(self) -> list[Seen]:
        return [seen for survey in self.chunks for seen in survey.members]


def survey_chunks(chunks: Sequence[Chunk], *, read_all: bool) -> Survey:
    """Read the start of some chunks, or with `read_all` all of every chunk."""
    chosen = chunks if read_all else _choose_chunks(chunks)
    budget = Budget() if read_all else Budget.shared_by(chosen)
    surveys = _survey_each(chosen, budget, nested=False)
    if len(chosen) > 2 and all(not survey.is_whole and len(survey.members) < _FEW_MEMBERS for survey in surveys):
        # The members are so large that a chunk's share of the budget shows next to nothing.
        chosen = [chosen[0], chosen[-1]]
        budget = Budget.shared_by(chosen)
        surveys = _survey_each(chosen, budget, nested=False)
    nested = _holds_tars(surveys)
    if nested:
        surveys = _survey_each(chosen, budget, nested=True)
    return Survey(surveys, budget, nested, len(chosen) == len(chunks) and all(survey.is_whole for survey in surveys))


def _survey_each(chunks: Sequence[Chunk], budget: Budget, *, nested: bool) -> list[ChunkSurvey]:
    ahead = 1 if chunks[0].blob.is_local else 16  # Local threads would only fight over the GIL.
    return list(in_order(lambda chunk: _Surveyor(chunk, budget, nested).run(), chunks, ahead))


def _holds_tars(surveys: Sequence[ChunkSurvey]) -> bool:
    """Whether tars within the chunks hold members, rather than being one field of a sample."""
    names = [seen.name for survey in surveys for seen in survey.members]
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


class _Surveyor:
    def __init__(self, chunk: Chunk, budget: Budget, nested: bool) -> None:
        self._budget, self._nested = budget, nested
        self._survey = ChunkSurvey(chunk)
        self._examined: Counter[str] = Counter()
        self._examined_bytes = self._unpacked_within = self._reads = 0
        self._probes: dict[str, Probe | None] = {}

    def run(self) -> ChunkSurvey:
        with open_start(self._survey.chunk.blob, self._budget.unpacked) as archive:
            if archive.unpacked and archive.unpacked.compressions:
                self._survey.compression = " in ".join(reversed(archive.unpacked.compressions))
            self._survey.share = self._walk(archive, "", self._budget.members, depth=0)
        return self._survey

    def _walk(self, archive: Source, prefix: str, max_members: int | None, depth: int) -> float:
        """Record the archive's members. Return the share of the archive that was read, by bytes."""
        survey, range_reader = self._survey, archive.reader
        reached, unseen, position, is_stopped = archive.start, 0.0, range_reader.start, False
        for entry in entries_of(archive):
            if not range_reader.blob.is_local and range_reader.start != position:
                self._reads += 1
            position = range_reader.start
            is_stopped = (max_members is not None and entry.ordinal > max_members) or self._is_over_budget()
            if is_stopped:
                break
            reached = max(reached, entry.offset + entry.size)
            name = prefix + entry.name
            if is_junk(name):
                survey.junk.append(name)
            elif not entry.is_readable:
                survey.unreadable.append(name)
            elif self._nested and has_archive_name(name) and depth < LIMITS.nesting_depth and not entry.extents:
                unseen += entry.size * (1 - self._walk_inner(archive, entry, name, depth))
            else:
                survey.members.append(Seen(survey.chunk, name, entry.size, self._examine(archive, entry)))
        within = f"in {prefix[:-1]} " if prefix else ""
        if archive.damage:
            survey.damage.append(f"{within}{archive.damage}")
        unpacked = archive.unpacked
        trailing = unpacked.trailing if unpacked and unpacked.trailing is not None else archive.trailing
        if trailing is not None:
            survey.notes.append(f"{within}bytes that are no archive follow from offset {trailing:,}")
        if not (is_stopped or (unpacked and unpacked.is_cut)):
            return 1 - unseen / max(1, reached - archive.start)
        survey.is_whole = False
        share_unpacked = unpacked.share if unpacked else 1
        return share_unpacked * (reached - archive.start - unseen) / max(1, archive.end - archive.start)

    def _walk_inner(self, outer: Source, entry: Entry, name: str, depth: int) -> float:
        members, unpacked = self._budget.members, self._budget.unpacked
        max_members = members and max(_MIN_PER_INNER_TAR, members * entry.size // (outer.end - outer.start))
        with open_start(outer.reader.blob, unpacked and unpacked // 8, Span(entry.offset, entry.size)) as inner:
            if inner.unpacked:
                self._unpacked_within += inner.end
            return self._walk(inner, f"{name}/", max_members, depth + 1)

    def _is_over_budget(self) -> bool:
        budget = self._budget
        return (
            _is_over(len(self._survey.members), budget.members)
            or _is_over(self._reads, budget.reads)
            or _is_over(self._unpacked_within, budget.unpacked)
        )

    def _examine(self, archive: Source, entry: Entry) -> Facts | None:
        ext = extension(entry.name)
        kind = type_by_extension(ext)
        if kind is None or _is_over(self._examined[ext], self._budget.examined):
            return None
        if field_type(kind).reads_whole or ext.endswith(".gz"):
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
            self._survey.notes.append(f"{ext} members were not examined: {lacking}")
            return None


def _is_over(count: int, bound: int | None) -> bool:
    return bound is not None and count >= bound
