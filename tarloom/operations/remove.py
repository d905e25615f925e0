"""`remove`: takes samples out of every version. Each shard that holds one is written again without it."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow.compute as pc
from msgspec.structs import replace

from tarloom import columns
from tarloom.columns import Array
from tarloom.dataset.companions import layer_manifest
from tarloom.dataset.index import planned_part
from tarloom.dataset.manifest import FORMAT_VERSION, REMOVED, Change, Kind, Manifest, SourceReport, format_of
from tarloom.dataset.versions import Version
from tarloom.errors import DataError
from tarloom.model import Shard
from tarloom.operations.fields import FieldTotals, subtract
from tarloom.operations.selection import Files, Selection, Unwanted, files_of
from tarloom.samples.usage import check_usage
from tarloom.transaction.plan import Plan, Planner, Rewrite, Situation
from tarloom.wording import plural, quote_some

MAX_NAMED_IDS = 100


@dataclass(frozen=True)
class Remove(Planner):
    """The graph's totals are a `Selection` for each shard that loses samples, in any version."""

    kind = "remove"

    unwanted: Unwanted

    def plan(self, situation: Situation) -> Plan:
        base, stats, format = situation.base, situation.stats, format_of(situation.base)
        check_usage("where", stats.usage["where"])
        selections: dict[Files, Selection] = {selection.files: selection for selection in situation.totals}
        in_base = _selections_in(base, selections)
        count = sum(len(selection.rows) for _, selection in in_base)
        if count == base.samples:
            raise DataError(
                f"That would remove all {plural(count, 'sample')}, so nothing was. Delete the folder instead."
            )

        past: dict[int, Version] = {}
        rewrites: dict[tuple[str, str], Rewrite] = {}
        for number, version in reversed(situation.versions.all().items()):
            found = _selections_in(version.manifest, selections)
            past[number] = version._replace(manifest=_without(version.manifest, found))
            for rewrite in _rewrites(version.manifest, found):
                rewrites.setdefault((rewrite.shard.path, rewrite.shard.crc32c), rewrite)

        ids_in_base = dict.fromkeys(id for _, selection in in_base for id in selection.ids)
        older_ids = sorted({id for selection in selections.values() for id in selection.ids} - ids_in_base.keys())
        stored_ids, listed = columns.binary([*ids_in_base, *older_ids]), self.unwanted.ids()
        change = Change(
            kind=self.kind,
            samples=count,
            shards=len(rewrites),
            where=self.unwanted.condition.text if self.unwanted.condition else None,
            not_found=None if listed is None else _not_found(listed, format.stored_ids(listed), stored_ids),
            emptied=dict(Counter(shard.split for shard, selection in in_base if len(selection.rows) == shard.samples)),
            only_in_old_versions=len(older_ids),
            warnings=[
                f"In where, {doubt} in {plural(samples, 'sample')}, which made the comparison false"
                for doubt, samples in sorted(stats.filter_doubts.items())
            ],
        )
        lines = [json.dumps({"id": id}).encode() + b"\n" for id in columns.to_texts(format.original_ids(stored_ids))]
        names = situation.list_names(REMOVED, len(lines))
        remaining = past[base.version].manifest
        return Plan(
            situation.next_version(change, source=remaining, files=[*base.files, *names], past=situation.job.id),
            rewrites=list(rewrites.values()),
            lists={name: b"".join(lines[number :: len(names)]) for number, name in enumerate(names)},
            past=past,
            is_takedown=True,
            is_empty=not selections,
        )


def _selections_in(manifest: Manifest, selections: Mapping[Files, Selection]) -> list[tuple[Shard, Selection]]:
    return [(shard, selections[files]) for shard in manifest.shards if (files := files_of(shard)) in selections]


def _rewrites(manifest: Manifest, found: Iterable[tuple[Shard, Selection]]) -> Iterable[Rewrite]:
    for shard, selection in found:
        if len(selection.rows) < shard.samples:
            for file in (shard, *shard.companions):
                yield Rewrite(replace(file, companions=[]), selection.rows, (manifest.version, manifest.job))


