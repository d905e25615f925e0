"""Lists a bounded number of the members of some chunks, and examines their payloads."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property

from tarloom import columns
from tarloom.errors import ConfigError
from tarloom.fields.decodings import ORIENTED
from tarloom.fields.probe import Probe
from tarloom.fields.registry import field_type, suggested_type
from tarloom.inspection.grouping import Seen
from tarloom.inspection.words import mask_digits
from tarloom.model import Chunk, Decoding
from tarloom.names import extension, is_junk
from tarloom.payloads.content import Span
from tarloom.payloads.unpack import TemporaryUnpacker
from tarloom.sources.base import Source
from tarloom.sources.registry import archive_format_by_name, has_archive_name, open_chunk, open_source
from tarloom.sources.tar import ENDS_LIKE_TAR
from tarloom.sources.zip import list_files
from tarloom.specs import Limits
from tarloom.storage.range_reader import RangeReader
from tarloom.storage.read import in_order
from tarloom.tar.entries import Entry, clean_names
from tarloom.tar.header import OtherFormat

LIMITS = Limits()
MAX_CHUNKS = 32
MAX_MEMBERS = 40_000
MAX_LISTED = 200_000
"""Of zips and folders, whose names cost no reading."""
MAX_UNPACKED = 256 << 20
_MAX_REMOTE_UNPACKED = 128 << 20
_MAX_REMOTE_READS = 200
_MAX_EXAMINED = 2000
_MAX_EXAMINED_BYTES = 256 << 20
_MIN_PER_INNER_TAR = 50
_FEW_MEMBERS = 8
_MAX_FOLDERS_EXAMINED = 200
_PALETTE_ENDINGS = ("png", "gif", "bmp", "tif", "tiff")


@dataclass(frozen=True)
class Budget:
    """The limits on reading one chunk. None is no limit."""

    members: int | None = None
    unpacked: int | None = None
    reads: int | None = None
    examined: int | None = None
    """Payloads of each extension."""
    examined_bytes: int | None = None
    listed: int | None = None

    @classmethod
    def shared_by(cls, chunks: Sequence[Chunk]) -> "Budget":
        count, is_local = len(chunks), chunks[0].blob.is_local
        unpacked = (MAX_UNPACKED if is_local else _MAX_REMOTE_UNPACKED) // count
        reads = None if is_local else _MAX_REMOTE_READS
        examined, examined_bytes = max(200, _MAX_EXAMINED // count), min(unpacked, _MAX_EXAMINED_BYTES // count)
        if _are_few_loose_files(chunks):
            # A remote file takes a request to examine.
            examined = max(2, (_MAX_EXAMINED if is_local else _MAX_REMOTE_READS) // count)
            return cls(None, unpacked, None, examined, examined_bytes)
        return cls(MAX_MEMBERS // count, unpacked, reads, examined, examined_bytes, MAX_LISTED // count)


def _are_few_loose_files(chunks: Sequence[Chunk]) -> bool:
    return all(chunk.blob.is_folder for chunk in chunks) and sum(c.blob.file_count for c in chunks) <= MAX_LISTED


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


def choose_chunks(chunks: Sequence[Chunk]) -> Sequence[Chunk]:
    """Choose chunks from all over the list: the first few of each kind of name, then evenly spaced ones."""
    if len(chunks) <= MAX_CHUNKS or _are_few_loose_files(chunks):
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
    chosen = chunks if read_all else choose_chunks(chunks)
    budget = Budget() if read_all else Budget.shared_by(chosen)
    surveys = _survey_each(chosen, budget, nested=False)
    if len(chosen) > 2 and all(not survey.is_whole and len(survey.members) < _FEW_MEMBERS for survey in surveys):
        # The members are so large that a chunk's share of the budget shows next to nothing.
        chosen = [chosen[0], chosen[-1]]
        budget = Budget.shared_by(chosen)
        surveys = _survey_each(chosen, budget, nested=False)
    nested = _holds_archives(surveys)
    if nested:
        surveys = _survey_each(chosen, budget, nested=True)
    return Survey(surveys, budget, nested, len(chosen) == len(chunks) and all(survey.is_whole for survey in surveys))


def _survey_each(chunks: Sequence[Chunk], budget: Budget, *, nested: bool) -> list[ChunkSurvey]:
    ahead = 1 if chunks[0].blob.is_local else 16  # Local threads would only fight over the GIL.
    return list(in_order(lambda chunk: _Surveyor(chunk, budget, nested).run(), chunks, ahead))


def _holds_archives(surveys: Sequence[ChunkSurvey]) -> bool:
    """Whether archives within the chunks hold members, rather than being one field of a sample."""
    names = [seen.name for survey in surveys for seen in survey.members]
    archives = [ENDS_LIKE_TAR.sub("", name).removesuffix(".zip") for name in names if has_archive_name(name)]
    others = {name.rpartition(".")[0] for name in names if not has_archive_name(name)}
    return 2 * sum(stem not in others for stem in archives) > len(archives)


@contextmanager
def open_start(chunk: Chunk, max_bytes: int | None) -> Iterator[Source]:
    """Open a chunk. Of one that must be unpacked, only the first `max_bytes`."""
    unpacker = TemporaryUnpacker(LIMITS, max_bytes)  # Its files last as long as it does.
    with open_chunk(chunk, LIMITS, unpacker) as source:
        yield source


def entries_of(source: Source) -> Iterator[Entry]:
    return (entry for entries in source.scan(while_buffered=True) for entry in entries)


class _Surveyor:
    def __init__(self, chunk: Chunk, budget: Budget, nested: bool) -> None:
        self._budget, self._nested = budget, nested
        self._survey = ChunkSurvey(chunk)
        self._examined: Counter[str] = Counter()
        self._examined_bytes = self._unpacked_within = self._reads = 0
        self._examined_in: Counter[tuple[str, str]] = Counter()
        self._lacking: set[str] = set()

    def run(self) -> ChunkSurvey:
        with open_start(self._survey.chunk, self._budget.unpacked) as archive:
            if archive.unpacked and archive.unpacked.compressions:
                self._survey.compression = " in ".join(reversed(archive.unpacked.compressions))
            self._survey.share = self._walk(archive, "", self._budget.members, depth=0)
        if not self._survey.is_whole and self._survey.chunk.format == "zip" and not self._nested:
            self._list_rest_of_zip()
        return self._survey

    def _list_rest_of_zip(self) -> None:
        """Take the names of the members that were not reached from the zip's directory."""
        survey, blob = self._survey, self._survey.chunk.blob
        if not blob.ranged:
            return
        with RangeReader(blob) as reader:
            files = list_files(reader, 0, blob.size)
        if files and not _is_over(len(files), self._budget.listed):
            done = len(survey.members) + len(survey.junk) + len(survey.unreadable)
            rest = files.slice(done, len(files))
            for name, size in zip(columns.to_texts(clean_names(rest["path"])), rest["size"].to_pylist(), strict=True):
                if is_junk(name):
                    survey.junk.append(name)
                else:
                    survey.members.append(Seen(survey.chunk, name, size))
            survey.is_whole, survey.share = True, 1.0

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
                survey.members.append(self._examine(archive, entry, name))
        within = f"in {prefix[:-1]} " if prefix else ""
        if isinstance(archive.damage, OtherFormat):
            survey.notes.append(f"{within}{archive.damage.cause}")
        elif archive.damage:
            survey.damage.append(f"{within}{archive.damage}")
        unpacked = archive.unpacked
        trailing = unpacked.trailing if unpacked and unpacked.trailing is not None else archive.trailing
        if trailing is not None:
            survey.notes.append(f"{within}bytes that are no archive follow from offset {trailing:,}")
        if not (is_stopped or (unpacked and unpacked.is_cut)):
            return 1 - unseen / max(1, reached - archive.start)
        survey.is_whole = False
        if range_reader.blob.is_folder:
            return len(survey.members) / range_reader.blob.file_count
        share_unpacked = unpacked.share if unpacked else 1
        return share_unpacked * (reached - archive.start - unseen) / max(1, archive.end - archive.start)

    def _walk_inner(self, outer: Source, entry: Entry, name: str, depth: int) -> float:
        members, unpacked = self._budget.members, self._budget.unpacked
        max_members = members and max(_MIN_PER_INNER_TAR, members * entry.size // (outer.end - outer.start))
        unpacker, span = TemporaryUnpacker(LIMITS, unpacked and unpacked // 8), Span(entry.offset, entry.size)
        with (
            outer.reader_of(entry) as reader,
            open_source(reader.blob, span, LIMITS, unpacker, archive_format_by_name(name)) as inner,
        ):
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

    def _examine(self, archive: Source, entry: Entry, name: str) -> Seen:
        seen, ext = Seen(self._survey.chunk, name, entry.size), extension(name)
        kind = suggested_type(ext)
        if kind is None or ext in self._lacking or not self._may_examine(kind, ext, entry):
            return seen
        span, is_gzipped = Span(entry.offset, entry.size, entry.extents), ext.endswith(".gz")
        try:
            with archive.reader_of(entry) as reader:
                seen.facts = Probe(kind, is_gzipped, decoding=ORIENTED).examine(reader, span)
                if ext in _PALETTE_ENDINGS and (seen.facts.shape or (1,))[-1] > 1:
                    # Of the images in colour, only those with a palette can be read as indexes.
                    seen.has_palette = not Probe(kind, decoding=Decoding("index")).examine(reader, span).fault
        except ConfigError as lacking:  # An optional package.
            self._lacking.add(ext)
            self._survey.notes.append(f"{ext} members were not examined: {lacking}")
        return seen

    def _may_examine(self, kind: str, ext: str, entry: Entry) -> bool:
        """Count the payload against the budget, if it fits. Masks may follow all images, so each folder gets a few."""
        series = ext, mask_digits(entry.name.rpartition("/")[0])
        is_new = self._examined_in[series] < _FEW_MEMBERS and len(self._examined_in) <= _MAX_FOLDERS_EXAMINED
        if _is_over(self._examined[ext], self._budget.examined) and not is_new:
            return False
        if field_type(kind).reads_whole or ext.endswith(".gz"):
            if _is_over(self._examined_bytes + entry.size, self._budget.examined_bytes):
                return False
            self._examined_bytes += entry.size
        self._examined[ext] += 1
        self._examined_in[series] += 1
        return True


def _is_over(count: int, bound: int | None) -> bool:
    return bound is not None and count >= bound
