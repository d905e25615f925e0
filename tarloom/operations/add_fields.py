"""`add-fields`: plans the companions of new fields, and the shards in which a field is replaced."""

import copy
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from tarloom.dataset.companions import PLACEHOLDER, companion_path, layer_manifest
from tarloom.dataset.index import planned_part
from tarloom.dataset.manifest import Change, Manifest, Pass, format_of
from tarloom.errors import DataError
from tarloom.formats import format_for
from tarloom.formats.base import FieldInfos
from tarloom.formats.tfrecord.layouts import layout_fields
from tarloom.model import FieldInfo, Shard
from tarloom.operations.append import numbered_on
from tarloom.operations.fields import FieldTotals, check_member_names, joined, misfit, subtract
from tarloom.operations.line_up import LinedUp, file_key
from tarloom.operations.new_samples import NewSamples
from tarloom.operations.passes import Due, Outcome, earlier_pass, passes_after, rejects_folder
from tarloom.runtime.stats import Counted, Stats
from tarloom.sharding import preflight, summary
from tarloom.sharding.plan import split_order
from tarloom.specs import OutputSpec
from tarloom.transaction.plan import Plan, Planner, Situation
from tarloom.wording import bullets, plural, quote_some


class Failures(NamedTuple):
    """How many samples of one shard `map` failed for, in one batch."""

    number: int
    samples: int


class Files(NamedTuple):
    shards: list[Shard]
    """All of the next version."""
    written: dict[str, Shard]
    """By `file_key`."""
    paths: dict[int, list[str]]
    """Where the samples of each shard that was lined up lie now."""


@dataclass(frozen=True)
class AddFields(Planner):
    """The graph's totals are a `LinedUp` for each shard that is due, and `Failures`."""

    kind = "add-fields"

    samples: NewSamples
    spec: OutputSpec
    """The dataset's. That of `samples` is for companions, which have no layout."""
    command: Pass
    due: Due
    is_choosy: bool
    """Whether it leaves samples out on purpose, so that keys which fit none are no sign of a mistake."""

    def plan(self, situation: Situation) -> Plan:
        base, stats, declared, recipe = situation.base, situation.stats, self.samples.declared, situation.job.recipe
        assert recipe is not None
        preflight.check_scan(stats)
        found, failures = _sorted_totals(situation.totals)
        revision, is_repeated = len(base.history) + 1, earlier_pass(base, self.command.key) is not None
        given, rejected = stats.counts["samples_written"], stats.counts["samples_rejected"]
        stop = self._stop_for_rejects(stats, failures) or (None if given or is_repeated else _why_nothing(stats))
        if self.is_choosy or len(self.due.numbers) - len(self.due.retried) < len(base.shards):
            stats = _without_unmatched_keys(stats)

        replaced, left = _sum(each.replaced for each in found), _left(base, found)
        # The labels of a field that keeps some of its old values keep their numbers.
        classes = {name: info.classes for name, info in left.items() if info.classes} | dict(self.samples.classes)
        new = summary.field_infos(stats, declared, classes, left)
        if not stop:
            self._check_fields(base, left, new)
            format_for(self.samples.spec).check(new, given)
        fields = base.fields | {name: joined(left[name], info) if name in left else info for name, info in new.items()}
        own_fields = layer_manifest(base).fields if stop else own_fields_after(base, fields, found)
        files = files_after(base, found, self.spec, self.due.damaged)

        offered = sum(base.shards[number].samples for number in self.due.numbers if number not in self.due.retried)
        warnings = summary.warnings_of(stats, declared)
        if (rest := offered - given - rejected - stats.counts["samples_filtered"] + stats.filtered["map"]) > 0:
            warnings.append(f"{plural(rest, 'sample')} got no field, and stay as they are")
        rewritten = [path for each in found if each.is_rewritten for path in files.paths[each.number]]
        reject_files = situation.list_names("rejects" if stop else rejects_folder(revision), rejected)
        change = Change(
            kind=self.kind,
            samples=given,
            shards=len(files.written),
            rewritten=len(rewritten),
            counts={name: count for name in ("samples_rejected", "samples_filtered") if (count := stats.counts[name])},
            rejected=dict(sorted(stats.rejected.items())),
            fields=companion_fields(fields, new, found),
            results=list(new),
            replaced=[name for name in new if replaced.samples[name]],
            tables=summary.table_reports(stats),
            warnings=warnings,
            config=dict(recipe.config),
            code=recipe.code,
        )
        outcomes = [
            Outcome(
                base.shards[each.number].path,
                files.paths[each.number],
                each.given,
                each.replaced.samples.keys(),
                each.number in failures,
            )
            for each in found
        ]
        manifest = situation.next_version(
            change,
            shards=files.shards,
            fields=fields,
            own_fields=own_fields if any(shard.companions for shard in files.shards) else None,
            files=[*base.files, *reject_files],
            passes=passes_after(base, self.command, outcomes, revision),
            edited=sorted({*base.edited, *rewritten}),
        )
        failed_again = len(self.due.retried) == len(self.due.numbers) and not given and rejected > 0
        return Plan(
            manifest,
            files.written,
            own_fields,
            reject_files=reject_files,
            lines=rejected,
            stop=None if failed_again else stop,
            is_empty=failed_again,
        )

    def _stop_for_rejects(self, stats: Stats, failures: Mapping[int, int]) -> str | None:
        """A sample that fails a second time was within `max_rejected` the first time, so it does not count."""
        first_time = copy.copy(stats)
        first_time.counts = stats.counts.copy()
        first_time.counts["samples_rejected"] -= sum(failures.get(number, 0) for number in self.due.retried)
        first_time.fates = type(stats.fates)()  # Samples keep their splits, so no split can lose any.
        return self.samples.stop_for_rejects(first_time)

    def _check_fields(self, base: Manifest, left: FieldInfos, new: FieldInfos) -> None:
        reserved = {PLACEHOLDER, *layout_fields(base.fields, base.layout), *layout_fields(new, base.layout)}
        if taken := sorted(reserved.intersection(new)):
            why = f"would be taken for the {base.layout} of output.layout" if base.layout else "is tarloom's own name"
            raise DataError(f"{quote_some(taken)} {why}. Give the dataset to tarloom run as its input instead.")
        if base.format == "webdataset":
            check_member_names(base.fields, new)
        format = format_for(self.samples.spec)
        faults = {
            name: misfit(left[name], new[name], format, self.samples.declared.get(name)) for name in new if name in left
        }
        if lines := [f"{name}: {fault}" for name, fault in faults.items() if fault]:
            raise DataError(
                f"Some samples would keep old values that the new ones do not fit:{bullets(lines)}\n"
                "Give it the old type under fields, or another name, or replace it in all samples."
            )


