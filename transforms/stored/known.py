"""Compares an append's samples with those that the dataset has: by id, and for `dedupe` by content."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
from apache_beam.pvalue import PCollection

from tarloom import columns
from tarloom.batches import Batch, SampleBatch, name_keys
from tarloom.dataset.manifest import format_of
from tarloom.operations.append import id_keys, removed_ids, without_known
from tarloom.operations.rows import Outline
from tarloom.runtime.shuffle import Group, Keyed
from tarloom.runtime.stats import FieldUsage
from tarloom.samples.dedupe import content_keys
from tarloom.samples.rejects import RejectBatch
from tarloom.sources.keys import Key
from tarloom.sources.settings import Needs
from tarloom.specs import SplitFrom
from tarloom.transforms.branch import Branch, PartitionCount
from tarloom.transforms.dedupe_samples import EARLIER, DedupeSamples
from tarloom.transforms.ledger import Ledger
from tarloom.transforms.shuffle import Gather, create_tasks, group_by_key, tasks_in
from tarloom.transforms.step import Step, Transform
from tarloom.transforms.stored.shards import DatasetStep, OldSamples, shards_in

_PRESENT, _REMOVED = 1, 2


class CheckNewIds(Transform[PCollection[SampleBatch], PCollection[SampleBatch]]):
    """Rejects the samples whose ids the dataset has, and filters out those that were removed from it."""

    def __init__(self, old: OldSamples, ledger: Ledger) -> None:
        super().__init__()
        self._old, self._ledger = old, ledger

    def expand(self, samples: PCollection[SampleBatch]) -> PCollection[SampleBatch]:
        branch, old = Branch(samples, self._ledger), self._old
        partitions, shards = old.partition_count(branch), old.shard_tasks(samples.pipeline, branch)
        sent = branch.apply(branch.input(SampleBatch), "Send", SendSamplesFn(old.outline), Keyed, partitions)
        sent += branch.apply(shards, "ReadIds", _ReadIdsFn(old.outline), Keyed, partitions)
        if names := old.manifest.removed_lists:
            lists = group_by_key("List", create_tasks(samples.pipeline, "Lists", partial(list, names), len))
            sent += branch.apply(lists, "ReadRemoved", _ReadRemovedFn(old.outline), Keyed, partitions)
        new, rejects = branch.apply(group_by_key("Id", *sent), "Check", _CheckFn(), SampleBatch, rejects=RejectBatch)
        branch.posting.rejects.append(rejects)
        return branch.output(SampleBatch, new)


class SendSamplesFn(DatasetStep):
    """Sends samples to the partition of their `id_key`."""

    def process(self, samples: SampleBatch, partitions: int) -> list[Keyed]:
        keys = id_keys(samples["id"], format_of(self._dataset.manifest))
        return self.send_by("id_key", samples.with_columns(id_key=keys), partitions)


class _ReadIdsFn(DatasetStep):
    def process(self, group: Group, partitions: int) -> Iterator[Keyed]:
        format = format_of(self._dataset.manifest)
        for _, shard in shards_in(group):
            for ids in self._dataset.reader(shard).index.ids(0):
                keys = Batch.of(id_key=name_keys(format.original_ids(ids)))
                yield from self.send_by("id_key", keys, partitions, side=_PRESENT)


class _ReadRemovedFn(DatasetStep):
    def process(self, group: Group, partitions: int) -> Iterator[Keyed]:
        for name in tasks_in(group):
            keys = Batch.of(id_key=name_keys(removed_ids(self._dataset.folder, name)))
            yield from self.send_by("id_key", keys, partitions, side=_REMOVED)


class _CheckFn(Gather):
    sides = (SampleBatch, Batch, Batch)

    def gathered(self, samples: SampleBatch | None, *lists: Batch | None) -> Iterator[Any]:
        if samples:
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
        self, samples: PCollection[SampleBatch], partitions: PartitionCount, branch: Branch
    ) -> list[PCollection[Keyed]]:
        read = _ReadKeysFn(self._old.outline, self._keys)
        return branch.apply(self._old.shard_tasks(samples.pipeline, branch), "ReadKeys", read, Keyed, partitions)


class _ReadKeysFn(Step):
    def __init__(self, dataset: Outline, keys: Sequence[Key]) -> None:
        self._dataset, self._keys = dataset, keys

    def process(self, group: Group, partitions: int) -> Iterator[Keyed]:
        needs = Needs(hashes=frozenset(key.text for key in self._keys))
        for _, shard in shards_in(group):
            for samples in self._dataset.rows(shard, needs):
                keys = content_keys(self._keys, samples, FieldUsage())
                rows = Batch.of(key=keys, position=np.full(len(samples), -1), id=samples["id"])
                yield from self.send_by("key", rows.filter(columns.is_set(keys)), partitions, side=EARLIER)
