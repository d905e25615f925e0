"""`SplitSamples`: gives each sample its split."""

from collections.abc import Iterator, Mapping
from typing import Any

import pyarrow as pa

from tarloom.batches import SampleBatch
from tarloom.errors import ConfigError
from tarloom.samples.splits import Splitter
from tarloom.sources.settings import Needs
from tarloom.specs import SplitFrom, SplitSpec
from tarloom.transforms.account import Samples
from tarloom.transforms.branch import Branch
from tarloom.transforms.ledger import Ledger
from tarloom.transforms.probe import probe_if_needed
from tarloom.transforms.step import Step, Transform


class SplitSamples(Transform[Samples, Samples]):
    """Gives each sample its split. The arguments are the config's keys of the same names.

    `splits` divides the training samples, and leaves those of a held-out split where they are.
    """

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
        self._ledger = ledger

    def expand(self, samples: Samples) -> Samples:
        branch = Branch(samples, self._ledger)
        batches = probe_if_needed(branch.input(SampleBatch), Needs(self._spec.split_expressions), branch)
        return branch.output(SampleBatch, *branch.apply(batches, "Split", _SplitFn(Splitter(self._spec)), SampleBatch))


class _SplitFn(Step):
    def __init__(self, splitter: Splitter) -> None:
        self._splitter = splitter

    def process(self, samples: SampleBatch) -> Iterator[SampleBatch]:
        yield self._splitter.assign(samples, self.stats)


class ForgetSplits(Transform[Samples, Samples]):
    """Takes away the splits that the input gave, as `input.ignore_splits` asks."""

    def __init__(self, ledger: Ledger) -> None:
        super().__init__()
        self._ledger = ledger

    def expand(self, samples: Samples) -> Samples:
        branch = Branch(samples, self._ledger)
        return branch.output(SampleBatch, *branch.apply(branch.input(SampleBatch), "Forget", _ForgetFn(), SampleBatch))


class _ForgetFn(Step):
    def process(self, samples: SampleBatch) -> Iterator[SampleBatch]:
        yield samples.with_columns(split=pa.nulls(len(samples)))
