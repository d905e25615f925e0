"""`RegroupById`: one `Sample` for each id, across all chunks."""

from collections.abc import Iterable, Iterator
from typing import Any, get_args

import numpy as np
from apache_beam.pvalue import AsIter, PCollection, TaggedOutput

from tarloom import columns
from tarloom.batches import MemberBatch, SampleBatch
from tarloom.errors import ConfigError
from tarloom.model import CHUNK_SHIFT, Member, Sample
from tarloom.runtime.partitions import Found
from tarloom.runtime.shuffle import Group, Keyed, decode, gather
from tarloom.samples.regroup import regroup
from tarloom.specs import OnDuplicate
from tarloom.transforms.branch import Branch
from tarloom.transforms.ledger import Ledger
from tarloom.transforms.order_reads import order_reads
from tarloom.transforms.shuffle import PartitionSender, Sender, flatten, group_by_key, impulse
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
        branch, held, found = Branch(members, self._ledger), [], []
        # Each part is held on its own, since a runner may keep what it flattens in memory.
        for number, part in enumerate(branch.input_parts(MemberBatch)):
            ordered = order_reads(part, branch, f"OrderReads{number}")
            own, own_found = branch.apply(ordered, f"Hold{number}", _HoldFn(branch.spill), Keyed, found=Any)
            held.append(own)
            found.append(AsIter(own_found))
        (branch.posting.found,) = branch.apply(impulse(members.pipeline, "Sum"), "SumFound", _SumFn(), Any, *found)
        send = _SendFn("id", branch.spill)
        (sent,) = branch.apply(flatten("Held", held), "Send", send, Keyed, branch.partition_count())
        (samples,) = branch.apply(group_by_key("Id", sent), "Regroup", _RegroupFn(self._on_duplicate), SampleBatch)
        return branch.output(SampleBatch, samples, has_unique_ids=True)


class _HoldFn(Sender):
    """Keeps the members until all are found, since their number decides that of the partitions."""

    def start(self) -> None:
        super().start()
        self._found = Found()

    def process(self, members: MemberBatch) -> list[Keyed]:
        longest = int((members.numbers("position") % (1 << CHUNK_SHIFT)).max(initial=0))
        self._found = Found.sum([self._found, Found(members.nbytes, longest)])
        return self.buffer.add(members, np.zeros(len(members), np.int64))

    def flush(self) -> Iterator[Any]:
        yield from super().flush()
        yield TaggedOutput("found", self._found)


class _SumFn(Step):
    def process(self, _: bytes, *parts: Iterable[Found]) -> Iterator[Found]:
        yield Found.sum(map(Found.sum, parts))


class _SendFn(PartitionSender):
    def process(self, held: Keyed, partitions: int) -> list[Keyed]:
        _, (_, data) = held
        return self.send(decode(MemberBatch, data), partitions)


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
