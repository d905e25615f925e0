"""The step of `WriteShards` that applies `bucket_by`."""

from collections.abc import Iterator, Sequence

from apache_beam.pvalue import PCollection

from tarloom.batches import SampleBatch
from tarloom.samples.on_demand import probe_in_parts
from tarloom.sharding.buckets import Bucketer
from tarloom.sources.settings import Needs
from tarloom.specs import Limits
from tarloom.specs.buckets import BucketSpec
from tarloom.transforms.branch import Branch
from tarloom.transforms.step import Step


def assign_buckets(
    samples: PCollection[SampleBatch], specs: Sequence[BucketSpec], branch: Branch
) -> PCollection[SampleBatch]:
    return branch.apply(
        samples, "Bucket", _BucketFn(specs, branch.context.required, branch.context.limits), SampleBatch
    )[0]


class _BucketFn(Step):
    def __init__(self, specs: Sequence[BucketSpec], scanned: Needs, limits: Limits) -> None:
        self._limits = limits
        self._bucketer, self._needs = Bucketer(specs), Needs(frozenset(spec.value for spec in specs))
        self._was_scanned = self._needs.expressions <= scanned.expressions

    def process(self, samples: SampleBatch) -> Iterator[SampleBatch]:
        has_new_values = any(chunk.index < 0 for chunk in samples.members.chunks)  # Staged by a `map`.
        is_known = self._was_scanned and not has_new_values
        for part in [samples] if is_known else probe_in_parts(samples, self._needs, self._limits):
            yield self._bucketer.assign(part, self.stats)