def _sorted_totals(totals: Iterable[LinedUp | Failures]) -> tuple[list[LinedUp], Counter[int]]:
    found, failures = [], Counter[int]()
    for each in totals:
        if isinstance(each, LinedUp):
            found.append(each)
        else:
            failures[each.number] += each.samples
    return sorted(found, key=lambda each: each.number), failures


def _sum(totals: Iterable[FieldTotals]) -> FieldTotals:
    whole = FieldTotals()
    for each in totals:
        whole.merge(each)
    return whole


def _keeps_columns(base: Manifest, found: Sequence[LinedUp]) -> bool:
    """Whether some shards stay as they are, and so hold the others to their columns."""
    return format_of(base).has_one_schema and sum(each.is_rewritten for each in found) < len(base.shards)


def _left(base: Manifest, found: Sequence[LinedUp]) -> dict[str, FieldInfo]:
    """Return the fields without the members that are replaced. Those of which nothing is left may change freely."""
    left = subtract(base.fields, _sum(each.replaced for each in found), None)
    columns = layer_manifest(base).fields if _keeps_columns(base, found) else {}
    return {name: info for name, info in left.items() if info.samples or name in columns}


def own_fields_after(base: Manifest, fields: FieldInfos, found: Sequence[LinedUp]) -> dict[str, FieldInfo]:
    """Return the fields in the shards themselves, once some are written again. `fields` are the next version's."""
    rewritten, own = [each for each in found if each.is_rewritten], dict(layer_manifest(base).fields)
    before, after = _sum(each.own_before for each in rewritten), _sum(each.own_after for each in rewritten)
    in_companions = {name for change in base.history for name in change.fields}
    for name in own.keys() & fields.keys() & in_companions.union(*(each.given for each in rewritten)):
        if not after.samples[name]:
            continue
        gone = FieldTotals(Counter({name: before.samples[name]}), Counter({name: before.sizes[name]}))
        rest = subtract(own, gone, None)[name]
        written = replace(fields[name], samples=after.samples[name], bytes=after.sizes[name])
        if name not in in_companions:
            own[name] = fields[name]
        elif not (rest.samples or _keeps_columns(base, found)):
            own[name] = written
        elif fault := misfit(rest, written, format_of(base), None):
            raise DataError(
                f"The shards hold other values of {name} than their companions: {fault}. Fold the companions in first, "
                "by giving the dataset to tarloom run as its input."
            )
        else:
            own[name] = joined(rest, written)
    return {name: info for name, info in own.items() if name in fields}


