"""Gathers samples by the shard of a dataset that each belongs to."""

from collections.abc import Iterator, Mapping
from typing import Any, ClassVar

from apache_beam.pvalue import PCollection, TaggedOutput

from tarloom.batches import SampleBatch
from tarloom.columns import Ints
from tarloom.model import CHUNK_SHIFT, Shard
from tarloom.runtime.shuffle import Group, Keyed, gather
from tarloom.samples.rejects import RejectBatch
from tarloom.sharding.boundaries import Ordering, Total
from tarloom.specs import OutputSpec
from tarloom.transforms.branch import Branch
from tarloom.transforms.cut_shards import MeasureFn
from tarloom.transforms.shuffle import group_by_key
from tarloom.transforms.step import Step
from tarloom.transforms.stored.shards import DatasetStep, shards_in
from tarloom.transforms.write_version import staging_for

_SHARD, STORED = 1, 2
_SEGMENT_SAMPLES = 1 << 15


class ShardFn(DatasetStep):
    """Turns the samples of one shard into the segments of its files."""

    total_type: ClassVar[type]

    def arrange(
        self, number: int, shard: Shard, samples: SampleBatch | None, stored: SampleBatch | None
    ) -> tuple[Mapping[str, SampleBatch], Any]:
        """Return each file's samples in order, by its key in the plan, and what the plan needs to know of them."""
        raise NotImplementedError

    def process(self, group: Group) -> Iterator[Any]:
        values = list(group[1])
        ((number, shard),) = shards_in((group[0], [value for value in values if value[0] == _SHARD]))
        files, total = self.arrange(number, shard, gather(values, SampleBatch), gather(values, SampleBatch, STORED))
        for key, samples in files.items():
            for start in range(0, len(samples), _SEGMENT_SAMPLES):
                yield self.send_whole(key, samples.slice(start, min(len(samples), start + _SEGMENT_SAMPLES)), start)
        yield TaggedOutput("totals", total)


def by_shard(
    samples: PCollection[SampleBatch],
    shards: PCollection[Group],
    step: ShardFn,
    spec: OutputSpec,
    branch: Branch,
    *stored: PCollection[Keyed],
) -> list[PCollection[Any]]:
    """Measure samples whose positions start with their shards' numbers. Return the segments and totals of `step`.

    `stored` are the shards' present samples, sent to their numbers on the side `STORED`.
    """
    measure = MeasureFn(spec, staging_for(spec, branch), branch)
    sent, _, rejects = branch.apply(
        samples, "Measure", measure, Keyed, _ByShard(None), totals=Total, rejects=RejectBatch
    )
    branch.posting.rejects.append(rejects)
    (keyed,) = branch.apply(shards, "KeyShards", _KeyShardsFn(), Keyed)
    return branch.apply(group_by_key("Number", sent, keyed, *stored), "Arrange", step, Keyed, totals=step.total_type)


class _ByShard(Ordering):
    def ranges(self, sort_keys: Ints) -> Ints:
        return sort_keys >> CHUNK_SHIFT


class _KeyShardsFn(Step):
    def process(self, group: Group) -> Iterator[Keyed]:
        for value in group[1]:
            ((number, _),) = shards_in((group[0], [value]))
            yield str(number), (_SHARD, value[1])
