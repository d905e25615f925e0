"""Plans an append: turns the plan of a job for the new chunks alone into the next manifest of the dataset."""

import json
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import pyarrow.compute as pc
from msgspec.structs import replace

from tarloom import columns
from tarloom.batches import SampleBatch, name_keys
from tarloom.changes.fields import all_joined, misfit
from tarloom.changes.planned import Planned, list_names, stop_for_rejects
from tarloom.changes.transaction import Transaction
from tarloom.columns import Array
from tarloom.dataset.companions import layer_manifest
from tarloom.dataset.index import planned_part
from tarloom.dataset.manifest import Kind, Manifest, SourceReport, TableReport, format_of
from tarloom.dataset.versions import versions_of
from tarloom.errors import DataError
from tarloom.fields.spec import Fields
from tarloom.formats import format_for
from tarloom.formats.base import FieldInfos, Format
from tarloom.model import Fault, Shard
from tarloom.runtime.stats import MAX_EXAMPLES, Stats
from tarloom.samples.classes import Classes
from tarloom.sharding.boundaries import Total
from tarloom.sharding.plan import Job, listed_inputs, make_plan, split_order, with_path
from tarloom.specs import OutputSpec
from tarloom.storage.folder import Folder
from tarloom.wording import bullets, printable

_ID_IS_TAKEN = Fault("duplicate_field", "expected a new id, found one that the dataset has already")


def id_keys(ids: Array, format: Format) -> Array:
    """Return the ids in a form that is equal for those that readers of this format could not tell apart."""
    return name_keys(format.original_ids(format.stored_ids(ids)))


def removed_ids(folder: Folder, name: str) -> Array:
    """Read one of the lists in `removed/`."""
    data = folder.read(name)
    try:
        if data is not None:
            return columns.from_texts(json.loads(line)["id"] for line in data.splitlines())
    except (ValueError, LookupError, TypeError, AttributeError):
        pass
    raise DataError(
        f"{folder}/{printable(name)} is missing or damaged, so removed samples could come back. "
        "Restore it, or put an empty file there to allow that."
    )


def without_known(
    samples: SampleBatch, present: Array, removed: Array, stats: Stats
) -> tuple[SampleBatch, SampleBatch]:
    """Return the samples whose ids are new, and with a fault those that the dataset has. Filter out removed ones.

    The samples have their `id_key`, and the two lists are of such keys.
    """
    keys, samples = samples["id_key"], samples.without("id_key")
    is_removed, is_present = (columns.to_mask(pc.is_in(keys, ids)) for ids in (removed, present))
    stats.filter_out(samples.filter(is_removed), "remove")
    samples = samples.with_faults(dict.fromkeys(is_present.nonzero()[0].tolist(), _ID_IS_TAKEN))
    return samples.filter(~(is_removed | is_present)), samples.filter(is_present & ~is_removed)


