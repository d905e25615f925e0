"""A task for each shard of the dataset that is being changed."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import apache_beam as beam
from apache_beam.pvalue import PCollection

from tarloom.dataset.manifest import Manifest
from tarloom.dataset.versions import read_version
from tarloom.model import Shard
from tarloom.operations.rows import Outline
from tarloom.runtime.shuffle import Group, Keyed
from tarloom.storage.folder import Folder
from tarloom.transforms.branch import Branch, PartitionCount
from tarloom.transforms.shuffle import as_task, group_by_key, impulse, tasks_in
from tarloom.transforms.step import Step

_SAMPLES_PER_PARTITION = 1 << 20


class OldSamples(NamedTuple):
    """A dataset, for the driver. Workers get its `outline`, and one shard each."""

    folder: Folder
    manifest: Manifest

    @property
    def outline(self) -> Outline:
        return Outline.of(self.folder, self.manifest)

    def partition_count(self, branch: Branch) -> PartitionCount:
        """Return how many partitions hold the branch's samples together with a key for each of the dataset's."""
        return branch.partition_count(self.manifest.samples // _SAMPLES_PER_PARTITION)

    def shard_tasks(self, pipeline: beam.Pipeline, branch: Branch, numbers: Sequence[int] = ()) -> PCollection[Group]:
        """Return a task for each shard, or for those with these numbers."""
        (tasks,) = branch.apply(impulse(pipeline, "Shards"), "ListShards", _ListFn(self.outline, numbers), Keyed)
        return group_by_key("OldShard", tasks)


class DatasetStep(Step):
    def __init__(self, dataset: Outline) -> None:
        self._dataset = dataset


class _ListFn(Step):
    def __init__(self, dataset: Outline, numbers: Sequence[int]) -> None:
        self._dataset, self._numbers = dataset, numbers

    def process(self, _: bytes) -> Iterator[Keyed]:
        folder, outline = self._dataset
        shards = read_version(folder, outline.version, outline.job).shards
        # The local runner deals keys out in turn, so the largest go first.
        numbers = sorted(self._numbers or range(len(shards)), key=lambda number: -shards[number].samples)
        return (as_task(str(number), (number, shards[number])) for number in numbers)


def shards_in(group: Group) -> Iterator[tuple[int, Shard]]:
    """Yield the number and the entry of each shard in one of `shard_tasks`."""
    return tasks_in(group)
