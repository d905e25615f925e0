"""`WriteShards`: plans, writes and commits a dataset."""

import os
import uuid
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from apache_beam.pvalue import AsIter, AsSingleton, PCollection, TaggedOutput

from tarloom.dataset.folder import Owners
from tarloom.errors import ConfigError
from tarloom.formats import format_for
from tarloom.model import Reject, Sample
from tarloom.runtime.codec import Codec
from tarloom.runtime.progress import WRITE_TOTAL, Meter
from tarloom.runtime.shuffle import Group, Keyed, bucket_of, records_in
from tarloom.runtime.stats import Stats
from tarloom.sharding.boundaries import Total
from tarloom.sharding.dry_run import DryRun
from tarloom.sharding.plan import Brief, Job, Plan, make_plan
from tarloom.sharding.write import ShardStore, Written
from tarloom.sources.settings import Needs
from tarloom.specs import OutputSpec
from tarloom.transforms.cut_shards import CutShards
from tarloom.transforms.ledger import Ledger
from tarloom.transforms.lineage import comes_straight_from, order_by_read
from tarloom.transforms.probe import probed
from tarloom.transforms.regroup_by_id import RegroupById
from tarloom.transforms.shuffle import Sender, flattened, grouped, start
from tarloom.transforms.stage_values import StageValues
from tarloom.transforms.step import Step, Transform
from tarloom.transforms.store_shards import assignments, stored

_REJECTS: Codec[Reject] = Codec(Reject)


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
        self._max_rejected, self._overwrite, self._ledger = max_rejected, overwrite, ledger or Ledger()

    def expand(self, samples: PCollection[Any]) -> PCollection[dict[str, Any]]:
        spec, ledger, pipeline = self._store.spec, self._ledger, samples.pipeline
        inferred_types = format_for(spec).inferred_types
        if samples.element_type is not Sample or not comes_straight_from(samples, RegroupById):
            samples = order_by_read(samples, Any, ledger)
            samples = samples | StageValues(self._store.output.staging, inferred_types, ledger)
        samples = probed(samples, Needs(types=inferred_types), ledger)
        runs, totals = samples | CutShards(spec, ledger)

        stats = AsIter(ledger.total())
        ousted = self._store.output.owners() if self._overwrite else None
        planner = _Plan(self._store, self._max_rejected, ousted, ledger)
        plan, briefs, assigned = ledger.apply(
            start(pipeline, "Plan"), "Plan", planner, Any, stats, AsIter(totals), brief=Any, assigned=Keyed
        )
        if ledger.job.dry_run:
            return plan

        brief = AsSingleton(briefs)
        written = stored(runs, assigned, brief, spec, ledger)
        rejects = flattened("Rejects", ledger.rejects)
        (packs,) = ledger.apply(rejects, "PackRejects", _PackRejects(_REJECTS, ledger), Keyed, brief)
        (counts,) = ledger.apply(grouped("File", packs), "WriteRejects", _WriteRejects(self._store), int, brief)
        commit = _Commit(self._store, ledger.job)
        return ledger.apply(plan, "Commit", commit, Any, stats, AsIter(written), AsIter(counts))[0]


class _Plan(Step):
    def __init__(self, store: ShardStore, max_rejected: float, ousted: Owners | None, ledger: Ledger) -> None:
        self._store, self._max_rejected, self._ousted = store, max_rejected, ousted
        self._job, self._fields, self._buckets = ledger.job, ledger.fields, ledger.buckets
        self._progress = ledger.workspace.progress
        self._attempt = uuid.uuid4().hex  # Made here, so that a bundle that is retried keeps it.

    def process(self, _: bytes, all_stats: Iterable[Stats], totals: Iterable[Total]) -> Iterator[Any]:
        job, spec, stats = self._job, self._store.spec, Stats.sum(all_stats)
        plan = make_plan(stats, totals, job, spec, self._fields, self._max_rejected, self._buckets)
        if job.dry_run:
            DryRun.of(plan, stats).store(job.dry_run)
            return
        self._store.prepare(plan, job, self._ousted, self._attempt)
        meter = Meter.of(self._progress)
        meter.add(WRITE_TOTAL, sum(shard.bytes for shard in plan.manifest.shards))
        meter.flush()
        yield plan
        yield TaggedOutput("brief", plan.brief())
        yield from (TaggedOutput("assigned", pack) for pack in assignments(plan))


class _PackRejects(Sender[Reject]):
    def process(self, reject: Reject, brief: Brief) -> list[Keyed] | None:
        return self.outbox.add(bucket_of(reject.id, len(brief.reject_files)), reject, 1 + len(reject.members))


class _WriteRejects(Step):
    def __init__(self, store: ShardStore) -> None:
        self._store = store

    def process(self, file: Group, brief: Brief) -> Iterator[int]:
        yield self._store.write_rejects(brief, int(file[0]), records_in(file[1], _REJECTS))


class _Commit(Step):
    def __init__(self, store: ShardStore, job: Job) -> None:
        self._store, self._job = store, job

    def process(
        self, plan: Plan, all_stats: Iterable[Stats], written: Iterable[Written], rejects: Iterable[int]
    ) -> Iterator[dict[str, Any]]:
        manifest = self._store.finish(plan, self._job, Stats.sum(all_stats), list(written), sum(rejects))
        # Beam pickles a subclass. Its own coder for a dict fails on a name that is not UTF-8.
        yield OrderedDict(manifest.as_dict())