def companion_fields(fields: FieldInfos, new: FieldInfos, found: Sequence[LinedUp]) -> dict[str, FieldInfo]:
    """Describe the new companions. Beside the new members, they may have those of companions that they stand in for."""
    added = _sum(each.added for each in found)
    return {
        name: new[name]
        if name in new and new[name].samples == added.samples[name]
        else replace(info, samples=added.samples[name], bytes=added.sizes[name])
        for name, info in fields.items()
        if added.samples[name]
    }


def files_after(base: Manifest, found: Sequence[LinedUp], spec: OutputSpec, lost: Iterable[str] = ()) -> Files:
    """Name what is written. Samples that leave a shard for another bucket go to a new shard."""
    revision, shards, written, lost = len(base.history) + 1, list(base.shards), {}, set(lost)
    moved = [Shard("", base.shards[each.number].split, piece.samples, 0) for each in found for piece in each.pieces[1:]]
    named, paths = iter(numbered_on(moved, base, spec, 0)), {}
    for each in found:
        old = base.shards[each.number]
        kept = [file for file in old.companions if file.path in each.kept_companions and file.path not in lost]
        shards[each.number], paths[each.number] = replace(old, companions=kept), [old.path]
        for place, piece in enumerate(each.pieces):
            shard = replace(next(named), revision=old.revision) if place else replace(old, companions=[])
            if piece.size is not None:
                shard = replace(shard, samples=piece.samples, bytes=piece.size, bucket=piece.bucket)
                shard = replace(shard, crc32c="", index_crc32c="", energon_index_crc32c="")
                shard.sample_index = planned_part(shard.path)
                written[file_key(each.number, place, is_companion=False)] = shard
            companions = [] if place else list(kept)
            if piece.added_size is not None:
                companions.append(_planned(shard, revision, piece.added_size))
                written[file_key(each.number, place, is_companion=True)] = companions[-1]
            if place:
                shards.append(replace(shard, companions=companions))
                paths[each.number].append(shard.path)
            else:
                shards[each.number] = replace(shard, companions=companions)
    return Files(sorted(shards, key=lambda shard: split_order(shard.split)), written, paths)


def _planned(shard: Shard, revision: int, size: int) -> Shard:
    path = companion_path(revision, shard)
    return Shard(path, shard.split, shard.samples, size, sample_index=planned_part(path), revision=revision)


def _without_unmatched_keys(stats: Stats) -> Stats:
    """Forget the rows and ids that fit no sample, since they may be those of samples that were not looked at."""
    stats = copy.copy(stats)
    stats.unknown_ids, stats.tables = type(stats.unknown_ids)(Counted), copy.deepcopy(stats.tables)
    for table in stats.tables.values():
        table.rows_without_sample = Counted()
    return stats


def _why_nothing(stats: Stats) -> str:
    if choices := sorted(setting for setting, count in stats.filtered.items() if count and setting != "map"):
        return f"No sample would get a field. Check {' and '.join(choices)}, and then the tables or the map."
    unmatched = [table.rows_without_sample for table in stats.tables.values()] + list(stats.unknown_ids.values())
    if keys := [key for counted in unmatched for key in counted.examples]:
        return (
            f"No sample would get a field. No sample has these keys: {quote_some(keys)}. Check them with tarloom show."
        )
    return "No sample would get a field. A map must return a value that is new or changed, and a table must be written."
