"""Plans, writes and commits a change that adds files: new shards, or companions."""

from collections.abc import Iterable, Iterator
from typing import Any

from apache_beam.pvalue import AsIter, AsSingleton, PCollection, TaggedOutput

from tarloom.changes.planned import Planned, Planner
from tarloom.changes.transaction import Transaction
from tarloom.errors import DataError, TarloomError
from tarloom.runtime.progress import WRITE_TOTAL, Meter
from tarloom.runtime.shuffle import Keyed
from tarloom.runtime.stats import Stats
from tarloom.sharding.dry_run import DryRun
from tarloom.sharding.plan import Job
from tarloom.sharding.write import ShardStore, Written
from tarloom.storage.folder import Folder
from tarloom.transforms.branch import Branch
from tarloom.transforms.shuffle import impulse
from tarloom.transforms.step import Step
from tarloom.transforms.store_shards import assignments, store_shards
from tarloom.transforms.write_lists import write_lists
from tarloom.transforms.write_shards import job_of


def write_change(
    change: Transaction,
    planner: Planner,
    segments: PCollection[Keyed],
    totals: PCollection[Any],
    branch: Branch,
    has_lists: bool = True,
) -> None:
    """Write the segments as the planner says, and with `has_lists` the rejects. It gets the stats and the `totals`."""
    job, stats, start = job_of(branch, change.output.folder), AsIter(branch.total()), impulse(segments.pipeline, "Plan")
    plan_fn = _PlanFn(change, planner, job, branch.context.workspace.progress)
    plan, contexts, assigned = branch.apply(
        start, "Plan", plan_fn, Any, stats, AsIter(totals), context=Any, assigned=Keyed
    )
    if not job.dry_run:
        written = store_shards(segments, assigned, AsSingleton(contexts), change.spec, branch)
        lines = [write_lists(ShardStore(change.spec), AsSingleton(contexts), branch)] if has_lists else []
        branch.apply(plan, "Commit", _CommitFn(change, job), Any, AsIter(written), *map(AsIter, lines))


class _PlanFn(Step):
    def __init__(self, change: Transaction, planner: Planner, job: Job, progress: Folder | None) -> None:
        self._change, self._planner, self._job, self._progress = change, planner, job, progress

    def process(self, _: bytes, parts: Iterable[Stats], totals: Iterable[Any]) -> Iterator[Any]:
        change, stats = self._change, Stats.sum(parts)
        planned = self._planner(stats, totals, self._job)
        plan = planned.plan
        if self._job.dry_run:
            dry_run = DryRun.of(plan, stats)
            dry_run.manifest = planned.manifest
            dry_run.store(self._job.dry_run)
            return
        if plan.stop:
            plan.destination, plan.numbers = change.output.state / "stopped", {}
            plan.destination.clear()
        else:
            change.prepare(planned.manifest)
            plan.destination, plan.attempt = change.output.folder, change.attempt
            meter = Meter.of(self._progress)
            meter.add(WRITE_TOTAL, sum(shard.bytes for shard in plan.manifest.shards))
            meter.flush()
        yield planned
        yield TaggedOutput("context", plan.write_context())
        yield from (TaggedOutput("assigned", element) for element in assignments(plan))


class _CommitFn(Step):
    def __init__(self, change: Transaction, job: Job) -> None:
        self._change, self._job = change, job

    def process(self, planned: Planned, written: Iterable[Written], lines: Iterable[int] = ()) -> None:
        plan = planned.plan
        if plan.stop:
            see = f"\nSee rejects/ in {plan.destination}." if plan.reject_files else ""
            raise DataError(f"{plan.stop}{see}\nThe dataset is as it was.")
        if (listed := sum(lines)) != planned.lines:
            raise TarloomError(f"{listed:,} rejects and duplicates were stored, which is not the plan.")
        self._change.commit(planned.manifest, [each.receipt for each in written], self._job)
