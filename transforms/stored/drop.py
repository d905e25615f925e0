"""`WithoutFields`: the step between reading a dataset and writing it without some fields."""

from collections.abc import Collection, Iterator

from tarloom.batches import SampleBatch
from tarloom.operations.drop_fields import fields_beside, refuse_emptied
from tarloom.operations.new_members import marked_as_new
from tarloom.operations.rows import Outline
from tarloom.transforms.account import Samples
from tarloom.transforms.branch import Branch
from tarloom.transforms.ledger import Ledger
from tarloom.transforms.step import Step, Transform
from tarloom.transforms.stored.shards import OldSamples


class WithoutFields(Transform[Samples, Samples]):
    """Passes on, as new members, those that lose their companion with the dropped fields."""

    def __init__(self, old: OldSamples, dropped: Collection[str], ledger: Ledger) -> None:
        super().__init__()
        self._step, self._ledger = _RenewFn(old.outline, dropped, fields_beside(old.manifest, dropped)), ledger

    def expand(self, samples: Samples) -> Samples:
        branch = Branch(samples, self._ledger)
        return branch.output(SampleBatch, *branch.apply(branch.input(SampleBatch), "Renew", self._step, SampleBatch))


class _RenewFn(Step):
    def __init__(self, dataset: Outline, dropped: Collection[str], renewed: Collection[str]) -> None:
        self._dataset, self._dropped, self._renewed = dataset, dropped, renewed

    def process(self, samples: SampleBatch) -> Iterator[SampleBatch]:
        refuse_emptied(samples, self._dataset.manifest, self._dropped)
        yield marked_as_new(samples, self._renewed)
