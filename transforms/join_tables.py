"""`JoinTables`: adds table rows to samples."""

import pickle
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from apache_beam.pvalue import PCollection

from tarloom.errors import ConfigError
from tarloom.expressions.expression import Expression
from tarloom.model import Member, Sample
from tarloom.runtime.codec import Codec
from tarloom.runtime.shuffle import Group, Keyed, bucket_of, records_in
from tarloom.samples import join
from tarloom.sharding.boundaries import bucket_count_for_rows
from tarloom.sharding.summary import table_topic
from tarloom.sources.settings import Needs
from tarloom.sources.side_files import side_files
from tarloom.specs import TableSpec, table_specs
from tarloom.transforms.ledger import Ledger
from tarloom.transforms.probe import probed
from tarloom.transforms.shuffle import SAMPLES, Sender, SendSamples, grouped, listed, spread
from tarloom.transforms.step import Step, Transform
from tarloom.wording import quote

_ROWS: Codec[join.Row] = Codec(join.Row)
_CLAIMS: Codec[join.Claim] = Codec(join.Claim)
_MATCHES: Codec[join.Match] = Codec(join.Match)
_OTHER_SIDE = 1


class JoinTables(Transform[PCollection[Sample], PCollection[Sample]]):
    """A shuffle join for each table, in order, so that no table has to fit in a worker.

    A table is a dict with the keys of the config's `tables`. For one inside the chunks, give the same tables and the
    same ledger to `ExplodeMembers`. A sample without its row gets a fault, for `ValidateShapes` to reject.
    """

    def __init__(
        self,
        tables: Sequence[TableSpec | Mapping[str, Any]],
        *,
        storage_options: Mapping[str, Any] | None = None,
        ledger: Ledger | None = None,
    ) -> None:
        super().__init__()
        if not tables:
            raise ConfigError("JoinTables needs at least one table.")
        self._tables, self._options, self._ledger = table_specs(tables), dict(storage_options or {}), ledger or Ledger()

    def expand(self, samples: PCollection[Sample]) -> PCollection[Sample]:
        for table in self._tables:
            files = self._ledger.side_files.get(table.path) if table.path else []
            if files is None:
                files = side_files(table.path or "", self._options, "table", may_lack=bool(table.member))
            samples = samples | f"Join {table.into}" >> _JoinTable(table, files, self._ledger)
        return samples


class _JoinTable(Transform[PCollection[Sample], PCollection[Sample]]):
    def __init__(self, table: TableSpec, beside: list[Member], ledger: Ledger) -> None:
        super().__init__()
        self._table, self._beside, self._ledger = table, beside, ledger

    def expand(self, samples: PCollection[Sample]) -> PCollection[Sample]:
        table, ledger = self._table, self._ledger
        buckets = bucket_count_for_rows(ledger.buckets, sum(file.size for file in self._beside))
        if table.match:
            samples = probed(samples, Needs(frozenset([table.match])), ledger)

        files = spread("File", Member, *self._file_tasks(samples))
        (rows,) = ledger.apply(files, "ReadRows", _ReadRows(table, buckets, ledger), Keyed)
        (claims,) = ledger.apply(samples, "ClaimKeys", _ClaimKeys(table, buckets, ledger), Keyed)
        (matches,) = ledger.apply(grouped("Key", rows, claims), "Match", _Match(table, buckets, ledger), Keyed)
        (packs,) = ledger.apply(samples, "Pack", SendSamples(buckets, ledger), Keyed)
        return ledger.apply(grouped("Id", packs, matches), "Attach", _Attach(table), Sample)[0]

    def _file_tasks(self, samples: PCollection[Sample]) -> Iterator[PCollection[Keyed]]:
        table, ledger = self._table, self._ledger
        if self._beside:
            yield listed(samples.pipeline, "Files", self._beside, lambda file: file.size)
        if table.member:
            if table.member not in ledger.table_globs:
                raise ConfigError(
                    f"To join the member {quote(table.member)}, give ExplodeMembers these tables and this ledger."
                )
            for number, files in enumerate(ledger.table_files):
                yield from ledger.apply(
                    files, f"OwnFiles{number}", _OwnFiles(ledger.table_globs.index(table.member)), Keyed
                )


def _place(table: TableSpec) -> str:
    places = {"member": table.member, "path": table.public_path}
    return " or ".join(f"{key} {quote(place)}" for key, place in places.items() if place)


class _OwnFiles(Step):
    def __init__(self, table_number: int) -> None:
        self._field = str(table_number)

    def process(self, file: Member) -> Iterator[Keyed]:
        if file.field == self._field:
            yield f"member {file.position}", (0, pickle.dumps(file))


class _ReadRows(Sender[join.Row]):
    stage = "join"

    def __init__(self, table: TableSpec, buckets: int, ledger: Ledger) -> None:
        super().__init__(_ROWS, ledger)
        self._table, self._buckets = table, buckets

    def process(self, file: Member) -> Iterator[Keyed]:
        self.stats.note("files of tables", _place(self._table))
        with join.opened(file) as source:
            for row in join.rows_of(file, source, self._table, self.stats.warn):
                self.stats.counts["rows_read"] += 1
                yield from self.outbox.add(bucket_of(row.key, self._buckets), row, 1 + len(row.data) // 400) or ()


class _ClaimKeys(Sender[join.Claim]):
    def __init__(self, table: TableSpec, buckets: int, ledger: Ledger) -> None:
        super().__init__(_CLAIMS, ledger, _OTHER_SIDE)
        self._match = Expression(table.match, "match") if table.match else None
        self._buckets, self._is_scoped = buckets, ledger.is_scoped and bool(table.member)

    def process(self, sample: Sample) -> Iterator[Keyed]:
        for claim in join.claims_of(sample, self._match, self._is_scoped):
            yield from self.outbox.add(bucket_of(claim.key, self._buckets), claim) or ()


class _Match(Sender[join.Match]):
    def __init__(self, table: TableSpec, buckets: int, ledger: Ledger) -> None:
        super().__init__(_MATCHES, ledger, _OTHER_SIDE)
        self._table, self._buckets = table, buckets

    def process(self, bucket: Group) -> Iterator[Keyed]:
        rows, claims = records_in(bucket[1], _ROWS), records_in(bucket[1], _CLAIMS, _OTHER_SIDE)
        for match in join.match_keys(rows, claims, bool(self._table.match), table_topic(self._table.into), self.stats):
            yield from self.outbox.add(bucket_of(match.sample_id, self._buckets), match, 1 + len(match.rows)) or ()


class _Attach(Step):
    stage = "join"

    def __init__(self, table: TableSpec) -> None:
        self._table = table

    def process(self, bucket: Group) -> Iterator[Sample]:
        self.stats.note("files of tables", _place(self._table), count=0)  # So that a table with no file is noticed.
        matches, topic = defaultdict(list), table_topic(self._table.into)
        for match in records_in(bucket[1], _MATCHES, _OTHER_SIDE):
            matches[match.sample_id].append(match)
        for sample in records_in(bucket[1], SAMPLES):
            own = matches.get(sample.id, [])
            self.stats.counts["samples_joined" if own else "samples_without_row"] += 1
            yield join.attach(sample, own, self._table, topic, self.stats)
