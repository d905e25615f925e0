"""`WriteShards`: plans, writes and commits a dataset."""

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from apache_beam.pvalue import PCollection

from tarloom.batches import SampleBatch
from tarloom.dataset.folder import OutputFolder
from tarloom.dataset.recipe import Config
from tarloom.dataset.takedowns import Inheritance
from tarloom.errors import ConfigError
from tarloom.formats import format_for
from tarloom.operations.append import Append
from tarloom.operations.first_run import FirstRun
from tarloom.operations.new_samples import NewSamples
from tarloom.sources.settings import Needs
from tarloom.specs import OutputSpec
from tarloom.transaction.plan import Planner
from tarloom.transforms.account import declared_fields
from tarloom.transforms.assign_buckets import assign_buckets
from tarloom.transforms.branch import Branch
from tarloom.transforms.cut_shards import classes_of, cut_shards, unwritten_fields
from tarloom.transforms.keep_out import keep_out
from tarloom.transforms.ledger import Ledger, context_of
from tarloom.transforms.probe import probe_for_layout, probe_if_needed
from tarloom.transforms.stage_values import stage_values
from tarloom.transforms.step import Transform
from tarloom.transforms.write_version import staging_for, write_version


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
        self._spec = OutputSpec.of(given | settings, "output")
        output = OutputFolder(self._spec)  # It refuses a path that cannot be one.
        self._max_rejected, self._overwrite, self._ledger = max_rejected, overwrite, ledger
        self._planner: Callable[[NewSamples], Planner] = FirstRun
        self._own_takedowns = Inheritance()
        if overwrite and not (ledger and context_of(ledger).job.recipe):  # A job has looked them up already.
            self._own_takedowns = Inheritance.of_output(output.folder, output.manifest())

    def expand(self, elements: PCollection[Any]) -> PCollection[dict[str, Any]]:
        branch, spec = Branch(elements, self._ledger), self._spec
        job = branch.context.job
        branch.context = replace(branch.context, job=replace(job, inheritance=job.inheritance + self._own_takedowns))
        staging, inferred_types = staging_for(spec, branch), format_for(spec).inferred_types
        if branch.has_unique_ids:
            samples = branch.input(SampleBatch)
        else:
            samples = stage_values(elements, staging, inferred_types, branch)
        samples = keep_out(samples, branch)  # A `map` may have given them removed ids.
        samples = probe_if_needed(samples, Needs(types=inferred_types), branch)
        samples = probe_for_layout(samples, spec.layout, branch)
        if spec.bucket_by:
            samples = assign_buckets(samples, spec.bucket_by, branch)
        segments, totals = cut_shards(samples, spec, staging, branch)
        planner = self._planner(new_samples(spec, self._max_rejected, branch))
        return write_version(spec, planner, segments, totals, branch, overwrite=self._overwrite)


class AppendShards(WriteShards):
    """Writes samples as further shards of a dataset."""

    def __init__(
        self, spec: OutputSpec, max_rejected: float, warnings: list[str], config: Config, ledger: Ledger
    ) -> None:
        super().__init__(spec, max_rejected=max_rejected, ledger=ledger)
        self._planner = partial(Append, warnings=warnings, config=config)


def new_samples(spec: OutputSpec, max_rejected: float, branch: Branch) -> NewSamples:
    """Return what the transforms before this one have declared of the samples."""
    unwritten = unwritten_fields(branch)
    declared = {name: field for name, field in declared_fields(branch.postings).items() if name not in unwritten}
    return NewSamples(spec, declared, classes_of(branch), max_rejected)
