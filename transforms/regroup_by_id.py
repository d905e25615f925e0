"""`RegroupById`: one `Sample` for each id, across all chunks."""

from collections.abc import Iterator
from typing import get_args

import apache_beam as beam
from apache_beam.pvalue import PCollection

from tarloom.errors import ConfigError
from tarloom.model import Member, Sample
from tarloom.runtime.shuffle import Group, Keyed, bucket_of, records_in
from tarloom.samples.regroup import regroup
from tarloom.specs import OnDuplicate
from tarloom.transforms.ledger import Ledger
from tarloom.transforms.lineage import order_by_read
from tarloom.transforms.shuffle import MEMBERS, Sender, grouped
from tarloom.transforms.step import Step, Transform


class RegroupById(Transform[PCollection[Member], PCollection[Sample]]):
    """A `GroupByKey` over hash buckets of the id. Only references move.

    A sample with two members of one field gets a fault, unless `on_duplicate` is `first`, `last` or `fail`.
    """

    def __init__(self, on_duplicate: OnDuplicate = "reject", *, ledger: Ledger | None = None) -> None:
        super().__init__()
        if on_duplicate not in get_args(OnDuplicate):
            raise ConfigError(f"on_duplicate can be reject, first, last or fail, not {on_duplicate!r}")
        self._on_duplicate, self._ledger = on_duplicate, ledger or Ledger()

    def expand(self, members: PCollection[Member]) -> PCollection[Sample]:
        members = order_by_read(members, Member, self._ledger)
        pack = _PackBatches if members.element_type is Member else _Pack
        (packs,) = self._ledger.apply(members, "Pack", pack(self._ledger), Keyed)
        return self._ledger.apply(grouped("Id", packs), "Regroup", _Regroup(self._on_duplicate), Sample)[0]


class _Pack(Sender[Member]):
    def __init__(self, ledger: Ledger) -> None:
        super().__init__(MEMBERS, ledger)
        self._buckets = ledger.buckets

    def process(self, member: Member) -> list[Keyed] | None:
        return self.outbox.add(bucket_of(member.id, self._buckets), member)


class _PackBatches(_Pack):
    @beam.DoFn.yields_elements  # type: ignore[untyped-decorator]
    def process_batch(self, members: list[Member]) -> Iterator[Keyed]:
        id, held = None, []
        for member in members:
            if member.id != id:  # A sample's members are often adjacent.
                id = member.id
                held = self.outbox.held_for(bucket_of(id, self._buckets))
            held.append(member)
        yield from self.outbox.weighed(len(members)) or ()


class _Regroup(Step):
    stage = "regroup and check"

    def __init__(self, on_duplicate: OnDuplicate) -> None:
        self._on_duplicate = on_duplicate

    def process(self, bucket: Group) -> Iterator[Sample]:
        samples = list(regroup(records_in(bucket[1], MEMBERS), self._on_duplicate, self.stats))
        self.stats.counts["samples_regrouped"] += len(samples)
        return iter(samples)
