"""`KeepOut`: filters out the samples that were taken down from the job's output, or from a dataset that it reads."""

from collections.abc import Iterator

from apache_beam.pvalue import PCollection

from tarloom.batches import SampleBatch
from tarloom.samples.filter import TakedownFilter
from tarloom.transforms.account import Samples
from tarloom.transforms.branch import Branch
from tarloom.transforms.ledger import Ledger
from tarloom.transforms.step import Step, Transform


class KeepOut(Transform[Samples, Samples]):
    """`source` names the source whose samples these are, before they have its name in their ids."""

    def __init__(self, ledger: Ledger, source: str | None = None) -> None:
        super().__init__()
        self._ledger, self._source = ledger, source

    def expand(self, samples: Samples) -> Samples:
        branch = Branch(samples, self._ledger)
        kept = keep_out(branch.input(SampleBatch), branch, self._source)
        return branch.output(SampleBatch, kept)


def keep_out(samples: PCollection[SampleBatch], branch: Branch, source: str | None = None) -> PCollection[SampleBatch]:
    inheritance = branch.context.job.inheritance
    if not inheritance.lists:
        return samples
    return branch.apply(samples, "KeepOut", _KeepOutFn(TakedownFilter(inheritance, source)), SampleBatch)[0]


class _KeepOutFn(Step):
    def __init__(self, filter: TakedownFilter) -> None:
        self._filter = filter

    def process(self, samples: SampleBatch) -> Iterator[SampleBatch]:
        if kept := self._filter.apply(samples, self.stats):
            yield kept
