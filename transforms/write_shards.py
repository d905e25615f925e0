"""`WriteShards`: plans, writes and commits a dataset."""

import os
import uuid
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from apache_beam.pvalue import AsIter, AsSingleton, PCollection, TaggedOutput

from tarloom.batches import SampleBatch
from tarloom.dataset.folder import Owners
from tarloom.errors import ConfigError
from tarloom.fields.spec import Fields
from tarloom.formats import format_for
from tarloom.runtime.progress import WRITE_TOTAL, Meter
from tarloom.runtime.shuffle import Keyed
from tarloom.runtime.stats import Stats
from tarloom.runtime.stored_list import store_if_long
from tarloom.runtime.workspace import hold_staging
from tarloom.sharding.boundaries import Total
from tarloom.sharding.commit import Commit
from tarloom.sharding.dry_run import DryRun
from tarloom.sharding.plan import Job, make_plan
from tarloom.sharding.write import ShardStore
from tarloom.sources.settings import Needs
from tarloom.specs import OutputSpec
from tarloom.storage.folder import Folder
from tarloom.transforms.account import declared_fields
from tarloom.transforms.assign_buckets import assign_buckets
from tarloom.transforms.branch import Branch
from tarloom.transforms.commit_shards import commit_shards
from tarloom.transforms.cut_shards import classes_of, cut_shards, unwritten_fields
from tarloom.transforms.ledger import Ledger
from tarloom.transforms.probe import probe_for_layout, probe_if_needed
from tarloom.transforms.shuffle import impulse
from tarloom.transforms.stage_values import stage_values
from tarloom.transforms.step import Step, Transform
from tarloom.transforms.store_shards import assignments, store_shards
from tarloom.transforms.write_lists import write_lists


class WriteShards(Transform[PCollection[Any], PCollection[dict[str, Any]]]):
    """Writes samples in source order, or dicts of Python values in the order of their ids. Gives the manifest.

    `settings` are the keys of the config's `output`, such as `format`, `num_shards` and `shuffle`.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | Mapping[str, Any] | OutputSpec,
        *,
        max_rejected: float = 0.05,
        overwrite: bool = False,
        ledger: Ledger | None = None,
        **settings: Any,
    ) -> None:
        super().__init__()
        if not 0 <= max_rejected <= 1:
            raise ConfigError(f"max_rejected is a share from 0 to 1, not {max_rejected}")
        given = dict(path) if isinstance(path, Mapping | OutputSpec) else {"path": path}
        self._store = ShardStore(OutputSpec.of(given | settings, "output"))
        self._max_rejected, self._overwrite, self._ledger = max_rejected, overwrite, ledger

    def expand(self, elements: PCollection[Any]) -> PCollection[dict[str, Any]]:
        branch, store, spec = Branch(elements, self._ledger), self._store, self._store.spec
        staging, inferred_types = (
            branch.context.workspace.staging or store.output.staging,
            format_for(spec).inferred_types,
        )
        if branch.has_unique_ids:
            samples = branch.input(SampleBatch)
        else:
            samples = stage_values(elements, staging, inferred_types, branch)
        samples = probe_if_needed(samples, Needs(types=inferred_types), branch)
        samples = probe_for_layout(samples, spec.layout, branch)
        if spec.bucket_by:
            samples = assign_buckets(samples, spec.bucket_by, branch)
        segments, totals = cut_shards(samples, spec, staging, branch)

        job, stats = job_of(branch, store.output.folder), AsIter(branch.total())
        previous_owners = store.output.owners() if self._overwrite else None
        planner = _PlanFn(store, job, self._max_rejected, previous_owners, branch)
        plan, contexts, assigned = branch.apply(
            impulse(elements.pipeline, "Plan"), "Plan", planner, Any, stats, AsIter(totals), context=Any, assigned=Keyed
        )
        if job.dry_run:
            return plan
        context = AsSingleton(contexts)
        written = store_shards(segments, assigned, context, spec, branch)

        lines = write_lists(store, context, branch)
        return commit_shards(plan, stats, AsIter(written), AsIter(lines), Commit(store, job), branch)


def job_of(branch: Branch, output: Folder) -> Job:
    """Complete the job with what the transforms before this one read and stage."""
    job = branch.context.job
    chunks = (chunk.blob for posting in branch.postings for chunk in posting.chunks)
    for shared in branch.stagings:  # Another `WriteShards` may read from it too.
        hold_staging(shared, output.url)
    workspace = branch.context.workspace
    inputs = store_if_long((*job.inputs, *chunks), workspace)
    return replace(job, inputs=inputs, staging=workspace.staging, shared_stagings=tuple(branch.stagings))


def written_fields(branch: Branch) -> Fields:
    unwritten = unwritten_fields(branch)
    return {name: spec for name, spec in declared_fields(branch.postings).items() if name not in unwritten}


class _PlanFn(Step):
    def __init__(
        self, store: ShardStore, job: Job, max_rejected: float, previous_owners: Owners | None, branch: Branch
    ) -> None:
        self._store, self._job, self._max_rejected, self._previous_owners = store, job, max_rejected, previous_owners
        self._fields, self._progress = written_fields(branch), branch.context.workspace.progress
        self._classes = classes_of(branch)
        self._attempt = uuid.uuid4().hex  # Made here, so that a bundle that is retried keeps it.

    def process(self, _: bytes, parts: Iterable[Stats], totals: Iterable[Total]) -> Iterator[Any]:
        job, stats = self._job, Stats.sum(parts)
        plan = make_plan(stats, totals, job, self._store.spec, self._fields, self._max_rejected, self._classes)
        if job.dry_run:
            DryRun.of(plan, stats).store(job.dry_run)
            return
        self._store.prepare(plan, job, self._previous_owners, self._attempt)
        meter = Meter.of(self._progress)
        meter.add(WRITE_TOTAL, sum(shard.bytes for shard in plan.manifest.shards))
        meter.flush()
        yield plan
        yield TaggedOutput("context", plan.write_context())
        yield from (TaggedOutput("assigned", element) for element in assignments(plan))
