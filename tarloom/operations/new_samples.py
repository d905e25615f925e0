"""What the operations that write a graph's samples know of them."""

from dataclasses import dataclass

from tarloom.fields.spec import Fields
from tarloom.formats.base import FieldInfos
from tarloom.runtime.stats import Stats
from tarloom.samples.classes import Classes
from tarloom.sharding import preflight
from tarloom.sharding.plan import ShardPlan, make_plan
from tarloom.specs import OutputSpec
from tarloom.transaction.plan import Situation


@dataclass(frozen=True)
class NewSamples:
    spec: OutputSpec
    declared: Fields
    classes: Classes
    max_rejected: float

    def plan(self, situation: Situation, known: FieldInfos | None = None) -> ShardPlan:
        """Run the preflight checks and name the shards. `known` are the fields of the dataset that the samples join."""
        # A list in the config must start with the dataset's, which `misfit` checks.
        classes = {name: field.classes for name, field in (known or {}).items() if field.classes} | dict(self.classes)
        return make_plan(situation.stats, situation.totals, self.spec, self.declared, self.max_rejected, classes, known)

    def stop_for_rejects(self, stats: Stats) -> str | None:
        """Return why a change must stop, if its rejects are the reason. Unlike a first run, it may write no sample."""
        return None if self.max_rejected == 1 else preflight.too_many_rejects(stats, self.max_rejected)
