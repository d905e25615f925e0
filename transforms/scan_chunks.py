"""The steps of `ExplodeMembers`: a task for each chunk, or for each split of a large one."""

import pickle
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

from apache_beam.pvalue import AsSingleton, PCollection, TaggedOutput

from tarloom.batches import MemberBatch
from tarloom.model import Chunk, ColumnType
from tarloom.runtime.progress import SCAN, Gauge
from tarloom.runtime.shuffle import Group, Keyed, batches_in
from tarloom.runtime.stats import ChunkNote
from tarloom.sources.cache import CachedScan, Scanner
from tarloom.sources.scan import ScanResult
from tarloom.sources.side_files import TableFile
from tarloom.sources.splits import Confirmed, Stitcher, min_size_to_split, splits_of
from tarloom.specs import OnDamage
from tarloom.transforms.branch import Branch
from tarloom.transforms.shuffle import as_task, group_by_key, tasks_in
from tarloom.transforms.step import Step
from tarloom.transforms.survey_columns import Decided

_CONFIRMED = 1
"""The tag of the number to add to the positions under a key. Without it, those members are dropped."""


class Scanned(NamedTuple):
    members: list[PCollection[MemberBatch]]
    tables: list[PCollection[TableFile]]
    damage: list[PCollection[tuple[int, ChunkNote]]]


def scan_chunks(
    chunks: PCollection[Chunk], scanner: Scanner, on_damage: OnDamage, branch: Branch, column_types: Decided | None
) -> Scanned:
    types = column_types and AsSingleton(column_types)
    sizes = [chunk.blob.size for read in branch.reads for chunk in read]
    # Members of inner archives are numbered as they are met, so a nested chunk is scanned whole.
    may_split = not scanner.settings.nested and max(sizes, default=0) >= min_size_to_split(sum(sizes))
    findings = {"tables": TableFile, "damage": tuple[int, ChunkNote]}
    whole = _ScanChunkFn(scanner, on_damage, min_size_to_split(sum(sizes)) if may_split else None)
    members, splits, tables, damage = branch.apply(chunks, "Scan", whole, MemberBatch, types, splits=Keyed, **findings)
    if not may_split:
        return Scanned([members], [tables], [damage])

    scan, stitch = _ScanSplitFn(scanner, on_damage), _StitchFn(scanner, on_damage)
    guessed, results = branch.apply(group_by_key("Split", splits), "ScanSplit", scan, Keyed, types, results=Keyed)
    stitched, more_tables, more_damage = branch.apply(
        group_by_key("Results", results), "Stitch", stitch, Keyed, types, **findings
    )
    (confirmed,) = branch.apply(group_by_key("Confirmed", guessed, stitched), "Release", _ReleaseFn(), MemberBatch)
    return Scanned([members, confirmed], [tables, more_tables], [damage, more_damage])


def _key(chunk: Chunk, part: int | str) -> str:
    return f"{chunk.read}/{chunk.index}/{part}"


class _ScanFn(Step):
    stage = "scan"

    def __init__(self, scanner: Scanner, on_damage: OnDamage) -> None:
        self._scanner, self._on_damage = scanner, on_damage

    def _scanner_for(self, types: Mapping[str, ColumnType] | None) -> Scanner:
        return replace(self._scanner, column_types=types)

    def _gauge(self, size: int) -> Gauge:
        return Gauge(self.meter, SCAN, size)

    def _finish_chunk(self, chunk: Chunk, result: ScanResult) -> Iterator[Any]:
        stats = result.stats
        if not stats.counts["members_read"] and not stats.notes:
            stats.notes.append(ChunkNote(chunk.url, 0, "empty", "the archive holds no files"))
        if self._on_damage == "fail":
            stats.refused_damage += [note for note in stats.notes if note.kind in ("damage", "other_format")]
        self.stats.merge(stats).counts["chunks"] += 1
        yield from (TaggedOutput("tables", table) for table in result.tables)
        yield from (TaggedOutput("damage", (0, note)) for note in stats.refused_damage)

    def flush(self) -> Iterable[Any]:
        self.meter.flush()
        return ()


class _ScanChunkFn(_ScanFn):
    def __init__(self, scanner: Scanner, on_damage: OnDamage, min_size: int | None) -> None:
        super().__init__(scanner, on_damage)
        self._min_size = min_size

    def process(self, chunk: Chunk, types: Mapping[str, ColumnType] | None) -> Iterator[Any]:
        if self._min_size is not None and chunk.blob.size >= self._min_size and (splits := splits_of(chunk)):
            yield from (TaggedOutput("splits", as_task(_key(chunk, split.start), (chunk, split))) for split in splits)
            return
        gauge = self._gauge(chunk.blob.size)
        scan = CachedScan(self._scanner_for(types), chunk, on_progress=gauge.reach)
        yield from scan.batches()
        gauge.finish()
        yield from self._finish_chunk(chunk, scan.result)


class _ScanSplitFn(_ScanFn):
    def process(self, group: Group, types: Mapping[str, ColumnType] | None) -> Iterator[Any]:
        for chunk, split in tasks_in(group):
            gauge = self._gauge(min(split.stop, chunk.blob.size) - split.start)
            scan = CachedScan(self._scanner_for(types), chunk, split, gauge.reach)
            yield from (self.send_whole(group[0], members) for members in scan.batches())
            gauge.finish()
            self.stats.counts["splits_scanned"] += 1
            yield TaggedOutput("results", as_task(_key(chunk, ""), (chunk, split, scan.result)))


class _StitchFn(_ScanFn):
    def process(self, group: Group, types: Mapping[str, ColumnType] | None) -> Iterator[Any]:
        scans = list(tasks_in(group))
        chunk = scans[0][0]
        stitcher = Stitcher(self._scanner_for(types), chunk)
        for found in stitcher.stitch((split, result) for _, split, result in scans):
            if isinstance(found, Confirmed):
                yield _key(chunk, found.split.start), (_CONFIRMED, pickle.dumps(found.entries_before))
            else:
                yield self.send_whole(_key(chunk, "rest"), found)
        yield _key(chunk, "rest"), (_CONFIRMED, pickle.dumps(0))
        yield from self._finish_chunk(chunk, stitcher.result)


class _ReleaseFn(Step):
    def process(self, group: Group) -> Iterator[MemberBatch]:
        shift = next((pickle.loads(data) for tag, data in group[1] if tag == _CONFIRMED), None)
        if shift is not None:
            for members in batches_in(group[1], MemberBatch):
                yield members.with_columns(position=members.numbers("position") + shift)
