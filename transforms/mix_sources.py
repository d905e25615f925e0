"""`MixSources`: the samples of several sources as one collection, with an account for each."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PCollection

from tarloom.batches import Batch, SampleBatch
from tarloom.errors import ConfigError
from tarloom.fields.spec import FieldSpec
from tarloom.runtime.stats import Stats
from tarloom.samples.mixing import mixed_duplicates, mixed_rejects, mixed_samples, mixed_stats
from tarloom.samples.rejects import RejectBatch
from tarloom.specs.choosing import ChoiceSpec
from tarloom.transforms.account import Posting, Samples, account_of, declared_fields
from tarloom.transforms.branch import Branch
from tarloom.transforms.ledger import Ledger
from tarloom.transforms.shuffle import flatten
from tarloom.transforms.step import Transform, UntypedDoFn


class MixSources(Transform[Mapping[str, Samples], Samples]):
    """Takes a dict of samples by the name of their source, in source order. Ids become NAME/id.

    Each source comes from a read of its own. All that was counted on the way from there goes to this `ledger`.
    """

    def __init__(self, *, ledger: Ledger | None = None) -> None:
        super().__init__()
        self._ledger = ledger or Ledger()

    def expand(self, sources: Mapping[str, Samples]) -> Samples:
        if not isinstance(sources, Mapping):
            raise ConfigError('MixSources takes a dict, as in {"web": web, "books": books} | MixSources().')
        ChoiceSpec.of({"sources": list(sources)})
        batches, account, chunks_before, has_unique_ids = [], [], 0, True
        fields: dict[str, FieldSpec] = {}
        for name, samples in sources.items():
            own, postings = Branch(samples, self._ledger), account_of(samples)
            for number, part in enumerate(own.input_parts(SampleBatch, f"ToBatches {name}")):
                label = f"Name samples {name} {number}"
                batches.append(_mapped(part, label, SampleBatch, mixed_samples, name, chunks_before))
            account += self._taken_over(postings, name)
            unwritten = {field for posting in postings for field in posting.unwritten}
            fields = {key: spec for key, spec in declared_fields(postings).items() if key not in unwritten} | fields
            chunks_before += max(1, sum(read[-1].index + 1 for read in own.reads))
            has_unique_ids &= own.has_unique_ids
        branch = Branch(sources, self._ledger, account)
        branch.posting.fields = fields
        return branch.output(SampleBatch, *batches, has_unique_ids=has_unique_ids)

    def _taken_over(self, postings: list[Posting], name: str) -> list[Posting]:
        """Return the postings as this ledger's, with their stats and lists in the terms of the whole."""
        summed = Posting(self._ledger)
        for kind, element_type, function in (
            ("stats", Stats, mixed_stats),
            ("rejects", RejectBatch, mixed_rejects),
            ("duplicates", Batch, mixed_duplicates),
        ):
            if parts := [part for posting in postings for part in getattr(posting, kind)]:
                gathered = flatten(f"Gather {kind} {name}", parts)
                getattr(summed, kind).append(_mapped(gathered, f"Name {kind} {name}", element_type, function, name))
        others = [
            replace(
                posting,
                ledger=self._ledger,
                stats=[],
                rejects=[],
                duplicates=[],
                unwritten=[f"{name}/{field}" for field in posting.unwritten],
            )
            for posting in postings
        ]
        return [*others, summed]


def _mapped(elements: PCollection[Any], label: str, kind: type, function: Any, *arguments: Any) -> PCollection[Any]:
    results: PCollection[Any] = elements | label >> beam.ParDo(_MapFn(function, arguments))
    results.element_type = kind
    return results


class _MapFn(UntypedDoFn):
    def __init__(self, function: Any, arguments: tuple[Any, ...]) -> None:
        self._function, self._arguments = function, arguments

    def process(self, element: Any) -> Iterator[Any]:
        yield self._function(element, *self._arguments)
