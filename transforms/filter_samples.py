"""`FilterSamples`: keeps samples by an expression or by lists of ids."""

import os
from collections.abc import Iterator, Mapping
from typing import Any

from apache_beam.pvalue import PCollection

from tarloom.batches import SampleBatch
from tarloom.errors import ConfigError
from tarloom.expressions.expression import Expression
from tarloom.model import Sample
from tarloom.samples.filter import filter_by_expression
from tarloom.sources.settings import Needs
from tarloom.sources.side_files import side_files
from tarloom.transforms.branch import Branch
from tarloom.transforms.filter_ids import filter_by_lists
from tarloom.transforms.ledger import Ledger
from tarloom.transforms.probe import probe_if_needed
from tarloom.transforms.step import Step, Transform


class FilterSamples(Transform[PCollection[Sample], PCollection[Sample]]):
    """Keeps the samples for which `expression`, in the language of the config's `filter`, is true.

    The lists are files with one id a line, or tables with a column of ids. They are applied by shuffles, so they
    can be of any length.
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
        return filter_by_lists(samples, files, branch)


class _FilterFn(Step):
    def __init__(self, expression: Expression) -> None:
        self._expression = expression

    def process(self, samples: SampleBatch) -> Iterator[SampleBatch]:
        if kept := filter_by_expression(samples, self._expression, self.stats):
            yield kept
