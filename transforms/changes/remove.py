"""`RemoveSamples`: finds samples in every shard, and writes the shards that had any again."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from apache_beam.pvalue import AsIter, PBegin, PCollection, TaggedOutput

from tarloom import columns
from tarloom.batches import Batch
from tarloom.changes.remove import Removal, Selection, plan_removal, rows_where, rows_with_ids, select
from tarloom.changes.rewrite import rewrite
from tarloom.changes.rows import Outline
from tarloom.changes.transaction import Transaction
from tarloom.columns import Array
from tarloom.dataset.folder import Receipt
from tarloom.dataset.manifest import format_of
from tarloom.expressions.expression import Expression
from tarloom.runtime.progress import WRITE, WRITE_TOTAL, Gauge, Meter
from tarloom.runtime.shuffle import Group, Keyed
from tarloom.runtime.stats import Stats
from tarloom.sharding.dry_run import DryRun
from tarloom.sharding.plan import Job
from tarloom.storage.blob import Blob
from tarloom.storage.folder import Folder
from tarloom.storage.read import read
from tarloom.transforms.branch import Branch
from tarloom.transforms.changes.old_samples import OldSamples, shards_in
from tarloom.transforms.ledger import Ledger
from tarloom.transforms.shuffle import as_task, group_by_key, impulse, tasks_in
from tarloom.transforms.step import Step, Transform
from tarloom.transforms.write_shards import job_of


class Unwanted:
    """Says which samples go: those in a stored `Batch` of ids, or those for which an expression is true."""

    def __init__(self, ids_file: Blob | None, condition: Expression | None) -> None:
        self._ids_file, self.condition, self.where = ids_file, condition, condition.text if condition else None

    @cached_property
    def ids(self) -> Array | None:
        return self._ids_file and Batch.decode(read(self._ids_file, 0, self._ids_file.size))["id"]


class RemoveSamples(Transform[PBegin, None]):
    """Removes samples, or finishes the removal that is stored. The plan goes to `outcome`, also if it is empty."""

    def __init__(
        self, change: Transaction, old: OldSamples, unwanted: Unwanted, outcome: Folder, ledger: Ledger
    ) -> None:
        super().__init__()
        self._change, self._old, self._unwanted, self._outcome, self._ledger = change, old, unwanted, outcome, ledger

    def expand(self, begin: PBegin) -> None:
        branch, change, dataset = Branch(begin, self._ledger), self._change, self._old.outline
        job, progress = job_of(branch, change.output.folder), branch.context.workspace.progress
        found: list[AsIter] = []
        if not change.is_planned():
            select_fn = _SelectFn(dataset, self._unwanted, checks_shards=not job.dry_run)
            (selections,) = branch.apply(self._old.shard_tasks(begin.pipeline, branch), "Select", select_fn, Any)
            found = [AsIter(selections), AsIter(branch.total())]
        plan_fn = _PlanFn(change, self._unwanted, self._outcome, job, progress)
        plan, cuts = branch.apply(impulse(begin, "Plan"), "Plan", plan_fn, Any, *found, cuts=Keyed)
        if not job.dry_run:
            receipts: PCollection[Receipt]
            (receipts,) = branch.apply(group_by_key("Cut", cuts), "Rewrite", _RewriteFn(change, dataset, progress), Any)
            branch.apply(plan, "Commit", _CommitFn(change, job), Any, AsIter(receipts))


class _SelectFn(Step):
    def __init__(self, dataset: Outline, unwanted: Unwanted, checks_shards: bool) -> None:
        self._dataset, self._unwanted, self._checks_shards = dataset, unwanted, checks_shards

    def setup(self) -> None:
        # Not a property: Beam reads every attribute of a DoFn.
        if (ids := self._unwanted.ids) is not None:
            # An id may be listed as it came or as readers give it.
            self._ids = columns.concat([ids, format_of(self._dataset.manifest).stored_ids(ids)])

    def process(self, group: Group) -> Iterator[Selection]:
        for number, shard in shards_in(group):
            if condition := self._unwanted.condition:
                rows = rows_where(self._dataset, shard, condition, self.stats)
            else:
                rows = rows_with_ids(self._dataset, shard, self._ids)
            if len(rows):
                yield select(self._dataset, number, shard, rows, checks_shard=self._checks_shards)


class _PlanFn(Step):
    def __init__(
        self, change: Transaction, unwanted: Unwanted, outcome: Folder, job: Job, progress: Folder | None
    ) -> None:
        self._change, self._unwanted, self._outcome = change, unwanted, outcome
        self._is_dry_run, self._progress = bool(job.dry_run), progress

    def process(self, _: bytes, selections: Iterable[Selection] = (), parts: Iterable[Stats] = ()) -> Iterator[Any]:
        change, unwanted = self._change, self._unwanted
        removal = Removal.stored_by(change)
        removal = removal or plan_removal(change, list(selections), unwanted.ids, unwanted.where, Stats.sum(parts))
        DryRun(removal.manifest, None, 0, 0).store(self._outcome)
        if self._is_dry_run or not removal.manifest.history[-1].samples:
            return
        removal.begin(change)
        meter = Meter.of(self._progress)
        meter.add(WRITE_TOTAL, sum(cut.shard.bytes for cut in removal.cuts))
        meter.flush()
        yield removal.manifest
        yield from (
            TaggedOutput("cuts", as_task(str(number), (number, cut))) for number, cut in enumerate(removal.cuts)
        )


class _RewriteFn(Step):
    def __init__(self, change: Transaction, dataset: Outline, progress: Folder | None) -> None:
        self._change, self._dataset, self._progress = change, dataset, progress

    def process(self, group: Group) -> Iterator[Receipt]:
        for number, cut in tasks_in(group):
            gauge = Gauge(Meter.of(self._progress), WRITE, cut.shard.bytes)
            yield rewrite(self._change, self._dataset, number, cut, gauge.reach)
            gauge.finish()

    def flush(self) -> Iterable[Any]:
        Meter.of(self._progress).flush()
        return ()


class _CommitFn(Step):
    def __init__(self, change: Transaction, job: Job) -> None:
        self._change, self._job = change, job

    def process(self, manifest: Any, receipts: Iterable[Receipt]) -> None:
        self._change.commit(manifest, list(receipts), self._job)
