"""`RepairShards`: writes some shards of a changed dataset again, from the samples of the job that wrote them."""

from collections.abc import Iterator, Sequence

from apache_beam.pvalue import PCollection

from tarloom.batches import Batch, SampleBatch
from tarloom.changes.repair import RepairPlanner, in_rows, keep_rows, kept_rows, place_samples
from tarloom.changes.transaction import Transaction
from tarloom.model import Sample, Shard
from tarloom.runtime.shuffle import Group, Keyed, gather_if_any
from tarloom.transforms.branch import Branch
from tarloom.transforms.changes.append import SendSamplesFn
from tarloom.transforms.changes.by_shard import ShardFn, by_shard
from tarloom.transforms.changes.old_samples import OldSamples, shards_in
from tarloom.transforms.changes.write_change import write_change
from tarloom.transforms.ledger import Ledger
from tarloom.transforms.probe import probe_for_layout
from tarloom.transforms.shuffle import PartitionSender, group_by_key
from tarloom.transforms.step import Step, Transform

_ROWS = 1


class RepairShards(Transform[PCollection[Sample], None]):
    """`numbers` are the places of the damaged shards in the manifest."""

    def __init__(self, change: Transaction, old: OldSamples, numbers: Sequence[int], ledger: Ledger) -> None:
        super().__init__()
        self._change, self._old, self._numbers, self._ledger = change, old, numbers, ledger

    def expand(self, samples: PCollection[Sample]) -> None:
        branch, change, old = Branch(samples, self._ledger), self._change, self._old
        for number in self._numbers:
            keep_rows(change, old.manifest, number)
        shards, partitions = old.shard_tasks(samples.pipeline, branch, self._numbers), old.partition_count(branch)
        sent = branch.apply(
            branch.input(SampleBatch), "Send", SendSamplesFn(old.outline, branch.spill), Keyed, partitions
        )
        sent += branch.apply(shards, "ReadRows", _ReadRowsFn(change, branch.spill), Keyed, partitions)
        (wanted,) = branch.apply(group_by_key("Id", *sent), "Place", _PlaceFn(), SampleBatch)
        wanted = probe_for_layout(wanted, change.spec.layout, branch)
        segments, numbers = by_shard(wanted, shards, _SortFn(change, branch.spill), change, branch)
        write_change(change, RepairPlanner(change), segments, numbers, branch, has_lists=False)


class _ReadRowsFn(PartitionSender):
    def __init__(self, change: Transaction, spill: str | None) -> None:
        super().__init__("id_key", spill, _ROWS)
        self._change = change

    def process(self, group: Group, partitions: int) -> Iterator[Keyed]:
        for number, _ in shards_in(group):
            yield from self.send(kept_rows(self._change, number), partitions)


class _PlaceFn(Step):
    def process(self, partition: Group) -> Iterator[SampleBatch]:
        samples, rows = gather_if_any(partition[1], SampleBatch), gather_if_any(partition[1], Batch, _ROWS)
        if samples and rows and (wanted := place_samples(samples, rows)):
            yield wanted


class _SortFn(ShardFn):
    def __init__(self, change: Transaction, spill: str | None) -> None:
        super().__init__(spill)
        self._change = change

    def arrange(self, number: int, shard: Shard, samples: SampleBatch | None) -> tuple[SampleBatch, int]:
        return in_rows(shard, samples, kept_rows(self._change, number)), number
