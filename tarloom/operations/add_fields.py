"""`add-fields`: tells new members from old ones, lines them up with each shard, and plans the companions."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from tarloom import columns
from tarloom.batches import MemberBatch, SampleBatch
from tarloom.dataset.companions import FOLDER, PLACEHOLDER, companion_path, is_overlaid, layer_manifest
from tarloom.dataset.index import planned_part
from tarloom.dataset.manifest import Change, Manifest, format_of
from tarloom.errors import ConfigError, DataError, TarloomError
from tarloom.formats import format_for
from tarloom.formats.tfrecord.layouts import layout_fields
from tarloom.model import FieldInfo, Shard
from tarloom.operations.fields import FieldTotals, joined, misfit, subtract
from tarloom.operations.new_samples import NewSamples
from tarloom.operations.rows import Outline
from tarloom.runtime.stats import Stats
from tarloom.sharding import preflight, summary
from tarloom.transaction.plan import Plan, Planner, Situation
from tarloom.wording import bullets, plural, quote, quote_some

_IS_OLD = "is_old"
_OLD_ID = "old_id"


def marked_as_old(samples: SampleBatch, hidden: Collection[str]) -> SampleBatch:
    """Mark a dataset's samples, and drop the fields that are about to be replaced."""
    codes, kinds = samples.members.kinds
    samples = samples.keeping_members(columns.spread([field not in hidden for field, _ in kinds], codes, bool))
    members = samples.members.with_columns(**{_IS_OLD: np.ones(len(samples.members), np.int8)})
    return samples.with_members(members).with_columns(**{_OLD_ID: samples["id"]})


def with_input(old: SampleBatch | None, new: SampleBatch | None, stats: Stats) -> SampleBatch | None:
    """Give the dataset's samples the members and the faults of the input's samples with their ids."""
    if new is None:
        return old
    rows = pc.index_in(new["id"], old["id"] if old else columns.binary(())).fill_null(-1).to_numpy().astype(np.int64)
    stats.unknown_ids["input"].add_column(new["id"].filter(rows < 0))
    new, rows = new.filter(rows >= 0), rows[rows >= 0]
    if not (old and new):
        return old
    added = old.keeping_members(np.zeros(len(old.members), np.bool_)).adding_members(rows[new.owners], new.members)
    old = old.keeping_members(~is_overlaid(old, added)).adding_members(added.owners, added.members)
    return old.with_columns(fault=columns.replaced(old["fault"], rows, new["fault"]))


def new_members_only(samples: SampleBatch, unwritten: Collection[str]) -> SampleBatch:
    """Keep the samples that have got a field or a fault, with their new members alone."""
    is_renamed = columns.to_mask(pc.not_equal(samples["id"], samples[_OLD_ID]))
    if is_renamed.any():
        old_id = columns.text(samples[_OLD_ID].filter(is_renamed)[0].as_py())
        raise ConfigError(
            f"map: the function gave {quote(old_id)} a new id, or made several samples of it. With add-fields it "
            "must return one dict, or None. To change the samples, give the dataset to tarloom run as its input."
        )
    members = samples.members
    is_new = ~columns.is_set(members[_IS_OLD]) & columns.is_set(members["field"])
    for name in unwritten:
        is_new &= ~members.has_field(name)
    samples = samples.without(_OLD_ID).with_members(members.without(_IS_OLD)).keeping_members(is_new)
    return samples.with_columns(split=pa.nulls(len(samples))).filter((samples.numbers("count") > 0) | samples.is_faulty)


class Companion(NamedTuple):
    """What the plan needs to know of one companion."""

    number: int
    size: int
    replaced: FieldTotals
    """The old members that it hides."""


def line_up(dataset: Outline, shard: Shard, samples: SampleBatch | None) -> tuple[SampleBatch, FieldTotals]:
    """Return a sample for each of the shard's, in its order, and the totals of the members that these replace."""
    format, index = format_of(dataset.manifest), dataset.reader(shard).index
    stored_ids = columns.concat(list(index.ids(0)))
    ids, zeros = format.original_ids(stored_ids), np.zeros(shard.samples, np.int64)
    whole = SampleBatch.build(ids, np.arange(shard.samples), zeros, MemberBatch.from_members([]))
    digests, replaced = zeros.astype(np.uint64), FieldTotals()
    if samples:
        rows = pc.index_in(format.stored_ids(samples["id"]), stored_ids)
        if rows.null_count:
            raise TarloomError(f"{shard.path} does not have the samples that its index lists. Run tarloom verify.")
        rows = rows.to_numpy().astype(np.int64)
        whole, digests[rows] = whole.adding_members(rows[samples.owners], samples.members), samples.numbers("digest")
        if any(field in dataset.manifest.fields for field, _ in samples.members.kinds[1]):
            for old in index.samples(0, with_facts=False):
                start = int(old.numbers("position")[0])
                is_replaced = is_overlaid(old, whole.slice(start, start + len(old)))
                replaced.merge(FieldTotals.of(old.members.filter(is_replaced)))
    if not format.holds_empty_samples and len(empty := np.flatnonzero(whole.numbers("count") == 0)):
        data = columns.repeated(b"", len(empty))
        whole = whole.adding_members(
            empty, MemberBatch.holding(ids.take(empty), PLACEHOLDER, PLACEHOLDER, "bytes", data)
        )
    return whole.with_columns(digest=digests), replaced


