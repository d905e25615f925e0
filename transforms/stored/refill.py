"""`RepairShards`: writes some shards of a changed dataset again, from the samples of the job that wrote them."""

from collections.abc import Iterator, Mapping, Sequence

from apache_beam.pvalue import PCollection

from tarloom.batches import Batch, SampleBatch
from tarloom.model import Shard
from tarloom.operations.repair import Repair, in_rows, indexed_rows, place_samples
from tarloom.runtime.shuffle import Group, Keyed
from tarloom.specs import OutputSpec
from tarloom.transforms.branch import Branch
from tarloom.transforms.ledger import Ledger
from tarloom.transforms.probe import probe_for_layout
from tarloom.transforms.shuffle import OTHER_SIDE, Gather, group_by_key
from tarloom.transforms.step import Transform
from tarloom.transforms.stored.by_shard import ShardFn, by_shard
from tarloom.transforms.stored.known import SendSamplesFn
from tarloom.transforms.stored.shards import DatasetStep, OldSamples, shards_in
from tarloom.transforms.write_version import write_version


class RepairShards(Transform[PCollection[SampleBatch], None]):
    """`numbers` are the places of the damaged shards in the manifest."""

    def __init__(self, spec: OutputSpec, old: OldSamples, numbers: Sequence[int], ledger: Ledger) -> None:
        super().__init__()
        self._spec, self._old, self._numbers, self._ledger = spec, old, numbers, ledger

    def expand(self, samples: PCollection[SampleBatch]) -> None:
        branch, spec, old = Branch(samples, self._ledger), self._spec, self._old
        shards, partitions = old.shard_tasks(samples.pipeline, branch, self._numbers), old.partition_count(branch)
        sent = branch.apply(branch.input(SampleBatch), "Send", SendSamplesFn(old.outline), Keyed, partitions)
        sent += branch.apply(shards, "ReadRows", _ReadRowsFn(old.outline), Keyed, partitions)
        (wanted,) = branch.apply(group_by_key("Id", *sent), "Place", _PlaceFn(), SampleBatch)
        wanted = probe_for_layout(wanted, spec.layout, branch)
        segments, numbers = by_shard(wanted, shards, _SortFn(old.outline), spec, branch)
        write_version(spec, Repair(), segments, numbers, branch, has_lists=False)


class _ReadRowsFn(DatasetStep):
    def process(self, group: Group, partitions: int) -> Iterator[Keyed]:
        for number, shard in shards_in(group):
            yield from self.send_by("id_key", indexed_rows(self._dataset, number, shard), partitions, side=OTHER_SIDE)


class _PlaceFn(Gather):
    sides = (SampleBatch, Batch)

    def gathered(self, samples: SampleBatch | None, rows: Batch | None) -> Iterator[SampleBatch]:
        if samples and rows and (wanted := place_samples(samples, rows)):
            yield wanted


class _SortFn(ShardFn):
    total_type = int

    def arrange(
        self, number: int, shard: Shard, samples: SampleBatch | None, stored: SampleBatch | None
    ) -> tuple[Mapping[str, SampleBatch], int]:
        return {str(number): in_rows(shard, samples, indexed_rows(self._dataset, number, shard))}, number
