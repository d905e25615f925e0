"""`LoadSamples`: samples as dicts of Python values."""

from collections.abc import Iterator
from typing import Any

from apache_beam.pvalue import PCollection

from tarloom.batches import SampleBatch
from tarloom.dataset.reader import Values
from tarloom.errors import DataError
from tarloom.model import Sample
from tarloom.samples.values import load
from tarloom.transforms.branch import Branch
from tarloom.transforms.step import Step, Transform
from tarloom.wording import quote


class LoadSamples(Transform[PCollection[Sample], PCollection[Values]]):
    """Reads and decodes payloads. A dict has a key for each field, the id as `id` and `__key__`, and any `__split__`.

    Put it after `ValidateShapes`: a sample with a fault is an error here. It unpickles nothing.
    """

    def expand(self, samples: PCollection[Sample]) -> PCollection[Values]:
        branch = Branch(samples, None)
        return branch.plain_output(*branch.apply(branch.input(SampleBatch), "Load", _LoadFn(), Any))


class _LoadFn(Step):
    def process(self, samples: SampleBatch) -> Iterator[Values]:
        for sample, decode in load(samples):
            if sample.fault:
                advice = "Put ValidateShapes before LoadSamples."
                raise DataError(f"Sample {quote(sample.id)}: {sample.fault.detail}. {advice}")
            self.stats.counts["samples_loaded"] += 1
            yield decode() | ({"__split__": sample.split} if sample.split else {})