@dataclass(frozen=True)
class AddFields(Planner):
    kind = "add-fields"

    samples: NewSamples
    warnings: list[str]

    def plan(self, situation: Situation) -> Plan:
        base, stats, declared, recipe = situation.base, situation.stats, self.samples.declared, situation.job.recipe
        assert recipe is not None
        preflight.check_scan(stats)
        found: list[Companion] = sorted(situation.totals, key=lambda companion: companion.number)
        revision, total = len(base.history) + 1, base.samples
        given, rejected = stats.counts["samples_written"], stats.counts["samples_rejected"]
        stop = self.samples.stop_for_rejects(stats) or (None if given else _why_nothing(stats))
        replaced = FieldTotals()
        for companion in found:
            replaced.merge(companion.replaced)
        left = {name: info for name, info in subtract(base.fields, replaced, None).items() if info.samples}
        # The labels of a field that keeps some of its old values keep their numbers.
        classes = {name: info.classes for name, info in left.items() if info.classes} | dict(self.samples.classes)
        new = summary.field_infos(stats, declared, classes, left)
        warnings = [*self.warnings, *summary.warnings_of(stats, declared)]
        if not stop:
            self._check_fields(base, left, new)
            format_for(self.samples.spec).check(new, given)
        if given + rejected < total:
            warnings.append(f"{plural(total - given - rejected, 'sample')} got no field, and stay as they are")
        fields = base.fields | {name: joined(left[name], info) if name in left else info for name, info in new.items()}

        planned = [_planned(base.shards[each.number], revision, each.size) for each in found]
        # A companion whose fields have all been replaced, in every sample, is of no more use.
        hidden = new.keys() - left.keys()
        shards = [
            replace(shard, companions=[*(c for c in shard.companions if _fields_in(base, c) - hidden), companion])
            for shard, companion in zip(base.shards, planned, strict=True)
        ]
        reject_files = situation.list_names("rejects" if stop else f"{FOLDER}/{revision}/rejects", rejected)
        change = Change(
            kind=self.kind,
            samples=given,
            shards=len(planned),
            counts={"samples_rejected": rejected} if rejected else {},
            rejected=dict(sorted(stats.rejected.items())),
            fields=new,
            replaced=[name for name in new if name in base.fields],
            tables=summary.table_reports(stats),
            warnings=warnings,
            config=dict(recipe.config),
            code=recipe.code,
        )
        manifest = situation.next_version(
            change,
            shards=shards,
            fields=fields,
            own_fields=layer_manifest(base).fields,
            files=[*base.files, *reject_files],
        )
        companions = {str(each.number): companion for each, companion in zip(found, planned, strict=True)}
        return Plan(manifest, companions, new, reject_files=reject_files, lines=rejected, stop=stop)

    def _check_fields(self, base: Manifest, left: dict[str, FieldInfo], new: dict[str, FieldInfo]) -> None:
        reserved = {PLACEHOLDER, *layout_fields(base.fields, base.layout), *layout_fields(new, base.layout)}
        if taken := sorted(reserved.intersection(new)):
            why = f"would be taken for the {base.layout} of output.layout" if base.layout else "is tarloom's own name"
            raise DataError(f"{quote_some(taken)} {why}. Give the dataset to tarloom run as its input instead.")
        format = format_for(self.samples.spec)
        faults = {
            name: misfit(left[name], new[name], format, self.samples.declared.get(name)) for name in new if name in left
        }
        if lines := [f"{name}: {fault}" for name, fault in faults.items() if fault]:
            raise DataError(
                f"Some samples would keep old values that the new ones do not fit:{bullets(lines)}\n"
                "Give it the old type under fields, or another name, or replace it in all samples."
            )


def _planned(shard: Shard, revision: int, size: int) -> Shard:
    path = companion_path(revision, shard)
    return Shard(path, shard.split, shard.samples, size, sample_index=planned_part(path), revision=revision)


def _fields_in(base: Manifest, companion: Shard) -> set[str]:
    return set(layer_manifest(base, companion).fields)


def _why_nothing(stats: Stats) -> str:
    unmatched = [table.rows_without_sample for table in stats.tables.values()] + list(stats.unknown_ids.values())
    if keys := [key for counted in unmatched for key in counted.examples]:
        return (
            f"No sample would get a field. No sample has these keys: {quote_some(keys)}. Check them with tarloom show."
        )
    return "No sample would get a field. A map must return a value that is new or changed, and a table must be written."