@dataclass(frozen=True)
class AppendPlanner:
    change: Transaction
    declared: Fields
    classes: Classes
    max_rejected: float
    warnings: list[str]

    def __call__(self, stats: Stats, totals: Iterable[Total], job: Job) -> Planned:
        base, spec = self.change.base(), self.change.spec
        # A list in the config must start with the dataset's, which `misfit` checks.
        classes = {name: field.classes for name, field in base.fields.items() if field.classes} | dict(self.classes)
        plan = make_plan(stats, totals, job, spec, self.declared, self.max_rejected, classes)
        new, own_fields = plan.manifest, layer_manifest(base).fields
        # Chunks whose samples are all filtered out are noted too, so that the next append does not scan them.
        if stats.counts["samples_filtered"] or stats.counts["samples_rejected"]:
            plan.stop = stop_for_rejects(stats, self.max_rejected)
        if plan.stop and stats.counts["samples_known"]:
            plan.stop += (
                f"\n{stats.counts['samples_known']:,} have ids that the dataset has already. "
                "If their chunks were moved or renamed, leave those out of the input."
            )
        if not plan.stop:
            self._check_fields(base, own_fields, new.fields)
        revision, own_fields = len(base.history) + 1, all_joined(own_fields, new.fields)
        fields, counts = all_joined(base.fields, new.fields), _added(base.counts, new.counts)
        new.shards = _renumbered(new.shards, base, spec, revision)
        plan.reject_files = list_names("rejects", stats.counts["samples_rejected"], base)
        plan.duplicate_files = () if plan.stop else tuple(list_names("duplicates", stats.filtered["dedupe"], base))
        warnings = [*self.warnings, *new.warnings]
        if not plan.stop:
            warnings += format_of(base).check(own_fields, counts["samples_written"])
        warnings = list(dict.fromkeys(warnings))
        entry = self.change.entry(
            samples=new.counts["samples_written"],
            shards=len(new.shards),
            counts=new.counts,
            rejected=new.rejected,
            tables=new.tables,
            warnings=warnings,
            config=job.config,
        )
        known = versions_of(base.inputs)
        inputs = [each for each in listed_inputs(job) if (each.url, each.size, each.version) not in known]
        manifest = self.change.next_manifest(
            base,
            entry,
            [*plan.reject_files, *plan.duplicate_files],
            shards=sorted([*base.shards, *new.shards], key=lambda shard: split_order(shard.split)),
            counts=counts,
            fields=fields,
            own_fields=None if base.own_fields is None else own_fields,
            skipped=base.skipped | {key: _kinds(base.skipped.get(key), kind) for key, kind in new.skipped.items()},
            rejected=dict(sorted(_added(base.rejected, new.rejected).items())),
            filtered=dict(sorted(_added(base.filtered, new.filtered).items())),
            sources=base.sources | {key: _sources(base.sources.get(key), own) for key, own in new.sources.items()},
            tables=_tables(base.tables, new.tables),
            notes=[*base.notes, *new.notes],
            warnings=list(dict.fromkeys([*base.warnings, *warnings])),
            inputs=[*base.inputs, *(replace(each, revision=revision) for each in inputs)],
        )
        new.fields = own_fields
        return Planned(plan, manifest, stats.counts["samples_rejected"] + stats.filtered["dedupe"])

    def _check_fields(self, base: Manifest, own_fields: FieldInfos, new: FieldInfos) -> None:
        format, faults = format_of(base), []
        for name, info in new.items():
            is_fixed = "shape" in base.config.get("fields", {}).get(name, {}) and "map" not in base.config
            olds = (fields[name] for fields in (base.fields, own_fields) if name in fields)
            fault = next(
                filter(None, (misfit(old, info, format, self.declared.get(name), is_fixed) for old in olds)), None
            )
            if format.has_one_schema and name not in own_fields:
                fault = "the dataset's shards have no such column. Leave it out, and add it with tarloom add-fields"
            if fault:
                faults.append(f"{name}: {fault}")
        if faults:
            raise DataError(
                f"The new samples do not fit the dataset in {self.change.output.folder}:{bullets(faults)}\n"
                "Give these fields the dataset's type, dtype and shape under fields, so that other samples are "
                "rejected. Or run all chunks without --append, into a new folder or with --overwrite."
            )


def _renumbered(shards: list[Shard], base: Manifest, spec: OutputSpec, revision: int) -> list[Shard]:
    """Name the new shards, with numbers that go on from those of each split."""
    numbers = Counter(shard.split for shard in base.shards)
    for change in base.history:
        numbers.update(change.emptied)
    counts, named = numbers + Counter(shard.split for shard in shards), []
    for shard in shards:
        split, count = shard.split, counts[shard.split]
        pattern = spec.pattern or format_for(spec).default_pattern(count)
        path = pattern.format(split=split, index=numbers[split], count=count)
        numbers[split] += 1
        named.append(replace(with_path(shard, path, spec), sample_index=planned_part(path), revision=revision))
    if taken := sorted({shard.path for shard in named} & {shard.path for shard in base.shards}):
        raise DataError(f"A new shard would get the name {taken[0]}, which is taken. Add {{split}} to output.pattern.")
    return named


def _added(old: Mapping[str, int], new: Mapping[str, int]) -> dict[str, int]:
    return {key: old.get(key, 0) + new.get(key, 0) for key in (*old, *new)}


def _kinds(old: Kind | None, new: Kind) -> Kind:
    return Kind(old.count + new.count, sorted({*old.examples, *new.examples})[:MAX_EXAMPLES]) if old else new


def _sources(old: SourceReport | None, new: SourceReport) -> SourceReport:
    return SourceReport(_added(old.counts, new.counts), _added(old.filtered, new.filtered)) if old else new


def _tables(old: list[TableReport], new: list[TableReport]) -> list[TableReport]:
    """Add up the samples. The rows stay those of the first job, since a table may be read again by every append."""
    reports = {table.into: table for table in old}
    for table in new:
        if known := reports.get(table.into):
            matched = known.samples_matched + table.samples_matched
            lacking = _kinds(known.samples_without_row, table.samples_without_row)
            reports[table.into] = replace(known, samples_matched=matched, samples_without_row=lacking)
        else:
            reports[table.into] = table
    return sorted(reports.values(), key=lambda table: table.into)
