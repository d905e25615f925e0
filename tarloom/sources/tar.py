"""One pass over a chunk: unpack it if need be, open inner tars, and name and probe each file."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial

from tarloom.errors import DataError
from tarloom.hashing import fingerprint
from tarloom.model import CHUNK_SHIFT, Chunk, Member
from tarloom.names import extension, is_junk
from tarloom.payloads.content import Span
from tarloom.payloads.fetch import stream_range
from tarloom.payloads.unpack import Unpacked, compression_of, unpack
from tarloom.runtime.stats import MAX_EXAMPLES, ChunkNote, Stats
from tarloom.sources.chunks import ENDS_LIKE_TAR, looks_like_piece
from tarloom.sources.settings import FieldRules, Needs, ScanSettings
from tarloom.specs.naming import Naming, compile_pattern
from tarloom.storage import urls
from tarloom.storage.folder import Folder
from tarloom.storage.range_reader import RangeReader
from tarloom.storage.read import read, stream
from tarloom.tar.header import BLOCK, Damage, is_header
from tarloom.tar.links import is_readable, with_links_resolved
from tarloom.tar.reader import FILE, SPECIAL, Entry, TarReader
from tarloom.wording import quote

CUT_IDS = (
    "The default rule ends an id at the first dot of a file name, and seems to cut these. "
    'If the dots belong to the id, set members.pattern to "{id}.{ext}"'
)
_BATCH = 8192
_MANY_DOTTED_FIELDS = 20


def staged_name(chunk: Chunk, inner: str = "") -> str:
    return f"chunks/{fingerprint([chunk.blob.cache_key, inner])}.bin"


def unpack_chunk(chunk: Chunk, settings: ScanSettings, staging: Folder, reached: Callable[[int], None]) -> Unpacked:
    """`reached` hears how many of the chunk's bytes are done."""

    def source() -> Iterator[bytes]:
        done = 0
        for piece in stream(chunk.blob):
            done += len(piece)
            reached(done)
            yield piece

    return unpack(source, chunk.blob.size, chunk.url, staging, staged_name(chunk), settings.limits)


