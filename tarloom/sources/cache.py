"""Scans a chunk, or replays an earlier scan of it. The cache has one file a chunk, and holds no secret."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import msgspec
from msgspec import Struct

from tarloom.fields.probe import DECODED_IMAGE, Probe, examined
from tarloom.hashing import crc32c, fingerprint
from tarloom.model import CHUNK_SHIFT, Chunk, Member
from tarloom.runtime.codec import Codec
from tarloom.runtime.stats import ChunkNote, Stats
from tarloom.sources.settings import FieldRules, Needs, ScanSettings
from tarloom.sources.tar import ChunkWalk, staged_name, unpack_chunk
from tarloom.storage import signatures, urls
from tarloom.storage.blob import Blob
from tarloom.storage.folder import Folder

_VERSION = 3
_MEMBERS: Codec[Member] = Codec(Member)


class _Findings(Struct):
    """The stats of a walk."""

    counts: dict[str, int]
    topics: dict[str, dict[str, int]]
    examples: list[tuple[tuple[str, str], list[str]]]
    notes: list[ChunkNote]


_FINDINGS: Codec[_Findings] = Codec(_Findings)
_KINDS: Codec[tuple[str, str]] = Codec(tuple[str, str])


class _Record(Struct):
    key: str
    needs: Needs
    chunk_index: int
    staged: list[tuple[str, int]]
    """The name and size of each unpacked copy."""
    kinds: bytes
    """Each field and extension that a member has."""
    findings: bytes
    tables: bytes
    batches: list[bytes]


class ChunkScan:
    """`batches()` gives the members. After that, `stats` and `tables` are complete."""

    def __init__(
        self,
        chunk: Chunk,
        settings: ScanSettings,
        staging: Folder,
        cache: Folder | None = None,
        reached: Callable[[int], None] = lambda offset: None,
    ) -> None:
        self.stats = Stats()
        self.tables: list[Member] = []
        self._chunk, self._settings, self._staging, self._reached = chunk, settings, staging, reached
        self._cache = cache if chunk.blob.has_version else None
        scope = chunk.name if settings.naming.id_scope == "chunk" else ""
        self._key = fingerprint([_VERSION, chunk.blob.cache_key, scope, settings.key])
        # Named by place and not by version, so that a new scan replaces an outdated one.
        places = [signatures.unsigned(blob.url) for blob in chunk.blob.objects]
        stamp = "" if chunk.blob.is_local else chunk.blob.stamp
        self._file = f"{fingerprint([places, stamp, settings.key])}.scan"

    def batches(self, *, needs_payloads: bool = True) -> Iterator[list[Member]]:
        needs = self._settings.needs.union(self._settings.wishes)
        record = self._load()
        if record:
            needs = needs.union(record.needs)  # A new scan keeps what earlier callers asked for.
        views = self._views(record, needs_payloads) if record and self._suffices(record, needs) else None
        for batch in self._replay(record, views) if record and views else self._walk(needs):
            if needs != self._settings.needs:
                self._forget_unasked(batch)
            yield batch

    def _suffices(self, record: _Record, needs: Needs) -> bool:
        """Whether a new walk would find nothing more, as when a new expression only asks for a known shape."""
        if record.needs == needs:
            return True
        settings = self._settings
        old, new = (FieldRules(settings.fields, each, settings.limits) for each in (record.needs, needs))
        kinds = _KINDS.decode(record.kinds, ())
        return all(_essence(old.probe(*kind)) == _essence(new.probe(*kind)) for kind in kinds)

    def _forget_unasked(self, batch: list[Member]) -> None:
        """Keep the result from depending on what the cache happens to hold."""
        settings = self._settings
        binding = FieldRules(settings.fields, settings.needs, settings.limits)
        wished = FieldRules(settings.fields, settings.needs.union(settings.wishes), settings.limits)
        verdicts: dict[tuple[str, str], tuple[Probe | None, bool]] = {}
        for member in batch:
            if member.facts:
                key = member.field, member.ext
                if key not in verdicts:
                    verdicts[key] = binding.probe(*key), wished.probe(*key) is not None
                probe, is_wished = verdicts[key]
                if probe is None and (member.facts.fault or not is_wished):
                    member.facts = None
                elif probe and _is_too_long(member) and not probe.keeps_value:
                    member.facts = examined(member, probe).facts

    def _walk(self, needs: Needs) -> Iterator[list[Member]]:
        walk = ChunkWalk(self._chunk, self._settings, needs, self._staging, self._reached)
        numbers = _ViewNumbers(walk.views)
        batches, cache = [], self._cache
        kinds: set[tuple[str, str]] = set()
        for batch in walk.batches():
            if cache and any(map(_is_too_long, batch)):
                cache = None
            if cache:
                batches.append(_MEMBERS.encode(batch, numbers.of))
                kinds |= {(member.field, member.ext) for member in batch}
            yield batch
        self.stats, self.tables = walk.stats, walk.tables
        if cache:
            stats = walk.stats
            topics = {topic: dict(counts) for topic, counts in stats.topics.items()}
            findings = _Findings(dict(stats.counts), topics, list(stats.examples.items()), stats.notes)
            record = _Record(
                self._key,
                needs,
                self._chunk.index,
                [(f"chunks/{urls.basename(view.blob.url)}", view.blob.size) for view in walk.views[1:]],
                _KINDS.encode(sorted(kinds), numbers.of),
                _FINDINGS.encode([findings], numbers.of),
                _MEMBERS.encode(walk.tables, numbers.of),
                batches,
            )
            data = msgspec.msgpack.encode(record)
            cache.write(self._file, crc32c(data).to_bytes(4) + data)
        self.stats.counts["chunks_scanned"] += 1

    def _load(self) -> _Record | None:
        data = self._cache.read(self._file) if self._cache else None
        if not data or crc32c(memoryview(data)[4:]).to_bytes(4) != data[:4]:
            return None
        try:
            record = msgspec.msgpack.decode(memoryview(data)[4:], type=_Record)
        except msgspec.DecodeError:
            return None  # Another release's.
        if record.key != self._key:
            return None
        # A full decode changes the verdict on images, so such a scan cannot stand in for one without.
        asked = self._settings.needs.types
        return None if DECODED_IMAGE in record.needs.types - asked else record

    def _views(self, record: _Record, needs_payloads: bool) -> list[Chunk] | None:
        """The chunk and its unpacked copies, or None if only a new walk can bring those back."""
        for name, size in record.staged if needs_payloads else ():
            found = self._staging.stat(name)
            if found is None or found.size != size:
                if name != staged_name(self._chunk):
                    return None
                unpack_chunk(self._chunk, self._settings, self._staging, self._reached)
        copies = (Blob(self._staging.url_of(name), size, options=self._staging.options) for name, size in record.staged)
        return [self._chunk, *map(self._chunk.stored_in, copies)]

    def _replay(self, record: _Record, views: list[Chunk]) -> Iterator[list[Member]]:
        shift = (self._chunk.index - record.chunk_index) << CHUNK_SHIFT

        def decoded(encoded: bytes) -> list[Member]:
            members = _MEMBERS.decode(encoded, views)
            for member in members if shift else ():
                member.position += shift
            return members

        yield from map(decoded, record.batches)
        (findings,) = _FINDINGS.decode(record.findings, views)
        self.tables = decoded(record.tables)
        self.stats = Stats(examples=dict(findings.examples), notes=findings.notes)
        self.stats.counts.update(findings.counts, chunks_from_cache=1)
        for topic, counts in findings.topics.items():
            self.stats.topics[topic].update(counts)


def _is_too_long(member: Member) -> bool:
    """Text is refused for its length only if its value is asked for, so that verdict holds for no other caller."""
    facts = member.facts
    return facts is not None and facts.fault is not None and (facts.type, facts.fault.reason) == ("text", "too_large")


def _essence(probe: Probe | None) -> Probe | None:
    """The probe without the settings that its type does not heed."""
    if probe is None or (probe.type == "json" and not probe.keeps_value):
        return probe
    return replace(probe, keys=(), keeps_value=probe.keeps_value and probe.type in ("json", "text"))


class _ViewNumbers:
    """Each view's place in a list that is still growing."""

    def __init__(self, views: list[Chunk]) -> None:
        self._views = views
        self._numbers: dict[int, int] = {}

    def of(self, view: Chunk) -> int:
        while id(view) not in self._numbers:
            self._numbers[id(self._views[len(self._numbers)])] = len(self._numbers)
        return self._numbers[id(view)]
