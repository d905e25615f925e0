"""The end of `WriteShards`. One task writes the manifest, and many make the requests before and after it."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from typing import Any

from apache_beam.pvalue import AsIter, PCollection, TaggedOutput

from tarloom.dataset.manifest import Manifest
from tarloom.runtime.shuffle import Group, Keyed
from tarloom.runtime.stats import Stats
from tarloom.sharding.commit import Claim, Commit, Task
from tarloom.sharding.plan import Plan
from tarloom.sharding.write import Written
from tarloom.transforms.branch import Branch
from tarloom.transforms.shuffle import as_task, group_by_key, tasks_in
from tarloom.transforms.step import Step


def commit_shards(
    plan: PCollection[Plan], stats: AsIter, written: AsIter, lines: AsIter, commit: Commit, branch: Branch
) -> PCollection[dict[str, Any]]:
    (checks,) = branch.apply(plan, "ListChecks", _ListChecksFn(commit), Keyed, written, lines)
    checked = _run("Check", checks, branch)
    committed, tidying = branch.apply(plan, "Commit", _CommitFn(commit), Any, stats, written, checked, tasks=Keyed)
    return branch.apply(committed, "CleanUp", _CleanUpFn(commit), Any, _run("Tidy", tidying, branch))[0]


def _run(label: str, tasks: PCollection[Keyed], branch: Branch) -> AsIter:
    """Return a side input that a step can wait for."""
    return AsIter(branch.apply(group_by_key(label, tasks), label, _RunFn(), str)[0])


def _keyed(tasks: Iterable[Task]) -> Iterator[Keyed]:
    return (as_task(str(number), task) for number, task in enumerate(tasks))


class _RunFn(Step):
    def process(self, group: Group) -> Iterator[str]:
        for task in tasks_in(group):
            task.run()
        yield group[0]


class _CommitStep(Step):
    def __init__(self, commit: Commit) -> None:
        self._commit = commit


class _ListChecksFn(_CommitStep):
    def process(self, plan: Plan, written: Iterable[Written], lines: Iterable[int]) -> Iterator[Keyed]:
        return _keyed(self._commit.checks(plan, written, sum(lines)))


class _CommitFn(_CommitStep):
    def process(
        self, plan: Plan, parts: Iterable[Stats], written: Iterable[Written], _checked: Iterable[str]
    ) -> Iterator[Any]:
        shards = list(written)
        yield self._commit.claim(plan), self._commit.write_manifest(plan, Stats.sum(parts), shards)
        yield from (TaggedOutput("tasks", task) for task in _keyed(self._commit.tidying(plan, shards)))


class _CleanUpFn(_CommitStep):
    def process(self, committed: tuple[Claim, Manifest], _tidied: Iterable[str]) -> Iterator[dict[str, Any]]:
        claim, manifest = committed
        self._commit.clean_up(claim, manifest)
        # Beam pickles a subclass. Its own coder for a dict fails on a name that is not UTF-8.
        yield OrderedDict(manifest.as_dict())