class ChunkWalk:
    """`batches()` gives the members. After that, the attributes hold all else that was found."""

    def __init__(
        self, chunk: Chunk, settings: ScanSettings, needs: Needs, staging: Folder, reached: Callable[[int], None]
    ) -> None:
        self.stats = Stats()
        self.tables: list[Member] = []
        """Members that are tables. `field` is the table's number, and `id` the prefix of the chunk's ids."""
        self.views = [chunk]
        """The chunk, and then each staged copy that members lie in."""
        self._settings, self._staging, self._reached = settings, staging, reached
        naming = Naming(settings.naming)
        self._cuts_at_dots = naming.is_default
        self._parse = naming.for_chunk(chunk.name, urls.basename(chunk.url)).parse
        self._rules = FieldRules(settings.fields, needs, settings.limits)
        self._globs = [(n, compile_pattern(glob, "member")) for n, glob in enumerate(settings.table_globs) if glob]
        self._seen_fields: set[str] = set()
        self._ordinals = itertools.count(1)

    def batches(self) -> Iterator[list[Member]]:
        chunk = self.views[0]
        blob = chunk.blob
        if blob.ranged and not compression_of(read(blob, 0, min(BLOCK, blob.size))):
            members = self._archive(chunk, 0, blob.size, "", 0)
        else:
            members = self._staged_archive(unpack_chunk(chunk, self._settings, self._staging, self._reached), "", 0)
        while batch := list(itertools.islice(members, _BATCH)):
            if batch[-1].chunk is chunk:
                self._reached(batch[-1].offset)
            yield batch
        if not self.stats.counts["members_read"] and not self.stats.notes:
            self.stats.notes.append(ChunkNote(chunk.url, 0, "empty", "the archive holds no files"))

    def _staged_archive(self, unpacked: Unpacked, prefix: str, depth: int) -> Iterator[Member]:
        view = self.views[0].stored_in(unpacked.blob)
        self.views.append(view)
        self.stats.counts["bytes_unpacked"] += unpacked.blob.size
        yield from self._archive(view, 0, unpacked.blob.size, prefix, depth, unpacked.damage)
        if unpacked.trailing is not None:
            self._note_trailing(unpacked.trailing, prefix, "compressed stream")

    def _archive(
        self, view: Chunk, start: int, end: int, prefix: str, depth: int, damage: Damage | None = None
    ) -> Iterator[Member]:
        with RangeReader(view.blob) as range_reader:
            limits = self._settings.limits
            readers = [
                TarReader(range_reader, start, end, limits.extended_header, limits.unpacked_chunk) for _ in range(2)
            ]
            try:
                yield from self._members(with_links_resolved(iter(readers).__next__), range_reader, view, prefix, depth)
            except Damage as found:
                # Where a stream broke, the cut that the reader meets is only its effect.
                damage = damage or found
        if damage:
            hint = "; if it is a piece of a larger file, give all pieces and set input.join_parts"
            detail = _within(prefix) + damage.cause + hint * looks_like_piece(self.views[0])
            self.stats.notes.append(ChunkNote(view.url, damage.offset, "damage", detail))
        elif readers[0].trailing is not None:
            self._note_trailing(readers[0].trailing, prefix, "end marker")

    def _note_trailing(self, offset: int, prefix: str, after: str) -> None:
        detail = f"{_within(prefix)}trailing bytes after the {after} were not read"
        self.stats.notes.append(ChunkNote(self.views[0].url, offset, "trailing", detail))

    def _members(
        self, entries: Iterator[Entry], range_reader: RangeReader, view: Chunk, prefix: str, depth: int
    ) -> Iterator[Member]:
        """The hot loop: it runs once for every file of the dataset."""
        parse, rules, seen_fields, skip = self._parse, self._rules, self._seen_fields, self.stats.skip
        base, is_nested, has_tables = view.index << CHUNK_SHIFT, self._settings.nested, bool(self._globs)
        count = 0
        try:
            for entry in entries:
                count += 1
                name = prefix + entry.name
                position = base + (next(self._ordinals) if is_nested else entry.ordinal)
                if entry.kind is not FILE and not is_readable(entry):
                    skip("special" if entry.kind == SPECIAL else "link", name)
                elif "_" in name and is_junk(name):
                    skip("junk", name)
                elif has_tables and self._take_table(entry, view, name, position):
                    skip("table", name)
                elif is_nested and (inner := self._inner_archive(entry, range_reader, view, name, depth + 1)):
                    skip("nested_archive", name)
                    yield from inner
                elif (parsed := parse(name)) is None:
                    skip("no_match", name)
                else:
                    id, field, ext, groups = parsed
                    if field not in seen_fields:
                        self._meet_field(field, ext, name)
                    if (rule := rules[field, ext]) is None:
                        skip("unlisted_field", name)
                        continue
                    field, probe = rule
                    facts = (
                        probe.examine(range_reader, Span(entry.offset, entry.size, entry.extents)) if probe else None
                    )
                    yield Member(
                        id, field, ext, entry.size, view, entry.offset, name, position, facts, groups, entry.extents,
                        None, entry.checksum,
                    )  # fmt: skip
        finally:
            self.stats.counts["members_read"] += count

    def _meet_field(self, field: str, ext: str, name: str) -> None:
        if len(self._seen_fields) > 1000:
            return
        self._seen_fields.add(field)
        if len(self._seen_fields) <= MAX_EXAMPLES:
            self.stats.note("names", "matched", name)
        is_dotted = self._cuts_at_dots and field != ext
        if is_dotted and (field[0].isdigit() or len(self._seen_fields) > _MANY_DOTTED_FIELDS):
            self.stats.warn(CUT_IDS, name)

    def _take_table(self, entry: Entry, view: Chunk, name: str, position: int) -> bool:
        scope = f"{view.name}/" if self._settings.naming.id_scope == "chunk" else ""
        found = [
            Member(scope, str(number), extension(name), entry.size, view, entry.offset, name, position, None,
                   match.groupdict(), entry.extents)
            for number, glob in self._globs
            if (match := glob.fullmatch(name))
        ]  # fmt: skip
        self.tables += found
        return bool(found)

    def _inner_archive(
        self, entry: Entry, range_reader: RangeReader, view: Chunk, name: str, depth: int
    ) -> Iterator[Member] | None:
        head = range_reader.read(entry.offset, min(BLOCK, entry.size))
        if not ENDS_LIKE_TAR.search(name) and not (head[257:262] == b"ustar" and is_header(head)):
            return None
        limits = self._settings.limits
        if depth > limits.nesting_depth:
            raise DataError(
                f"{view.url}: {quote(name)} lies {depth} archives deep, which is over limits.nesting_depth."
            )
        if entry.extents is None and not compression_of(head):
            return self._archive(view, entry.offset, entry.offset + entry.size, f"{name}/", depth)
        source = partial(stream_range, view.blob, entry.offset, entry.size, entry.extents)
        # Inner archives share the chunk's allowance, or nesting would multiply it.
        left = limits.model_copy(update={"unpacked_chunk": limits.unpacked_chunk - self.stats.counts["bytes_unpacked"]})
        target = staged_name(self.views[0], f"{name}@{entry.offset}@{view.blob.size}")
        unpacked = unpack(source, entry.size, f"{quote(name)} in {view.url}", self._staging, target, left)
        return self._staged_archive(unpacked, f"{name}/", depth)


def _within(prefix: str) -> str:
    return f"in {quote(prefix[:-1])}, " if prefix else ""
