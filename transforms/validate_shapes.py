"""`ValidateShapes`: valid samples, and rejects on a second output."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from apache_beam.pvalue import PCollection, TaggedOutput

from tarloom.model import Reject, Rejection, Sample
from tarloom.runtime.stats import histogram_bin
from tarloom.samples.validate import Sizes, Validator
from tarloom.specs import Fields, FieldsLike, field_specs
from tarloom.transforms.ledger import Ledger
from tarloom.transforms.step import REJECTS, Step, Transform


class Validated(NamedTuple):
    samples: PCollection[Sample]
    rejects: PCollection[Reject]


class ValidateShapes(Transform[PCollection[Sample], Validated]):
    """Holds each sample against `fields`, and rejects those that an earlier step gave a fault.

    It reads no payload if `ExplodeMembers` had the same `fields`.
    """

    def __init__(self, fields: FieldsLike | None = None, *, ledger: Ledger | None = None) -> None:
        super().__init__()
        self._fields, self._ledger = field_specs(fields), ledger or Ledger()

    def expand(self, samples: PCollection[Sample]) -> Validated:
        valid, rejects = self._ledger.apply(samples, "Validate", _Validate(self._fields), Sample, rejects=Reject)
        self._ledger.rejects.append(rejects)
        self._ledger.fields = self._fields
        return Validated(valid, rejects)


class _Validate(Step):
    def __init__(self, fields: Fields) -> None:
        self._fields = fields

    def start(self) -> None:
        self._validator = Validator(self._fields)

    def process(self, sample: Sample) -> Iterable[Any]:
        sizes: Sizes = {}
        try:
            sample = self._validator.validate(sample, sizes)
        except Rejection as rejection:
            reject = Reject.of(sample, rejection.fault)
            self.stats.reject(reject)
            return (TaggedOutput(REJECTS, reject),)
        self.stats.counts["samples_valid"] += 1
        for name, (size, _) in sizes.items():
            self.stats.histograms[name][histogram_bin(size)] += 1
        return (sample,)
