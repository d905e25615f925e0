"""Ties the transforms of one job together, so that `WriteShards` can account for every member."""

from collections.abc import Iterable, Mapping
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PCollection

from tarloom.model import Member, Reject
from tarloom.runtime.stats import Stats
from tarloom.runtime.workspace import Workspace
from tarloom.sharding.plan import Job
from tarloom.sources.settings import Needs
from tarloom.specs import Fields
from tarloom.transforms.step import STATS, Step

_BUCKETS_FOR_UNKNOWN_INPUT = 256


class Ledger:
    """Give one ledger to every transform of a job, and the manifest has all counts, skips and rejects.

    It has no public attributes.
    """

    def __init__(self) -> None:
        self.job = Job()
        self.workspace = Workspace()
        self.buckets = _BUCKETS_FOR_UNKNOWN_INPUT
        self.may_be_remote = True
        self.fields: Fields = {}
        self.scanned_for, self.wished_for = Needs(), Needs()
        self.reads_payloads = True
        self.is_scoped = False
        self.side_files: Mapping[str, list[Member]] = {}
        """Tables and id lists that are listed already, by their path in the config."""
        self.table_globs: list[str | None] = []
        self.table_files: list[PCollection[Member]] = []
        self.rejects: list[PCollection[Reject]] = []
        self._stats: list[PCollection[Stats]] = []

    def __reduce__(self) -> Any:
        raise TypeError("A Ledger belongs to the graph. Do not use it inside a DoFn.")

    def apply(
        self, elements: Any, label: str, step: Step, makes: Any, *side_inputs: Any, **side_outputs: Any
    ) -> list[PCollection[Any]]:
        """Apply a step and keep its stats. Gives the main output, of the type `makes`, then each side output."""
        outputs = elements | label >> beam.ParDo(step, *side_inputs).with_outputs(STATS, *side_outputs, main="main")
        self._stats.append(outputs[STATS])
        types = {"main": makes, **side_outputs}
        for tag, element_type in types.items():
            outputs[tag].element_type = beam.typehints.typehints.normalize(element_type)
        return [outputs[tag] for tag in types]

    def total(self) -> PCollection[Stats]:
        """The summed stats of all steps so far."""
        flat = self._stats | "Stats" >> beam.Flatten()
        total: PCollection[Stats] = flat | "AddUp" >> beam.CombineGlobally(_AddStats()).without_defaults()
        return total


class _AddStats(beam.CombineFn):
    def create_accumulator(self) -> Stats:
        return Stats()

    def add_input(self, total: Stats, stats: Stats) -> Stats:
        return total.merge(stats)

    def merge_accumulators(self, totals: Iterable[Stats]) -> Stats:
        return Stats.sum(totals)

    def extract_output(self, total: Stats) -> Stats:
        return total
