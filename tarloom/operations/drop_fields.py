"""`remove --fields`: plans a version without some fields. The files that hold them are written again, or left out."""

from collections.abc import Collection
from dataclasses import dataclass

from tarloom import columns
from tarloom.batches import SampleBatch
from tarloom.dataset.companions import layer_manifest, with_companions
from tarloom.dataset.manifest import Change, Manifest, format_of
from tarloom.errors import ConfigError, DataError
from tarloom.formats.tfrecord.layouts import layout_fields
from tarloom.model import Shard
from tarloom.operations.add_fields import companion_fields, files_after, own_fields_after
from tarloom.operations.line_up import LinedUp
from tarloom.operations.new_samples import NewSamples
from tarloom.sharding import preflight
from tarloom.specs import OutputSpec
from tarloom.transaction.plan import Plan, Planner, Situation
from tarloom.wording import quote, quote_some, suggestion


def check_dropped(manifest: Manifest, dropped: Collection[str]) -> None:
    for name in dropped:
        if name not in manifest.fields:
            raise ConfigError(
                f"fields: {quote(name)} is no field.{suggestion(name, manifest.fields)} "
                f"The fields are {quote_some(manifest.fields, 20)}."
            )
        if name in layout_fields(manifest.fields, manifest.layout):
            raise ConfigError(f"fields: {quote(name)} is the {manifest.layout} of output.layout, which a record needs.")
    if not layer_manifest(manifest).fields.keys() - dropped:
        raise ConfigError("fields: that would leave the shards without any field. Reshard the dataset with fields.")


def _fields_in(manifest: Manifest, shard: Shard) -> list[set[str]]:
    """Return the fields of a shard, and then those of each companion."""
    return [set(layer_manifest(manifest, file).fields) for file in with_companions([shard])]


def shards_with(manifest: Manifest, dropped: Collection[str]) -> list[int]:
    fields = (set().union(*_fields_in(manifest, shard)) for shard in manifest.shards)
    return [number for number, own in enumerate(fields) if not own.isdisjoint(dropped)]


def fields_beside(manifest: Manifest, dropped: Collection[str]) -> set[str]:
    """Return the fields that share a companion with a dropped one, and so need a new companion."""
    layers = (names for shard in manifest.shards for names in _fields_in(manifest, shard)[1:])
    return {name for names in layers if not names.isdisjoint(dropped) for name in names} - {*dropped}


def refuse_emptied(samples: SampleBatch, manifest: Manifest, dropped: Collection[str]) -> None:
    """Stop for a sample that would have no field left. In a tar, it needs one in the shard itself."""
    format = format_of(manifest)
    fields = format.stored_fields((manifest if format.holds_empty_samples else layer_manifest(manifest)).fields)
    codes, kinds = samples.members.kinds
    stays = columns.spread([name in fields and name not in dropped for name, _ in kinds], codes, bool)
    if emptied := samples.filter(samples.sums(stays) == 0):
        raise DataError(
            f"Nothing was removed, since {quote(min(columns.to_texts(emptied['id'])))} would have no field left in its "
            "shard. Remove such samples first."
        )


@dataclass(frozen=True)
class DropFields(Planner):
    """The graph's totals are a `LinedUp` for each shard that has any of the fields."""

    kind = "remove"

    samples: NewSamples
    spec: OutputSpec
    dropped: list[str]

    def plan(self, situation: Situation) -> Plan:
        base, stats = situation.base, situation.stats
        preflight.check_scan(stats)
        if stats.rejected:
            raise DataError(f"Nothing was removed, since {situation.folder} has damaged samples. Run tarloom verify.")
        found: list[LinedUp] = sorted(situation.totals, key=lambda each: each.number)
        fields = {name: info for name, info in base.fields.items() if name not in self.dropped}
        own_fields, files = own_fields_after(base, fields, found), files_after(base, found, self.spec)
        rewritten = [base.shards[each.number].path for each in found if each.is_rewritten]
        change = Change(
            kind=self.kind,
            shards=len(files.written),
            rewritten=len(rewritten),
            fields=companion_fields(fields, {}, found),
            dropped=self.dropped,
        )
        manifest = situation.next_version(
            change,
            shards=files.shards,
            fields=fields,
            own_fields=own_fields if any(shard.companions for shard in files.shards) else None,
            passes=[each for each in base.passes if set(each.results).isdisjoint(self.dropped)],
            edited=sorted({*base.edited, *rewritten}),
        )
        return Plan(manifest, files.written, own_fields)
