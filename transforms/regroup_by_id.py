"""`RegroupById`: one `Sample` for each id, across all chunks."""

from collections.abc import Iterable, Iterator
from typing import get_args

from apache_beam.pvalue import PCollection

from tarloom import columns
from tarloom.batches import MemberBatch, SampleBatch
from tarloom.errors import ConfigError
from tarloom.model import Member, Sample
from tarloom.runtime.shuffle import Group, Keyed, gather
from tarloom.samples.regroup import regroup
from tarloom.specs import OnDuplicate
from tarloom.transforms.branch import Branch
from tarloom.transforms.ledger import Ledger
from tarloom.transforms.order_reads import order_reads
from tarloom.transforms.shuffle import PartitionSender, group_by_key
from tarloom.transforms.step import Step, Transform

_MAX_BYTES = 4 << 20
_MAX_JOINED = 64


class RegroupById(Transform[PCollection[Member], PCollection[Sample]]):
    """A `GroupByKey` over hash partitions of the id. Only references move.

    A sample with two members of one field gets a fault, unless `on_duplicate` is `first`, `last` or `fail`.
    """

    def __init__(self, on_duplicate: OnDuplicate = "reject", *, ledger: Ledger | None = None) -> None:
        super().__init__()
        if on_duplicate not in get_args(OnDuplicate):
            raise ConfigError(f"on_duplicate can be reject, first, last or fail, not {on_duplicate!r}")
        self._on_duplicate, self._ledger = on_duplicate, ledger

    def expand(self, members: PCollection[Member]) -> PCollection[Sample]:
        branch, sent = Branch(members, self._ledger), []
        # Each part is sent on its own, since a runner may hold what it flattens in memory.
        for number, part in enumerate(branch.input_parts(MemberBatch)):
            send = PartitionSender("id", branch.partition_count(), branch.spill)
            sent += branch.apply(order_reads(part, branch, f"OrderReads{number}"), f"Send{number}", send, Keyed)
        (samples,) = branch.apply(group_by_key("Id", *sent), "Regroup", _RegroupFn(self._on_duplicate), SampleBatch)
        return branch.output(SampleBatch, samples, has_unique_ids=True)


class _RegroupFn(Step):
    stage = "regroup and check"

    def __init__(self, on_duplicate: OnDuplicate) -> None:
        self._on_duplicate = on_duplicate

    def start(self) -> None:
        self._held: list[MemberBatch] = []

    def process(self, partition: Group) -> Iterable[SampleBatch]:
        # Large payloads make partitions of few members. Those are joined, since each batch has a fixed cost.
        self._held.append(gather(partition[1], MemberBatch))
        return self.flush() if len(self._held) >= _MAX_JOINED or sum(b.nbytes for b in self._held) >= _MAX_BYTES else ()

    def flush(self) -> Iterator[SampleBatch]:
        held, self._held = self._held, []
        if not held:
            return
        samples = regroup(MemberBatch.concat(held), self._on_duplicate, self.stats)
        self.stats.counts["samples_regrouped"] += len(samples)
        # Later steps make several copies of the values that they read.
        yield from samples.slices(samples.sums(columns.lengths(samples.members["value"])), _MAX_BYTES)
