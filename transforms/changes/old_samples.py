"""A task for each shard of the dataset that is being changed."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import apache_beam as beam
from apache_beam.pvalue import PCollection

from tarloom.changes.rows import Outline
from tarloom.dataset.manifest import Manifest
from tarloom.model import Shard
from tarloom.runtime.shuffle import Group
from tarloom.storage.folder import Folder
from tarloom.transforms.branch import Branch, PartitionCount
from tarloom.transforms.shuffle import create_tasks, group_by_key, tasks_in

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
        samples = sum(shard.samples for shard in self.manifest.shards)
        return branch.partition_count(samples // _SAMPLES_PER_PARTITION)

    def shard_tasks(self, pipeline: beam.Pipeline, branch: Branch, numbers: Sequence[int] = ()) -> PCollection[Group]:
        """Return a task for each shard, or for those with these numbers."""
        shards = [(number, self.manifest.shards[number]) for number in numbers or range(len(self.manifest.shards))]
        tasks = create_tasks(pipeline, "Shards", shards, lambda task: task[1].samples, branch.context.workspace)
        return group_by_key("OldShard", tasks)


def shards_in(group: Group) -> Iterator[tuple[int, Shard]]:
    """Yield the number and the entry of each shard in one of `shard_tasks`."""
    return tasks_in(group)
