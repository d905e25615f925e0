"""The second half of `WriteShards`: one task a shard, with a relay for those that would need too many requests."""

import itertools
import tempfile
from collections.abc import Iterable, Iterator
from operator import itemgetter
from typing import Any

from apache_beam.pvalue import AsSingleton, PCollection, TaggedOutput

from tarloom.model import Sample
from tarloom.runtime.codec import Codec
from tarloom.runtime.progress import WRITE, Gauge, Meter
from tarloom.runtime.shuffle import Group, Keyed, Pack, records_in, unpacked
from tarloom.sharding import payload_shuffle
from tarloom.sharding.boundaries import in_output_order
from tarloom.sharding.plan import Assignment, Brief, Plan
from tarloom.sharding.write import Redirect, Runs, ShardStore, Written
from tarloom.specs import OutputSpec
from tarloom.transforms.ledger import Ledger
from tarloom.transforms.shuffle import SIZED, Sender, flattened, grouped

_ORDERS: Codec[payload_shuffle.Order] = Codec(payload_shuffle.Order)
_PARCELS: Codec[payload_shuffle.Parcel] = Codec(payload_shuffle.Parcel, squeezes=False)
_ASSIGNMENTS: Codec[Assignment] = Codec(Assignment)
_PARCEL_TAG, _ASSIGNMENT_TAG = -1, -2  # A run's tag is its rank.


def assignments(plan: Plan) -> Iterator[Keyed]:
    return ((key, (_ASSIGNMENT_TAG, _ASSIGNMENTS.pack([each]))) for key, each in plan.assignments())


def stored(
    runs: PCollection[Keyed], assigned: PCollection[Keyed], brief: AsSingleton, spec: OutputSpec, ledger: Ledger
) -> PCollection[Written]:
    orders, written, waiting = ledger.apply(
        grouped("Shard", runs, assigned), "Write", _Write(spec, ledger), Keyed, brief, written=Any, waiting=Keyed
    )
    if not ledger.may_be_remote:
        return written
    (parcels,) = ledger.apply(grouped("Region", orders), "Relay", _Relay(_PARCELS, ledger), Keyed)
    shards = grouped("RelayedShard", waiting, parcels)
    _, relayed = ledger.apply(shards, "WriteRelayed", _WriteRelayed(spec, ledger), Keyed, brief, written=Any)
    return flattened("Written", [written, relayed])


def _runs(packs: list[Pack]) -> Iterator[list[Sample]]:
    for rank, own in itertools.groupby(sorted(packs), itemgetter(0)):
        if rank >= 0:
            yield [item.sample for item in in_output_order(records_in(own, SIZED, rank))]


class _Write(Sender[payload_shuffle.Order]):
    def __init__(self, spec: OutputSpec, ledger: Ledger) -> None:
        super().__init__(_ORDERS, ledger)
        self._store, self._progress, self._may_relay = ShardStore(spec), ledger.workspace.progress, ledger.may_be_remote

    def process(self, shard: Group, brief: Brief) -> Iterator[Any]:
        key, packs = shard[0], list(shard[1])
        assignment = next(records_in(packs, _ASSIGNMENTS, _ASSIGNMENT_TAG), None)
        if assignment is None:  # The job was stopped.
            return
        if kept := self._store.kept(brief, assignment, lambda: _runs(packs)):
            self.stats.counts["shards_kept"] += 1
            self._gauge(assignment).finish()
            yield TaggedOutput("written", kept)
        elif self._may_relay and payload_shuffle.is_worthwhile(_runs(packs)):
            for region, order in payload_shuffle.orders(key, _runs(packs)):
                yield from self.outbox.add(region, order) or ()
            yield from (TaggedOutput("waiting", (key, pack)) for pack in packs)
        else:
            yield self._written(brief, assignment, lambda: _runs(packs))

    def _gauge(self, assignment: Assignment) -> Gauge:
        return Gauge(Meter.of(self._progress), WRITE, assignment.shard.bytes)

    def _written(self, brief: Brief, assignment: Assignment, runs: Runs, redirect: Redirect = iter) -> Any:
        gauge = self._gauge(assignment)
        written = self._store.write_shard(brief, assignment, runs, gauge.reach, redirect)
        gauge.finish()
        self.stats.counts.update(shards_written=1, bytes_written=written.receipt.shard.bytes)
        return TaggedOutput("written", written)

    def flush(self) -> Iterable[Any]:
        Meter.of(self._progress).flush()
        return super().flush()


class _Relay(Sender[payload_shuffle.Parcel]):
    def process(self, region: Group) -> Iterator[Keyed]:
        for lot in payload_shuffle.fill(records_in(region[1], _ORDERS)):
            self.stats.counts["bytes_relayed"] += sum(len(parcel.payload) for own in lot.values() for parcel in own)
            yield from self.outbox.packed((shard, _PARCEL_TAG, own) for shard, own in lot.items())


class _WriteRelayed(_Write):
    def process(self, shard: Group, brief: Brief) -> Iterator[Any]:
        packs: list[Pack] = []

        def parcels() -> Iterator[payload_shuffle.Parcel]:
            for tag, data in shard[1]:
                if tag == _PARCEL_TAG:
                    yield from unpacked(_PARCELS, data)
                else:
                    packs.append((tag, data))

        with tempfile.NamedTemporaryFile(prefix="tarloom-", dir=self._spill) as file:
            depot = payload_shuffle.Depot(parcels(), file)
            assignment = next(records_in(packs, _ASSIGNMENTS, _ASSIGNMENT_TAG))
            yield self._written(brief, assignment, lambda: _runs(packs), depot.redirected)
