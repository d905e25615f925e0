"""Compares an append's samples with those that the dataset has: by id, and for `dedupe` by content."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from apache_beam.pvalue import PCollection

from tarloom import columns
from tarloom.batches import Batch, SampleBatch, name_keys
from tarloom.dataset.manifest import format_of
from tarloom.model import Sample
from tarloom.operations.append import id_keys, removed_ids, without_known
from tarloom.operations.rows import Outline
from tarloom.runtime.shuffle import Group, Keyed, gather_if_any
from tarloom.runtime.stats import FieldUsage
from tarloom.samples.comparing import joint_keys
from tarloom.samples.rejects import RejectBatch
from tarloom.sources.keys import Key
from tarloom.sources.settings import Needs
from tarloom.specs import SplitFrom
from tarloom.transforms.branch import Branch, PartitionCount
from tarloom.transforms.dedupe_samples import EARLIER, DedupeSamples
from tarloom.transforms.ledger import Ledger
from tarloom.transforms.shuffle import PartitionSender, create_tasks, group_by_key, tasks_in
from tarloom.transforms.step import Step, Transform
from tarloom.transforms.stored.shards import OldSamples, shards_in

_PRESENT, _REMOVED = 1, 2


class CheckNewIds(Transform[PCollection[Sample], PCollection[Sample]]):
    """Rejects the samples whose ids the dataset has, and filters out those that were removed from it."""

    def __init__(self, old: OldSamples, ledger: Ledger) -> None:
        super().__init__()
        self._old, self._ledger = old, ledger

    def expand(self, samples: PCollection[Sample]) -> PCollection[Sample]:
        branch, old = Branch(samples, self._ledger), self._old
        shuffle, partitions = (old.outline, branch.spill), old.partition_count(branch)
        sent = branch.apply(branch.input(SampleBatch), "Send", SendSamplesFn(*shuffle), Keyed, partitions)
        sent += branch.apply(
            old.shard_tasks(samples.pipeline, branch), "ReadIds", _ReadIdsFn(*shuffle, _PRESENT), Keyed, partitions
        )
        if names := old.manifest.removed_lists:
            lists = create_tasks(samples.pipeline, "Lists", names, len)
            read = _ReadRemovedFn(*shuffle, _REMOVED)
            sent += branch.apply(group_by_key("List", lists), "ReadRemoved", read, Keyed, partitions)
        new, rejects = branch.apply(group_by_key("Id", *sent), "Check", _CheckFn(), SampleBatch, rejects=RejectBatch)
        branch.posting.rejects.append(rejects)
        return branch.output(SampleBatch, new)


class _SendByIdFn(PartitionSender):
    def __init__(self, dataset: Outline, spill: str | None, tag: int = 0) -> None:
        super().__init__("id_key", spill, tag)
        self._dataset = dataset


class SendSamplesFn(_SendByIdFn):
    """Sends samples to the partition of their `id_key`."""

    def process(self, samples: SampleBatch, partitions: int) -> list[Keyed]:
        keys = id_keys(samples["id"], format_of(self._dataset.manifest))
        return self.send(samples.with_columns(id_key=keys), partitions)


class _ReadIdsFn(_SendByIdFn):
    def process(self, group: Group, partitions: int) -> Iterator[Keyed]:
        format = format_of(self._dataset.manifest)
        for _, shard in shards_in(group):
            for ids in self._dataset.reader(shard).index.ids(0):
                yield from self.send(Batch.of(id_key=name_keys(format.original_ids(ids))), partitions)


class _ReadRemovedFn(_SendByIdFn):
    def process(self, group: Group, partitions: int) -> Iterator[Keyed]:
        for name in tasks_in(group):
            yield from self.send(Batch.of(id_key=name_keys(removed_ids(self._dataset.folder, name))), partitions)


class _CheckFn(Step):
    def process(self, partition: Group) -> Iterator[Any]:
        if samples := gather_if_any(partition[1], SampleBatch):
            lists = (gather_if_any(partition[1], Batch, tag) for tag in (_PRESENT, _REMOVED))
            present, removed = (ids["id_key"] if ids else columns.binary(()) for ids in lists)
            new, known = without_known(samples, present, removed, self.stats)
            self.stats.counts.update(samples_known=len(known), samples_invalid=len(known))
            yield from self.reject(known)
            if new:
                yield new


class DedupeAgainst(DedupeSamples):
    """A `DedupeSamples` for which the dataset's samples, as they are stored, come before all others."""

    def __init__(self, keys: Sequence[str], split_from: SplitFrom | None, old: OldSamples, ledger: Ledger) -> None:
        super().__init__(keys, split_from=split_from, ledger=ledger)
        self._old = old

    def _partition_count(self, branch: Branch) -> PartitionCount:
        return self._old.partition_count(branch)

    def _earlier_keys(
        self, samples: PCollection[Sample], partitions: PartitionCount, branch: Branch
    ) -> list[PCollection[Keyed]]:
        read = _ReadKeysFn(self._old.outline, self._keys, branch.spill)
        return branch.apply(self._old.shard_tasks(samples.pipeline, branch), "ReadKeys", read, Keyed, partitions)


class _ReadKeysFn(PartitionSender):
    def __init__(self, dataset: Outline, keys: Sequence[Key], spill: str | None) -> None:
        super().__init__("key", spill, EARLIER)
        self._dataset, self._keys = dataset, keys

    def process(self, group: Group, partitions: int) -> Iterator[Keyed]:
        needs = Needs(hashes=frozenset(key.text for key in self._keys))
        for _, shard in shards_in(group):
            for samples in self._dataset.rows(shard, needs):
                keys = joint_keys(self._keys, samples, FieldUsage())
                rows = Batch.of(key=keys, position=np.full(len(samples), -1), id=samples["id"])
                yield from self.send(rows.filter(columns.is_set(keys)), partitions)
