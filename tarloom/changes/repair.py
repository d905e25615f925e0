"""Repairs a dataset that has been changed.

Its first job would write other shards now, with the removed samples among them. So a shard is made from the ids that
its part of the index lists.
"""

from collections.abc import Iterable
from dataclasses import dataclass

import pyarrow.compute as pc
from msgspec.structs import replace

from tarloom import columns
from tarloom.batches import Batch, SampleBatch
from tarloom.changes.append import id_keys
from tarloom.changes.indexes import write_indexes
from tarloom.changes.planned import Planned
from tarloom.changes.transaction import Transaction
from tarloom.dataset.companions import layer_manifest, with_companions
from tarloom.dataset.folder import Receipt
from tarloom.dataset.index import BadIndex, PartReader, build_part
from tarloom.dataset.index.layout import group_count
from tarloom.dataset.manifest import Manifest, format_of
from tarloom.errors import DataError
from tarloom.model import CHUNK_SHIFT, Shard
from tarloom.runtime.stats import Stats
from tarloom.sharding import preflight
from tarloom.sharding.plan import Job, Plan
from tarloom.storage.read import in_order
from tarloom.wording import printable

_SHARDS_IN_FLIGHT = 4


def keep_rows(change: Transaction, manifest: Manifest, number: int) -> None:
    """Copy what a damaged shard is to hold out of its index, which the repair replaces."""
    if change.work.stat(f"rows/{number}"):
        return
    shard, folder = manifest.shards[number], change.output.folder
    data = (shard.sample_index and folder.read(shard.sample_index.path)) or b""
    part = PartReader(lambda offset, size: data[offset : offset + size], shard, {})
    try:
        samples = SampleBatch.concat(part.samples(range(group_count(shard.samples))))
    except BadIndex:
        raise DataError(
            f"{folder}/{printable(shard.path)} is damaged and has no sound index, so nothing tells which samples it "
            "held. Restore it from a copy, or run all chunks into a new folder, with the ids in removed/ as drop_ids."
        ) from None
    format, positions = format_of(manifest), number << CHUNK_SHIFT | samples.numbers("position")
    rows = Batch.of(
        id_key=id_keys(format.original_ids(samples["id"]), format), position=positions, count=samples["count"]
    )
    change.work.write(f"rows/{number}", rows.encode())


def kept_rows(change: Transaction, number: int) -> Batch:
    data = change.work.read(f"rows/{number}")
    if data is None:
        raise DataError(f"{change.work}/rows/{number} is gone, so another change has taken the folder over.")
    return Batch.decode(data)


def place_samples(samples: SampleBatch, rows: Batch) -> SampleBatch:
    """Keep the samples that the damaged shards held, each with its shard's number and its row as its position."""
    found = pc.index_in(samples["id_key"], rows["id_key"])
    wanted = samples.without("id_key").filter(columns.is_set(found))
    return wanted.with_columns(position=rows["position"].take(found.drop_null()))


def in_rows(shard: Shard, samples: SampleBatch | None, rows: Batch) -> SampleBatch:
    """Sort a shard's samples, and refuse them unless they are all there, with as many fields as they had."""
    if samples:
        samples = samples.take(samples.numbers("position").argsort())
        if all(samples[name].equals(rows[name]) for name in ("position", "count")):
            return samples
    raise DataError(
        f"The job no longer gives the samples and fields that {printable(shard.path)} held, so it cannot be repaired. "
        "Restore it from a copy."
    )


@dataclass(frozen=True)
class RepairPlanner:
    change: Transaction

    def __call__(self, stats: Stats, numbers: Iterable[int], job: Job) -> Planned:
        preflight.check_scan(stats)
        base, damaged = self.change.base(), sorted(numbers)
        shards = [replace(base.shards[number], companions=[]) for number in damaged]
        entry = self.change.entry(samples=sum(shard.samples for shard in shards), shards=len(shards))
        manifest = self.change.next_manifest(base, entry)
        own = replace(manifest, shards=shards, fields=layer_manifest(base).fields, history=[], inputs=[], files=[])
        plan = Plan(own, {str(number): place for place, number in enumerate(damaged)}, [], None)
        plan.committed = {shard.path: shard for shard in shards}
        return Planned(plan, manifest, 0)


def repair_indexes(change: Transaction, paths: set[str], job: Job) -> Manifest:
    """Make the files that index these sound shards and companions again, and commit."""
    base = change.base()

    def index(shard: Shard) -> Receipt:
        layer, own = layer_manifest(base, shard), replace(shard, companions=[])
        part = build_part(change.output.folder, layer, own) if own.sample_index else None
        return write_indexes(change, layer, own, part)

    planned = change.next_manifest(base, change.entry(samples=0, shards=0))
    change.prepare(planned)
    shards = [shard for shard in with_companions(base.shards) if shard.path in paths]
    return change.commit(planned, list(in_order(index, shards, _SHARDS_IN_FLIGHT)), job)
