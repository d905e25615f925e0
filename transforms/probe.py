"""Lets a transform work alone, on samples whose scan did not know what it needs."""

from collections.abc import Iterator

from apache_beam.pvalue import PCollection

from tarloom.model import Sample
from tarloom.samples.on_demand import LateProber
from tarloom.sources.settings import Needs
from tarloom.transforms.ledger import Ledger
from tarloom.transforms.step import Step


def probed(samples: PCollection[Sample], needs: Needs, ledger: Ledger, label: str = "Probe") -> PCollection[Sample]:
    if needs.union(ledger.scanned_for) == ledger.scanned_for:
        return samples
    return ledger.apply(samples, label, _Probe(needs), Sample)[0]


class _Probe(Step):
    def __init__(self, needs: Needs) -> None:
        self._prober = LateProber(needs)

    def process(self, sample: Sample) -> Iterator[Sample]:
        yield self._prober.completed(sample)
