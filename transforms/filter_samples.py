"""`FilterSamples`: keeps samples by an expression or by lists of ids."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from apache_beam.pvalue import PCollection

from tarloom.errors import ConfigError
from tarloom.expressions.expression import Expression, is_true
from tarloom.model import Member, Sample
from tarloom.runtime.codec import Codec
from tarloom.runtime.shuffle import Group, Keyed, bucket_of, records_in
from tarloom.samples import join
from tarloom.samples.field_watch import FieldWatch
from tarloom.sharding.boundaries import bucket_count_for_rows
from tarloom.sources.settings import Needs
from tarloom.sources.side_files import side_files
from tarloom.tables.lists import read_ids
from tarloom.transforms.ledger import Ledger
from tarloom.transforms.probe import probed
from tarloom.transforms.shuffle import SAMPLES, Sender, SendSamples, grouped, listed, spread
from tarloom.transforms.step import Step, Transform

_IDS: Codec[str] = Codec(str)
_TAGS = {"keep_ids": 1, "drop_ids": 2}


class FilterSamples(Transform[PCollection[Sample], PCollection[Sample]]):
    """`expression` is in the language of the config's `filter`. The lists are files with one id a line.

    Lists are applied by a shuffle, so they can be of any length.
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
        self._options, self._ledger = dict(storage_options or {}), ledger or Ledger()

    def expand(self, samples: PCollection[Sample]) -> PCollection[Sample]:
        if self._lists:
            samples = self._by_lists(samples)
        if self._expression:
            samples = probed(samples, Needs(frozenset([self._expression.text])), self._ledger)
            (samples,) = self._ledger.apply(samples, "Filter", _Filter(self._expression), Sample)
        return samples

    def _by_lists(self, samples: PCollection[Sample]) -> PCollection[Sample]:
        ledger = self._ledger
        files = {
            key: ledger.side_files.get(path) or side_files(path, self._options, "id list")
            for key, path in self._lists.items()
        }
        buckets = bucket_count_for_rows(ledger.buckets, sum(file.size for own in files.values() for file in own))
        packs = ledger.apply(samples, "Pack", SendSamples(buckets, ledger), Keyed)
        for key, own in files.items():
            tasks = spread(f" {key}", Member, listed(samples.pipeline, f" {key}", own, lambda file: file.size))
            packs += ledger.apply(tasks, f"Read {key}", _ReadIds(key, buckets, ledger), Keyed)
        return ledger.apply(grouped("Id", *packs), "Choose", _Choose("keep_ids" in files), Sample)[0]


class _ReadIds(Sender[str]):
    def __init__(self, key: str, buckets: int, ledger: Ledger) -> None:
        super().__init__(_IDS, ledger, _TAGS[key])
        self._key, self._buckets = key, buckets

    def process(self, file: Member) -> Iterator[Keyed]:
        id = None
        with join.opened(file) as source:
            for id in read_ids(source):
                yield from self.outbox.add(bucket_of(id, self._buckets), id) or ()
        if id is None:
            self.stats.warn(f"A file in {self._key} lists no id", file.name)


class _Choose(Step):
    def __init__(self, keeps_only_listed: bool) -> None:
        self._keeps_only_listed = keeps_only_listed

    def process(self, bucket: Group) -> Iterator[Sample]:
        lists = {key: set(records_in(bucket[1], _IDS, tag)) for key, tag in _TAGS.items()}
        seen = set()
        for sample in records_in(bucket[1], SAMPLES):
            seen.add(sample.id)
            if sample.id in lists["drop_ids"]:
                self.stats.filter_out(sample, "drop_ids")
            elif self._keeps_only_listed and sample.id not in lists["keep_ids"]:
                self.stats.filter_out(sample, "keep_ids")
            else:
                yield sample
        for key, ids in lists.items():
            for id in ids - seen:
                self.stats.note("unknown ids", key, id)


class _Filter(Step):
    def __init__(self, expression: Expression) -> None:
        self._expression = expression

    def start(self) -> None:
        self._watch = FieldWatch("filter", self._expression.paths, self.stats)

    def process(self, sample: Sample) -> Iterable[Sample]:
        self._watch.look_at(sample)
        doubts: set[str] = set()
        # A sample with a fault goes on, to be rejected.
        is_kept = sample.fault is not None or is_true(self._expression.value_in(sample, doubts))
        for doubt in doubts:
            self.stats.note("filter", doubt)
        if is_kept:
            return (sample,)
        self.stats.filter_out(sample, "filter")
        return ()
