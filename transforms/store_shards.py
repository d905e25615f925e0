"""The second half of `WriteShards`: a task for each shard, and a payload shuffle where requests would be too many."""

import tempfile
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec
from apache_beam.pvalue import AsSingleton, PCollection, TaggedOutput

from tarloom import packing
from tarloom.batches import Batch, MemberBatch, SampleBatch
from tarloom.runtime.progress import WRITE, Gauge, Meter
from tarloom.runtime.shuffle import Group, Keyed, Tagged, decode, gather
from tarloom.sharding import payload_shuffle
from tarloom.sharding.plan import Assignment, Plan, WriteContext
from tarloom.sharding.write import Redirect, ShardStore, Written
from tarloom.specs import OutputSpec
from tarloom.transforms.branch import Branch
from tarloom.transforms.shuffle import Sender, flatten, group_by_key

_PAYLOADS, _ASSIGNMENT = -1, -2  # A segment's tag is its rank.


def assignments(plan: Plan) -> Iterator[Keyed]:
    return ((key, (_ASSIGNMENT, packing.pack(assignment))) for key, assignment in plan.assignments())


def store_shards(
    segments: PCollection[Keyed], assigned: PCollection[Keyed], context: AsSingleton, spec: OutputSpec, branch: Branch
) -> PCollection[Written]:
    shards = group_by_key("Shard", segments, assigned)
    requests, written, waiting = branch.apply(
        shards, "Write", _WriteFn(spec, branch), Keyed, context, written=Any, waiting=Keyed
    )
    if not branch.context.may_be_remote:
        return written
    (payloads,) = branch.apply(group_by_key("Region", requests), "ReadRegion", _ReadRegionFn(branch.spill), Keyed)
    shards = group_by_key("WaitingShard", waiting, payloads)
    _, later = branch.apply(shards, "WriteShuffled", _WriteShuffledFn(spec, branch), Keyed, context, written=Any)
    return flatten("Written", [written, later])


def _assignment(values: list[Tagged]) -> Assignment | None:
    return next((msgspec.convert(packing.unpack(data), Assignment) for tag, data in values if tag == _ASSIGNMENT), None)


def _segments(values: list[Tagged]) -> Iterator[SampleBatch]:
    return (decode(SampleBatch, data) for rank, data in sorted(values) if rank >= 0)


class _WriteFn(Sender):
    def __init__(self, spec: OutputSpec, branch: Branch) -> None:
        super().__init__(branch.spill)
        self._store, self._progress = ShardStore(spec), branch.context.workspace.progress
        self._may_be_remote = branch.context.may_be_remote

    def process(self, shard: Group, context: WriteContext) -> Iterator[Any]:
        key, values = shard[0], list(shard[1])
        assignment = _assignment(values)
        if assignment is None:  # The job was stopped.
            return
        if kept := self._store.kept(context, assignment, lambda: _segments(values)):
            self.stats.counts["shards_kept"] += 1
            self._gauge(assignment).finish()
            yield TaggedOutput("written", kept)
        elif self._may_be_remote and payload_shuffle.is_worthwhile(_segments(values)):
            for requests, regions in payload_shuffle.read_requests(key, _segments(values)):
                yield from self.buffer.add(requests, regions)
            yield from (TaggedOutput("waiting", (key, value)) for value in values)
        else:
            yield self._write(context, assignment, values)

    def _gauge(self, assignment: Assignment) -> Gauge:
        return Gauge(Meter.of(self._progress), WRITE, assignment.shard.bytes)

    def _write(
        self, context: WriteContext, assignment: Assignment, values: list[Tagged], redirect: Redirect = iter
    ) -> Any:
        gauge = self._gauge(assignment)
        written = self._store.write_shard(context, assignment, lambda: _segments(values), gauge.reach, redirect)
        gauge.finish()
        self.stats.counts.update(shards_written=1, bytes_written=written.receipt.shard.bytes)
        return TaggedOutput("written", written)

    def flush(self) -> Iterable[Any]:
        Meter.of(self._progress).flush()
        return super().flush()


class _ReadRegionFn(Sender):
    def process(self, region: Group) -> Iterator[Keyed]:
        requests = gather(region[1], MemberBatch)
        self.stats.counts["bytes_relayed"] += int(requests.numbers("size").sum())
        for shard, payloads in payload_shuffle.read_region(requests):
            yield self.buffer.element(shard, payloads, _PAYLOADS)


class _WriteShuffledFn(_WriteFn):
    def process(self, shard: Group, context: WriteContext) -> Iterator[Any]:
        values: list[Tagged] = []

        def payloads() -> Iterator[Batch]:
            for tag, data in shard[1]:
                if tag == _PAYLOADS:
                    yield decode(Batch, data)
                else:
                    values.append((tag, data))

        with tempfile.NamedTemporaryFile(prefix="tarloom-", dir=self._spill) as file:
            spill_file = payload_shuffle.SpillFile(payloads(), file)
            assignment = _assignment(values)
            assert assignment is not None
            yield self._write(context, assignment, values, spill_file.redirect)
