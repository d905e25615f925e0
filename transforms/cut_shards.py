"""The first half of `WriteShards`: from samples to runs of samples, each keyed by its shard."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.pvalue import AsIter, AsSingleton, PCollection, TaggedOutput

from tarloom.codec import Codec
from tarloom.cuts import Cutter, Ordering, Sized, Sizing, Total
from tarloom.formats import format_for
from tarloom.formats.base import size_in_shard
from tarloom.model import DEFAULT_SPLIT, Reject, Rejection, Sample
from tarloom.outbox import Group, Keyed, records_in
from tarloom.plan import sample_digest
from tarloom.specs import OutputSpec
from tarloom.summary import count_written
from tarloom.transforms.ledger import Ledger
from tarloom.transforms.shuffle import SAMPLES, Sender, grouped, start
from tarloom.transforms.step import REJECTS, Step, Transform

_SIZED: Codec[Sized] = Codec(Sized)


class Cuts(NamedTuple):
    runs: PCollection[Keyed]
    """A pack's tag is the rank of its first sample."""
    totals: PCollection[Total]
    """One for each run."""


class CutShards(Transform[PCollection[Sample], Cuts]):
    def __init__(self, spec: OutputSpec, ledger: Ledger) -> None:
        super().__init__()
        self._spec, self._ledger = spec, ledger

    def expand(self, samples: PCollection[Sample]) -> Cuts:
        spec, ledger = self._spec, self._ledger
        packs, totals, rejects = ledger.apply(
            samples, "Measure", _Measure(spec, ledger), Keyed, totals=Total, rejects=Reject
        )
        ledger.rejects.append(rejects)
        totals = totals | "AddUpBlocks" >> beam.CombinePerKey(_add_totals)
        sizing = Sizing(spec.shard_size or format_for(spec).default_size, spec.shard_samples, spec.num_shards)
        (cutter,) = ledger.apply(
            start(samples.pipeline, "Sums"), "PrefixSums", _PrefixSums(sizing), Any, AsIter(totals)
        )
        cut = _Cut(ledger)
        return Cuts(*ledger.apply(grouped("Block", packs), "Cut", cut, Keyed, AsSingleton(cutter), totals=Total))


def _add_totals(totals: Iterable[tuple[int, int]]) -> tuple[int, int]:
    count = size = 0
    for own_count, own_size in totals:
        count, size = count + own_count, size + own_size
    return count, size


class _Measure(Sender[Sized]):
    def __init__(self, spec: OutputSpec, ledger: Ledger) -> None:
        super().__init__(_SIZED, ledger)
        self._spec, self._ordering = spec, Ordering(spec.shuffle, ledger.buckets)

    def start(self) -> None:
        super().start()
        self._format = format_for(self._spec)
        self._totals: defaultdict[tuple[str | None, int], list[int]] = defaultdict(lambda: [0, 0])

    def process(self, sample: Sample) -> Iterable[Any] | None:
        try:
            size = size_in_shard(sample, self._format, self.tally)
        except Rejection as rejection:
            reject = Reject.of(sample, rejection.fault)
            self.tally.reject(reject)
            return (TaggedOutput(REJECTS, reject),)
        order, block = self._ordering.place(sample)
        total = self._totals[sample.split, block]
        total[0] += 1
        total[1] += size
        return self.outbox.add(block, Sized(order, size, sample), 1 + len(sample.members))

    def flush(self) -> Iterator[Any]:
        yield from super().flush()
        for (split, block), (count, size) in self._totals.items():
            yield TaggedOutput("totals", (f"{split or DEFAULT_SPLIT}/{block}", (count, size)))


class _PrefixSums(Step):
    def __init__(self, sizing: Sizing) -> None:
        self._sizing = sizing

    def process(self, _: bytes, totals: Iterable[Total]) -> Iterator[Cutter]:
        yield Cutter(totals, self._sizing)


class _Cut(Sender[Sample]):
    stage = "plan"

    def __init__(self, ledger: Ledger) -> None:
        super().__init__(SAMPLES, ledger)
        self._makes_digest, self._is_dry_run = not ledger.job.id, bool(ledger.job.dry_run)

    def process(self, block: Group, cutter: Cutter) -> Iterator[Any]:
        items = list(records_in(block[1], _SIZED))
        runs = list(cutter.cut(int(block[0]), items))
        count_written(items, self.tally, self._is_dry_run)
        if self._makes_digest:
            self.tally.note("digest", "samples", count=sum(sample_digest(item.sample) for item in items))
        yield from self.outbox.packed((run.key, run.rank, run.samples) for run in runs)
        yield from (TaggedOutput("totals", (run.key, (len(run.samples), run.size))) for run in runs)
