"""What the operations that write a graph's samples know of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tarloom.fields.spec import Fields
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

    def plan(self, situation: Situation, known_classes: Mapping[str, Sequence[str]] | None = None) -> ShardPlan:
        """Run the preflight checks and name the shards. The graph's totals are those of its segments."""
        classes = {**(known_classes or {}), **self.classes}
        known = None if known_classes is None else situation.base.fields
        return make_plan(situation.stats, situation.totals, self.spec, self.declared, self.max_rejected, classes, known)

    def stop_for_rejects(self, stats: Stats) -> str | None:
        """Return why a change must stop, if its rejects are the reason. Unlike a first run, it may write no sample."""
        return None if self.max_rejected == 1 else preflight.too_many_rejects(stats, self.max_rejected)
