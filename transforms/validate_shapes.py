"""`ValidateShapes`: valid samples, and rejects on a second output."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from apache_beam.pvalue import PCollection

from tarloom.batches import SampleBatch
from tarloom.fields.spec import Fields, FieldsLike, field_specs
from tarloom.model import Reject
from tarloom.samples.rejects import RejectBatch
from tarloom.samples.validate import Validator
from tarloom.transforms.account import Samples
from tarloom.transforms.branch import Branch
from tarloom.transforms.ledger import Ledger
from tarloom.transforms.step import Step, Transform


class Validated(NamedTuple):
    samples: Samples
    rejects: PCollection[Reject]


class ValidateShapes(Transform[Samples, Validated]):
    """Holds each sample against `fields`, and rejects those that an earlier step gave a fault.

    It reads no payload if `ExplodeMembers` had the same `fields`.
    """

    def __init__(self, fields: FieldsLike | None = None, *, ledger: Ledger | None = None) -> None:
        super().__init__()
        self._fields, self._ledger = field_specs(fields), ledger

    def expand(self, samples: Samples) -> Validated:
        branch, validate = Branch(samples, self._ledger), _ValidateFn(self._fields)
        valid, rejects = branch.apply(branch.input(SampleBatch), "Validate", validate, SampleBatch, rejects=RejectBatch)
        branch.posting.rejects.append(rejects)
        branch.posting.fields = self._fields
        return Validated(branch.output(SampleBatch, valid), branch.output(RejectBatch, rejects))


class _ValidateFn(Step):
    def __init__(self, fields: Fields) -> None:
        self._fields = fields

    def start(self) -> None:
        self._validator = Validator(self._fields)

    def process(self, samples: SampleBatch) -> Iterator[Any]:
        valid, faulty = self._validator.validate(samples, self.stats)
        if len(faulty):
            self.stats.counts["samples_invalid"] += len(faulty)
            yield from self.reject(faulty)
        if len(valid):
            self.stats.counts["samples_valid"] += len(valid)
            yield valid
