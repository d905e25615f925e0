"""The first half of `WriteShards`: from samples to runs of samples, each keyed by its shard."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.pvalue import AsIter, AsSingleton, PCollection, TaggedOutput

from tarloom.formats import format_for
from tarloom.formats.base import size_in_shard
from tarloom.model import DEFAULT_SPLIT, Reject, Rejection, Sample
from tarloom.runtime.shuffle import Group, Keyed, records_in
from tarloom.sharding.boundaries import Cutter, Ordering, Sized, Sizing, Total
from tarloom.sharding.plan import sample_digest
from tarloom.sharding.summary import count_written
from tarloom.specs import OutputSpec
from tarloom.transforms.ledger import Ledger
from tarloom.transforms.shuffle import SIZED, Sender, grouped, start
from tarloom.transforms.step import REJECTS, Step, Transform

_COUNTED_AT_ONCE = 4096
_WORTH_PASSING_ON = 16
"""With fewer samples in a pack, merging the packs saves more than it costs."""


class Cuts(NamedTuple):
    runs: PCollection[Keyed]
    """The packs of a run have its rank as their tag, and its samples in any order."""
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
        cut = _Cut(SIZED, ledger)
        return Cuts(*ledger.apply(grouped("Block", packs), "Cut", cut, Keyed, AsSingleton(cutter), totals=Total))


def _add_totals(totals: Iterable[tuple[int, int]]) -> tuple[int, int]:
    count = size = 0
    for own_count, own_size in totals:
        count, size = count + own_count, size + own_size
    return count, size


class _Measure(Sender[Sized]):
    def __init__(self, spec: OutputSpec, ledger: Ledger) -> None:
        super().__init__(SIZED, ledger)
        self._makes_digest, self._is_dry_run = not ledger.job.id, bool(ledger.job.dry_run)
        self._spec, self._ordering = spec, Ordering(spec.shuffle, ledger.buckets)

    def start(self) -> None:
        super().start()
        self._format = format_for(self._spec)
        self._uncounted: list[Sized] = []
        self._totals: defaultdict[tuple[str | None, int], list[int]] = defaultdict(lambda: [0, 0])

    def process(self, sample: Sample) -> Iterable[Any] | None:
        try:
            size = size_in_shard(sample, self._format, self.stats)
        except Rejection as rejection:
            reject = Reject.of(sample, rejection.fault)
            self.stats.reject(reject)
            return (TaggedOutput(REJECTS, reject),)
        order, block = self._ordering.place(sample)
        total = self._totals[sample.split, block]
        total[0] += 1
        total[1] += size
        item = Sized(order, size, sample)
        self._uncounted.append(item)
        packs = self.outbox.add(block, item, 1 + len(sample.members))
        if packs or len(self._uncounted) >= _COUNTED_AT_ONCE:
            self._count()
        return packs

    def _count(self) -> None:
        items, self._uncounted = self._uncounted, []
        count_written(items, self.stats, self._is_dry_run)
        if self._makes_digest:
            self.stats.note("digest", "samples", count=sum(sample_digest(item.sample) for item in items))

    def flush(self) -> Iterator[Any]:
        if self._uncounted:
            self._count()
        yield from super().flush()
        for (split, block), (count, size) in self._totals.items():
            yield TaggedOutput("totals", (f"{split or DEFAULT_SPLIT}/{block}", (count, size)))


class _PrefixSums(Step):
    def __init__(self, sizing: Sizing) -> None:
        self._sizing = sizing

    def process(self, _: bytes, totals: Iterable[Total]) -> Iterator[Cutter]:
        yield Cutter(totals, self._sizing)


class _Cut(Sender[Sized]):
    stage = "plan"

    def process(self, block: Group, cutter: Cutter) -> Iterator[Any]:
        number, packs = int(block[0]), list(block[1])
        if (run := cutter.uncut(number)) and run.samples >= _WORTH_PASSING_ON * len(packs):
            runs = [run]
            yield from ((run.key, (run.rank, data)) for _, data in packs)
        else:
            cuts = list(cutter.cut(number, records_in(packs, SIZED)))
            runs = [run for run, _ in cuts]
            yield from self.outbox.packed((run.key, run.rank, items) for run, items in cuts)
        self.stats.counts["blocks_cut"] += 1  # The report times only steps that count something.
        yield from (TaggedOutput("totals", (run.key, (run.samples, run.size))) for run in runs)
