"""`WeighSources`: gives each source its share of the samples."""

from collections.abc import Mapping

from tarloom.batches import SampleBatch
from tarloom.samples.quotas import WeightQuotas
from tarloom.specs.choosing import ChoiceSpec
from tarloom.transforms.account import Samples
from tarloom.transforms.branch import Branch
from tarloom.transforms.ledger import Ledger
from tarloom.transforms.step import Transform
from tarloom.transforms.take_quotas import take_quotas


class WeighSources(Transform[Samples, Samples]):
    """Keeps the largest set in which the sources of `MixSources` have the shares that `weights` gives by name."""

    def __init__(self, weights: Mapping[str, float], *, ledger: Ledger | None = None) -> None:
        super().__init__()
        self._quotas, self._ledger = WeightQuotas(ChoiceSpec.of({"weights": weights}).weights), ledger

    def expand(self, samples: Samples) -> Samples:
        branch = Branch(samples, self._ledger)
        return branch.output(SampleBatch, *take_quotas(branch.input(SampleBatch), self._quotas, branch))
