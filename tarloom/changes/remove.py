"""Plans a removal: finds the rows in each shard, and works out the manifest without them."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import msgspec
import numpy as np
import pyarrow.compute as pc
from msgspec import Struct
from msgspec.structs import replace

from tarloom import columns, packing
from tarloom.batches import SampleBatch
from tarloom.changes.fields import FieldTotals, subtract
from tarloom.changes.indexes import bad_contents
from tarloom.changes.planned import list_names
from tarloom.changes.rows import Outline
from tarloom.changes.transaction import Transaction
from tarloom.columns import Array, Ints
from tarloom.dataset.companions import layer_manifest, with_companions
from tarloom.dataset.index import planned_part
from tarloom.dataset.index.layout import GROUP
from tarloom.dataset.manifest import REMOVED, Kind, Manifest, SourceReport, format_of
from tarloom.errors import DataError
from tarloom.expressions.expression import Expression
from tarloom.model import Shard
from tarloom.runtime.stats import Stats
from tarloom.samples.stored_choice import positions_where
from tarloom.samples.usage import check_usage
from tarloom.sources.settings import Needs
from tarloom.wording import bullets, plural, quote_some

MAX_NAMED_IDS = 100


@dataclass
class Selection:
    """The samples to remove from one shard."""

    number: int
    rows: Ints
    ids: list[bytes] = field(default_factory=list)
    own: FieldTotals = field(default_factory=FieldTotals)
    """Their members in the shard itself."""
    visible: FieldTotals = field(default_factory=FieldTotals)
    """Their members as readers see them, with the companions."""


class ShardRewrite(Struct):
    """A shard or a companion that is written again, and the rows that it loses."""

    shard: Shard
    rows: list[int]


class Removal(Struct):
    """It is stored before the first shard changes, since the samples cannot be looked for after that."""

    manifest: Manifest
    cuts: list[ShardRewrite]
    lists: dict[str, bytes]

    def begin(self, change: Transaction) -> None:
        """Store the plan, and withdraw the manifest, whose shards are about to change."""
        change.check_claim()
        change.work.write("removal", packing.pack(self))
        change.prepare(self.manifest)
        if (manifest := change.output.manifest()) and manifest.job == change.base_job:
            change.output.withdraw_manifest()
        for name, data in self.lists.items():
            change.output.files.write(name, data, "refuse")

    @staticmethod
    def stored_by(change: Transaction) -> "Removal | None":
        data = change.work.read("removal") if change.is_planned() else None
        return None if data is None else msgspec.convert(packing.unpack(data), Removal)


def rows_with_ids(dataset: Outline, shard: Shard, ids: Array) -> Ints:
    """Return the rows whose ids, as readers give them, are among these."""
    found = (columns.to_mask(pc.is_in(own, ids)) for own in dataset.reader(shard).index.ids(0))
    return np.flatnonzero(np.concatenate(list(found)))


def rows_where(dataset: Outline, shard: Shard, condition: Expression, stats: Stats) -> Ints:
    return positions_where(dataset.rows(shard, Needs(frozenset([condition.text]))), condition, stats)


def select(dataset: Outline, number: int, shard: Shard, rows: Ints, *, checks_shard: bool) -> Selection:
    """Describe the samples in these rows. With `checks_shard`, refuse a shard whose copy would hide its damage."""
    if checks_shard and (faults := bad_contents(*dataset, with_companions([shard]), checksums=True)):
        lines = bullets([": ".join(fault) for fault in faults.items()])
        raise DataError(
            f"Nothing was removed, since {dataset.folder} is damaged:{lines}\nRun its job again with --repair first."
        )
    index, selection = dataset.reader(shard).index, Selection(number, rows)

    def chosen(batches: Iterator[SampleBatch]) -> SampleBatch:
        return SampleBatch.concat([each.filter(np.isin(each.numbers("position"), rows)) for each in batches])

    for start in (np.unique(rows // GROUP) * GROUP).tolist():
        own = chosen(index.own_samples(0, start, start + GROUP, with_facts=False))
        visible = chosen(index.samples(0, start, start + GROUP, with_facts=False)) if shard.companions else own
        selection.ids += own["id"].to_pylist()
        selection.own.merge(FieldTotals.of(own.members))
        selection.visible.merge(FieldTotals.of(visible.members))
    return selection


def plan_removal(
    change: Transaction, selections: Sequence[Selection], listed: Array | None, where: str | None, stats: Stats
) -> Removal:
    """Plan the removal. `listed` are the ids that were asked for, if any."""
    check_usage("where", stats.usage["where"])
    base, selections = change.base(), sorted(selections, key=lambda selection: selection.number)
    format, own, visible = format_of(base), FieldTotals(), FieldTotals()
    stored_ids = columns.binary(id for selection in selections for id in selection.ids)
    ids = columns.to_texts(format.original_ids(stored_ids))
    if len(ids) == sum(shard.samples for shard in base.shards):
        raise DataError(
            f"That would remove all {plural(len(ids), 'sample')}, so nothing was. Delete the folder instead."
        )
    shards: list[Shard | None] = list(base.shards)
    cuts, emptied = [], Counter[str]()
    for selection in selections:
        shard, rows = base.shards[selection.number], selection.rows.tolist()
        own.merge(selection.own)
        visible.merge(selection.visible)
        if len(rows) == shard.samples:
            shards[selection.number] = None
            emptied[shard.split] += 1
        else:
            shards[selection.number] = planned_cut(shard, len(rows))
            cuts += [ShardRewrite(replace(each, companions=[]), rows) for each in (shard, *shard.companions)]

    doubts = sorted(stats.filter_doubts.items())
    entry = change.entry(
        samples=len(ids),
        shards=len(cuts),
        where=where,
        not_found=None if listed is None else _not_found(listed, format.stored_ids(listed), stored_ids),
        emptied=dict(emptied),
        warnings=[
            f"In where, {doubt} in {plural(n, 'sample')}, which made the comparison false" for doubt, n in doubts
        ],
    )
    names = list_names(REMOVED, len(ids), base)
    lines = [json.dumps({"id": id}).encode() + b"\n" for id in ids]
    members = _entry_count(base, own)
    manifest = change.next_manifest(
        base,
        entry,
        names,
        shards=[shard for shard in shards if shard],
        counts=_as_filtered(base.counts, len(ids), members),
        filtered=_with_removed(base.filtered, len(ids)),
        sources=_sources(base.sources, ids, members),
        fields=subtract(base.fields, visible, base.layout),
        own_fields=None if base.own_fields is None else subtract(base.own_fields, own, base.layout),
    )
    return Removal(manifest, cuts, {name: b"".join(lines[n :: len(names)]) for n, name in enumerate(names)})


def planned_cut(shard: Shard, count: int) -> Shard:
    """Return the entry of a shard that is to lose so many samples."""
    companions = [planned_cut(companion, count) for companion in shard.companions]
    planned = replace(shard, samples=shard.samples - count, crc32c="", index_crc32c="", companions=companions)
    return replace(planned, energon_index_crc32c="", sample_index=planned_part(shard.path))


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
