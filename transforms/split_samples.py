"""`SplitSamples`: gives each sample its split."""

from collections.abc import Iterable, Mapping
from typing import Any

from apache_beam.pvalue import PCollection
from msgspec.structs import replace

from tarloom.errors import ConfigError
from tarloom.model import Rejection, Sample
from tarloom.samples.splits import Splitter
from tarloom.sources.settings import Needs
from tarloom.specs import SplitFrom, SplitSpec
from tarloom.transforms.ledger import Ledger
from tarloom.transforms.probe import probed
from tarloom.transforms.step import Step, Transform


class SplitSamples(Transform[PCollection[Sample], PCollection[Sample]]):
    """The arguments are the config's keys of the same names."""

    def __init__(
        self,
        splits: Mapping[str, float] | None = None,
        *,
        split_by: str | None = None,
        split_from: str | Mapping[str, Any] | SplitFrom | None = None,
        split_seed: int | None = None,
        ledger: Ledger | None = None,
    ) -> None:
        super().__init__()
        self._spec = SplitSpec.of(
            {"splits": splits, "split_by": split_by, "split_from": split_from, "split_seed": split_seed}
        )
        if not (splits or split_from):
            raise ConfigError("SplitSamples needs splits or split_from.")
        self._ledger = ledger or Ledger()

    def expand(self, samples: PCollection[Sample]) -> PCollection[Sample]:
        samples = probed(samples, Needs(self._spec.split_expressions), self._ledger)
        return self._ledger.apply(samples, "Split", _Split(Splitter(self._spec)), Sample)[0]


class _Split(Step):
    def __init__(self, splitter: Splitter) -> None:
        self._splitter = splitter

    def start(self) -> None:
        self._splitter.announce(self.stats)

    def process(self, sample: Sample) -> Iterable[Sample]:
        try:
            return (replace(sample, split=self._splitter.split_of(sample, self.stats)),)
        except Rejection as rejection:
            return (replace(sample, fault=sample.fault or rejection.fault),)
