"""`FilterSamples`: keeps samples by an expression or by lists of ids."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from apache_beam.pvalue import PCollection

from tarloom import columns
from tarloom.batches import Batch, SampleBatch
from tarloom.errors import ConfigError
from tarloom.expressions.expression import Expression
from tarloom.model import Sample
from tarloom.runtime.partitions import for_table
from tarloom.runtime.shuffle import Group, Keyed, gather_if_any
from tarloom.samples.filter import filter_by_expression, filter_by_ids
from tarloom.samples.table_rows import id_batches
from tarloom.sources.settings import Needs
from tarloom.sources.side_files import side_files
from tarloom.transforms.branch import Branch
from tarloom.transforms.ledger import Ledger
from tarloom.transforms.probe import probe_if_needed
from tarloom.transforms.shuffle import PartitionSender, create_tasks, group_by_key, tasks_in
from tarloom.transforms.step import Step, Transform

_TAGS = {"keep_ids": 1, "drop_ids": 2}


class FilterSamples(Transform[PCollection[Sample], PCollection[Sample]]):
    """Keeps the samples for which `expression`, in the language of the config's `filter`, is true.

    The lists are files with one id a line. They are applied by a shuffle, so they can be of any length.
    """

    def __init__(
        self,
        expression: str | None = None,
        *,
        keep_ids: str | os.PathLike[str] | None = None,
        drop_ids: str | os.PathLike[str] | None = None,
        storage_options: Mapping[str, Any] | None = None,
        ledger: Ledger | None = None,
    ) -> None:
        super().__init__()
        self._expression = Expression(expression) if expression else None
        self._lists = {key: os.fspath(path) for key, path in (("keep_ids", keep_ids), ("drop_ids", drop_ids)) if path}
        if not (expression or self._lists):
            raise ConfigError("FilterSamples needs an expression, keep_ids or drop_ids.")
        self._options, self._ledger = dict(storage_options or {}), ledger

    def expand(self, samples: PCollection[Sample]) -> PCollection[Sample]:
        branch = Branch(samples, self._ledger)
        batches = branch.input(SampleBatch)
        if self._lists:
            batches = self._filter_by_lists(batches, branch)
        if self._expression:
            batches = probe_if_needed(batches, Needs(frozenset([self._expression.text])), branch)
            tables = {into: names for posting in branch.postings for into, names in posting.text_columns.items()}
            condition = Expression(self._expression.text, "filter", tables)
            (batches,) = branch.apply(batches, "Filter", _FilterFn(condition), SampleBatch)
        return branch.output(SampleBatch, batches)

    def _filter_by_lists(self, samples: PCollection[SampleBatch], branch: Branch) -> PCollection[SampleBatch]:
        files = {
            key: branch.context.side_files.get(path) or side_files(path, self._options, "id list")
            for key, path in self._lists.items()
        }
        list_bytes = sum(file.span.size for own in files.values() for file in own)
        partitions = branch.partition_count(for_table(list_bytes))
        sent = branch.apply(samples, "Send", PartitionSender("id", branch.spill), Keyed, partitions)
        for key, own in files.items():
            listed = create_tasks(
                samples.pipeline, f" {key}", own, lambda file: file.span.size, branch.context.workspace
            )
            tasks = group_by_key(f" {key}", listed)
            sent += branch.apply(tasks, f"Read {key}", _ReadIdsFn(key, branch.spill), Keyed, partitions)
        return branch.apply(group_by_key("Id", *sent), "Choose", _ChooseFn(list(files)), SampleBatch)[0]


class _ReadIdsFn(PartitionSender):
    def __init__(self, key: str, spill: str | None) -> None:
        super().__init__("id", spill, _TAGS[key])
        self._key = key

    def process(self, group: Group, partitions: int) -> Iterator[Keyed]:
        for file in tasks_in(group):
            ids = None
            for ids in id_batches(file):
                yield from self.send(ids, partitions)
            if ids is None:
                self.stats.warn(f"A file in {self._key} lists no id", file.name)


class _ChooseFn(Step):
    def __init__(self, keys: list[str]) -> None:
        self._keys = keys

    def process(self, partition: Group) -> Iterator[SampleBatch]:
        listed = {key: gather_if_any(partition[1], Batch, _TAGS[key]) for key in self._keys}
        lists = {key: ids["id"] if ids else columns.binary(()) for key, ids in listed.items()}
        if kept := filter_by_ids(gather_if_any(partition[1], SampleBatch), lists, self.stats):
            yield kept


class _FilterFn(Step):
    def __init__(self, expression: Expression) -> None:
        self._expression = expression

    def process(self, samples: SampleBatch) -> Iterator[SampleBatch]:
        if kept := filter_by_expression(samples, self._expression, self.stats):
            yield kept