def _without(manifest: Manifest, found: Sequence[tuple[Shard, Selection]]) -> Manifest:
    """Return a version without the selected samples. Its shards keep their old checksums until they are written."""
    if not found:
        return manifest
    own, visible, emptied = FieldTotals(), FieldTotals(), Counter(manifest.emptied)
    shards = {shard.path: shard for shard in manifest.shards}
    for shard, selection in found:
        own.merge(selection.own)
        visible.merge(selection.visible)
        if len(selection.rows) == shard.samples:
            del shards[shard.path]
            emptied[shard.split] += 1
        else:
            shards[shard.path] = _with_fewer(shard, len(selection.rows))
    stored_ids = columns.binary(id for _, selection in found for id in selection.ids)
    ids, members = columns.to_texts(format_of(manifest).original_ids(stored_ids)), _entry_count(manifest, own)
    return replace(
        manifest,
        format_version=FORMAT_VERSION,
        shards=list(shards.values()),
        emptied=dict(emptied),
        counts=_as_filtered(manifest.counts, len(ids), members),
        filtered=_with_removed(manifest.filtered, len(ids)),
        sources=_sources(manifest.sources, ids, members),
        fields=subtract(manifest.fields, visible, manifest.layout),
        own_fields=None if manifest.own_fields is None else subtract(manifest.own_fields, own, manifest.layout),
    )


def _with_fewer(shard: Shard, count: int) -> Shard:
    companions = [_with_fewer(companion, count) for companion in shard.companions]
    part = shard.sample_index or planned_part(shard.path)
    return replace(shard, samples=shard.samples - count, sample_index=part, companions=companions)


def _not_found(listed: Array, as_stored: Array, found: Array) -> Kind | None:
    missing = listed.filter(pc.invert(pc.or_(pc.is_in(listed, found), pc.is_in(as_stored, found))))
    return Kind(len(missing), columns.to_texts(missing[:MAX_NAMED_IDS])) if len(missing) else None


def describe_not_found(ids: Kind) -> str:
    more = f" and {ids.count - len(ids.examples):,} more" if ids.count > len(ids.examples) else ""
    return (
        f"The dataset does not have {ids.count:,} of the ids: {quote_some(ids.examples, MAX_NAMED_IDS)}{more}. "
        "To keep them out of later appends, list them in drop_ids. After dedupe, duplicates/ names the copies kept."
    )


def _entry_count(base: Manifest, removed: FieldTotals) -> int:
    """Return how many of the inputs' members these stood for.

    Table rows, labels and the results of a `map` are none, and a shard does not tell them from the others. If the
    counts show which fields they are, or all samples have the same fields, this is exact.
    """
    fields, written = format_of(base).stored_fields(layer_manifest(base).fields), base.counts.get("members_written", 0)
    tables = {table.into for table in base.tables}
    without_rows = [name for name in fields if name not in tables]
    without_labels = [name for name in without_rows if not fields[name].classes]
    choices = (list(fields), without_rows, without_labels)
    names = next((own for own in choices if sum(fields[name].samples for name in own) == written), list(fields))
    return written * sum(removed.samples[name] for name in names) // max(1, sum(fields[name].samples for name in names))


def _as_filtered(counts: dict[str, int], samples: int, members: int) -> dict[str, int]:
    moved = dict(counts)
    for unit, count in (("samples", samples), ("members", min(members, counts.get("members_written", 0)))):
        moved[f"{unit}_written"] = counts.get(f"{unit}_written", 0) - count
        moved[f"{unit}_filtered"] = counts.get(f"{unit}_filtered", 0) + count
    return moved


def _with_removed(filtered: dict[str, int], count: int) -> dict[str, int]:
    return dict(sorted((filtered | {"remove": filtered.get("remove", 0) + count}).items()))


def _sources(sources: dict[str, SourceReport], ids: list[str], members: int) -> dict[str, SourceReport]:
    """Take the samples from their sources, and share the members out by what a sample of each has."""
    counts = Counter(name for id in ids if (name := id.partition("/")[0]) in sources)
    weights = [
        count * sources[name].counts["members_written"] / max(1, sources[name].counts["samples_written"])
        for name, count in counts.items()
    ]
    shares = np.diff(np.rint(np.cumsum([0, *weights]) * members / (sum(weights) or 1))).astype(int).tolist()
    return sources | {
        name: SourceReport(
            _as_filtered(sources[name].counts, count, share), _with_removed(sources[name].filtered, count)
        )
        for (name, count), share in zip(counts.items(), shares, strict=True)
    }
