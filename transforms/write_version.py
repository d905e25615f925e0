"""The end of every graph that writes a dataset: plan, write, commit and publish one transaction."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from apache_beam.pvalue import AsIter, AsSingleton, PCollection, TaggedOutput

from tarloom.dataset.folder import OutputFolder
from tarloom.dataset.manifest import Manifest
from tarloom.runtime.progress import WRITE, WRITE_TOTAL, Gauge
from tarloom.runtime.shuffle import Group, Keyed
from tarloom.runtime.stats import Stats
from tarloom.specs import OutputSpec
from tarloom.storage.folder import Folder
from tarloom.transaction.begin import Begun, WriteContext
from tarloom.transaction.job import Job
from tarloom.transaction.plan import Planner
from tarloom.transaction.steps import Transaction, WrittenList, new_attempt
from tarloom.transaction.tasks import Task
from tarloom.transaction.write import Written, rewrite_shard
from tarloom.transforms.branch import Branch
from tarloom.transforms.shuffle import as_task, group_by_key, impulse, tasks_in
from tarloom.transforms.step import Step
from tarloom.transforms.store_shards import assignments, store_shards
from tarloom.transforms.write_lists import write_lists


def staging_for(spec: OutputSpec, branch: Branch) -> Folder:
    return branch.context.workspace.staging or OutputFolder(spec).staging


def write_version(
    spec: OutputSpec,
    planner: Planner,
    segments: PCollection[Keyed] | None,
    totals: PCollection[Any],
    branch: Branch,
    *,
    overwrite: bool = False,
    has_lists: bool = True,
) -> PCollection[dict[str, Any]]:
    """Carry out the planner's transaction, and return the manifest.

    The planner gets the `totals`. Its shards are written from `segments`, or without any its rewrites from the stored
    shards. With `has_lists`, the branch's rejects and duplicates are written too.
    """
    transaction = Transaction(OutputFolder(spec), planner, _job_of(spec, branch, overwrite))
    stats, pipeline = AsIter(branch.total()), totals.pipeline
    # In a step of its own, so that a plan that is retried keeps it, and each launch of a template gets another.
    (attempt,) = branch.apply(impulse(pipeline, "Attempt"), "Attempt", _AttemptFn(transaction), str)
    begun, contexts, assigned = branch.apply(
        impulse(pipeline, "Plan"),
        "Plan",
        _BeginFn(transaction),
        Begun,
        *(AsSingleton(attempt), stats, AsIter(totals)),
        context=WriteContext,
        assigned=Keyed,
    )
    if transaction.job.dry_run:
        return begun

    context, lists = AsSingleton(contexts), []
    if segments is None:
        (written,) = branch.apply(group_by_key("Shard", assigned), "Rewrite", _RewriteFn(), Written, context)
    else:
        written = store_shards(segments, assigned, context, spec, staging_for(spec, branch), branch)
        if has_lists:
            lists = [AsIter(write_lists(transaction.output.folder.url, context, branch))]

    (checks,) = branch.apply(begun, "ListChecks", _ListChecksFn(transaction), Keyed, AsIter(written), *lists)
    inputs = _run("Check", checks, branch), stats, AsIter(written), *lists
    committed, tasks = branch.apply(begun, "Commit", _CommitFn(transaction), Manifest, *inputs, tasks=Keyed)
    return branch.apply(committed, "Finish", _FinishFn(transaction), OrderedDict, _run("Publish", tasks, branch))[0]


def _job_of(spec: OutputSpec, branch: Branch, overwrite: bool) -> Job:
    """Complete the job with what the transforms before this one read and stage."""
    job = branch.context.job
    inputs = job.inputs if job.recipe else [chunk.blob for posting in branch.postings for chunk in posting.chunks]
    stagings: dict[str, Any] = {"staging": staging_for(spec, branch), "shared_stagings": tuple(branch.stagings)}
    return replace(job, inputs=inputs, overwrite=overwrite, **stagings)


def _run(label: str, tasks: PCollection[Keyed], branch: Branch) -> AsIter:
    """Run tasks on many workers. Return a side input that a step can wait for."""
    return AsIter(branch.apply(group_by_key(label, tasks), label, _RunFn(), str)[0])


def _keyed(tasks: Iterable[object]) -> Iterator[Keyed]:
    return (as_task(str(number), task) for number, task in enumerate(tasks))


class _TransactionFn(Step):
    def __init__(self, transaction: Transaction) -> None:
        self._transaction = transaction


class _AttemptFn(_TransactionFn):
    """Runs at the very start, since it waits for nothing. So no other write has removed a shared staging folder yet."""

    def process(self, _: bytes) -> Iterator[str]:
        self._transaction.hold_stagings()
        yield new_attempt()


class _RunFn(Step):
    def process(self, group: Group) -> Iterator[str]:
        task: Task
        for task in tasks_in(group):
            task.run()
        yield group[0]


class _BeginFn(_TransactionFn):
    def process(self, _: bytes, attempt: str, parts: Iterable[Stats], totals: Iterable[Any]) -> Iterator[Any]:
        begun = self._transaction.begin(attempt, Stats.sum(parts), totals)
        if self._transaction.job.dry_run:
            return
        context, rewrites = begun.write_context(), begun.plan.rewrites if begun.draft else []
        self.meter.add(WRITE_TOTAL, context.size + sum(rewrite.shard.bytes for rewrite in rewrites))
        self.meter.flush()
        yield begun
        yield TaggedOutput("context", context)
        yield from (TaggedOutput("assigned", element) for element in (*assignments(begun), *_keyed(rewrites)))


class _RewriteFn(Step):
    def process(self, group: Group, context: WriteContext) -> Iterator[Written]:
        if context.draft is None or context.draft.is_over():
            return
        for rewrite in tasks_in(group):
            gauge = Gauge(self.meter, WRITE, rewrite.shard.bytes)
            yield rewrite_shard(context.draft, rewrite, gauge.reach)
            gauge.finish()

    def flush(self) -> Iterable[Any]:
        self.meter.flush()
        return ()


class _ListChecksFn(_TransactionFn):
    def process(self, begun: Begun, written: Iterable[Written], lists: Iterable[WrittenList] = ()) -> Iterator[Keyed]:
        return _keyed(self._transaction.checks(begun, list(written), list(lists)))


class _CommitFn(_TransactionFn):
    def process(
        self,
        begun: Begun,
        _checked: Iterable[str],
        parts: Iterable[Stats],
        written: Iterable[Written],
        lists: Iterable[WrittenList] = (),
    ) -> Iterator[Any]:
        yield self._transaction.commit(begun, Stats.sum(parts), list(written), list(lists))
        yield from (TaggedOutput("tasks", task) for task in _keyed(self._transaction.publishing()))


class _FinishFn(_TransactionFn):
    def process(self, manifest: Manifest, _published: Iterable[str]) -> Iterator[dict[str, Any]]:
        self._transaction.finish()
        # Beam pickles a subclass. Its own coder for a dict fails on a name that is not UTF-8.
        yield OrderedDict(manifest.as_dict())
