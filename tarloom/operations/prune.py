"""`prune`: gives up old versions, and so deletes the files that only they need."""

from dataclasses import dataclass

from tarloom.transaction.plan import Plan, Planner, Situation


@dataclass(frozen=True)
class Prune(Planner):
    kind = "prune"

    keep: int
    """How many of the latest versions stay, beside those with a tag."""

    def plan(self, situation: Situation) -> Plan:
        versions = situation.versions
        kept = {*versions.numbers()[-self.keep :], *versions.tags().values()}
        past = {number: version for number in kept if (version := versions.find(number))}
        return Plan(situation.base, past=past, is_repair=True)
