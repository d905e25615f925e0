"""Ties the transforms of one job together, so that `WriteShards` can account for every member."""

from collections.abc import Iterable, Mapping
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PCollection

from tarloom.model import Member, Reject
from tarloom.plan import Job
from tarloom.scan.settings import Needs
from tarloom.specs import Fields
from tarloom.tally import Tally
from tarloom.transforms.step import TALLY, Step
from tarloom.workspace import Workspace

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
        self._tallies: list[PCollection[Tally]] = []

    def __reduce__(self) -> Any:
        raise TypeError("A Ledger belongs to the graph. Do not use it inside a DoFn.")

    def apply(
        self, elements: Any, label: str, step: Step, makes: Any, *side_inputs: Any, **side_outputs: Any
    ) -> list[PCollection[Any]]:
        """Apply a step and keep its tally. Gives the main output, of the type `makes`, then each side output."""
        outputs = elements | label >> beam.ParDo(step, *side_inputs).with_outputs(TALLY, *side_outputs, main="main")
        self._tallies.append(outputs[TALLY])
        types = {"main": makes, **side_outputs}
        for tag, element_type in types.items():
            outputs[tag].element_type = beam.typehints.typehints.normalize(element_type)
        return [outputs[tag] for tag in types]

    def total(self) -> PCollection[Tally]:
        """One tally of all steps so far."""
        flat = self._tallies | "Tallies" >> beam.Flatten()
        total: PCollection[Tally] = flat | "AddUp" >> beam.CombineGlobally(_AddTallies()).without_defaults()
        return total


class _AddTallies(beam.CombineFn):
    def create_accumulator(self) -> Tally:
        return Tally()

    def add_input(self, total: Tally, tally: Tally) -> Tally:
        return total.merge(tally)

    def merge_accumulators(self, totals: Iterable[Tally]) -> Tally:
        return Tally.sum(totals)

    def extract_output(self, total: Tally) -> Tally:
        return total
