"""The steps before the scan of Parquet and TFRecord files, which give each column one type for the whole job."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsIter, PCollection

from tarloom.model import Chunk, ColumnType
from tarloom.sources.cache import Scanner
from tarloom.sources.record_scan import record_source
from tarloom.sources.records.survey import FileSurvey, decide_types
from tarloom.transforms.branch import Branch
from tarloom.transforms.shuffle import impulse
from tarloom.transforms.step import UntypedDoFn

Surveys = PCollection[Any]
"""A `FileSurvey` for each file."""
Decided = PCollection[Any]
"""One element: the `ColumnType` of each field."""


def has_columns(chunk: Chunk) -> bool:
    source = record_source(chunk)
    return source is not None and source.has_columns


def survey_columns(chunks: PCollection[Chunk], scanner: Scanner, branch: Branch, label: str) -> list[Surveys]:
    """Return the surveys, or nothing if no chunk has columns."""
    if not any(has_columns(chunk) for read in branch.reads for chunk in read):
        return []
    return [chunks | label >> beam.ParDo(_SurveyFn(scanner))]


def decide_columns(surveys: Sequence[Surveys], known: Mapping[str, ColumnType]) -> Decided | None:
    """`known` are the types of the dataset that the job adds to."""
    if not surveys:
        return None
    start = impulse(surveys[0].pipeline, "Types")
    decided: Decided = start | "DecideTypes" >> beam.ParDo(_DecideFn(known), *map(AsIter, surveys))
    return decided


class _SurveyFn(UntypedDoFn):
    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner

    def process(self, chunk: Chunk) -> Iterator[FileSurvey]:
        if has_columns(chunk):
            yield FileSurvey((chunk.read, chunk.index), chunk.url, self._scanner.survey(chunk))


class _DecideFn(UntypedDoFn):
    def __init__(self, known: Mapping[str, ColumnType]) -> None:
        self._known = known

    def process(self, _: bytes, *parts: Iterable[FileSurvey]) -> Iterator[dict[str, ColumnType]]:
        yield decide_types((survey for part in parts for survey in part), self._known)
