"""`JoinTables`: adds table rows to samples."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from apache_beam.pvalue import PCollection

from tarloom.batches import Batch, SampleBatch
from tarloom.errors import ConfigError
from tarloom.expressions.expression import Expression
from tarloom.model import CHUNK_SHIFT, Sample
from tarloom.runtime.partitions import for_table
from tarloom.runtime.shuffle import Group, Keyed, gather_if_any
from tarloom.samples import join
from tarloom.samples.table_rows import row_batches
from tarloom.samples.usage import evaluate_keys
from tarloom.sources.settings import Needs
from tarloom.sources.side_files import TableFile, side_files
from tarloom.specs import TableSpec, table_specs
from tarloom.specs.tables import text_columns
from tarloom.storage import urls
from tarloom.transforms.branch import Branch
from tarloom.transforms.ledger import Ledger
from tarloom.transforms.match_rows import OTHER_SIDE, KeySender, match_rows
from tarloom.transforms.order_reads import chunks_before_reads
from tarloom.transforms.probe import probe_if_needed
from tarloom.transforms.shuffle import PartitionSender, as_task, create_tasks, group_by_key, tasks_in
from tarloom.transforms.step import Step, Transform
from tarloom.wording import quote, quote_some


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
        self._tables, self._options, self._ledger = table_specs(tables), dict(storage_options or {}), ledger

    def expand(self, samples: PCollection[Sample]) -> PCollection[Sample]:
        branch = Branch(samples, self._ledger)
        batches = branch.input(SampleBatch)
        for table in self._tables:
            batches = batches | f"Join {table.into}" >> _JoinTable(table, self._files_beside(table, branch), branch)
        branch.posting.text_columns = text_columns(self._tables)
        branch.posting.unwritten = [table.into for table in self._tables if not table.write]
        return branch.output(SampleBatch, batches)

    def _files_beside(self, table: TableSpec, branch: Branch) -> list[TableFile]:
        """Return the table's files beside the chunks, each once, with positions in the order of its paths."""
        files: dict[str, TableFile] = {}
        for path in table.paths:
            listed = branch.context.side_files.get(path)
            if listed is None:
                listed = side_files(path, self._options, "table", may_lack=bool(table.member))
            for file in listed:
                files.setdefault(file.chunk.blob.url, replace(file, table=table.paths.index(path)))
        first = min((file.position for file in files.values()), default=0)
        return [replace(file, position=position) for position, file in enumerate(files.values(), first)]


class _JoinTable(Transform[PCollection[SampleBatch], PCollection[SampleBatch]]):
    def __init__(self, table: TableSpec, beside: list[TableFile], branch: Branch) -> None:
        super().__init__()
        self._table, self._beside, self._branch = table, beside, branch

    def expand(self, samples: PCollection[SampleBatch]) -> PCollection[SampleBatch]:
        table, branch, spill = self._table, self._branch, self._branch.spill
        partitions = branch.partition_count(for_table(sum(file.span.size for file in self._beside)))
        if table.match:
            samples = probe_if_needed(samples, Needs(frozenset([table.match])), branch)
        tasks, scopes = self._files_inside()
        if self._beside:
            workspace = branch.context.workspace
            tasks.append(create_tasks(samples.pipeline, "Files", self._beside, lambda file: file.span.size, workspace))
        (rows,) = branch.apply(group_by_key("File", *tasks), "ReadRows", _ReadRowsFn(table, spill), Keyed, partitions)
        (claims,) = branch.apply(samples, "ClaimKeys", _ClaimKeysFn(table, scopes, spill), Keyed, partitions)
        found = match_rows(rows, claims, table, branch)
        (sent,) = branch.apply(samples, "Send", PartitionSender("id", spill), Keyed, partitions)
        return branch.apply(group_by_key("Id", sent, *found), "Attach", _AttachFn(table), SampleBatch)[0]

    def _files_inside(self) -> tuple[list[PCollection[Keyed]], list[bool]]:
        """Return the table's files in the chunks as tasks, and whether their ids are scoped to their chunks."""
        globs = self._table.members
        if not globs:
            return [], [False]
        scans = [posting.scan for posting in self._branch.postings if posting.scan]
        scans = [scan for scan in scans if set(globs) <= set(scan.settings.table_globs)]
        if not scans:
            raise ConfigError(
                f"To join the member {quote_some(globs)}, give ExplodeMembers these tables and this ledger."
            )
        tasks: list[PCollection[Keyed]] = []
        for scan in scans:
            for files in scan.table_files:
                numbers = [scan.settings.table_globs.index(glob) for glob in globs]
                own = _OwnFilesFn(numbers, chunks_before_reads(self._branch))
                tasks += self._branch.apply(files, f"OwnFiles{len(tasks)}", own, Keyed)
        return tasks, sorted({scan.settings.naming.id_scope == "chunk" for scan in scans})


def _places(table: TableSpec) -> list[str]:
    """Return where a file must be found. The same entry of `member` and of `path` are two places for one file."""
    members = [f"member {quote(member)}" for member in table.members]
    paths = [f"path {quote(urls.public(path))}" for path in table.paths]
    if members and paths and len(members) != len(paths):
        return [" or ".join((*members, *paths))] * max(len(members), len(paths))
    return [" or ".join(filter(None, pair)) for pair in itertools.zip_longest(members, paths)]


class _OwnFilesFn(Step):
    """Picks one table's files, and gives them positions that count the chunks of all reads."""

    def __init__(self, glob_numbers: list[int], chunks_before: dict[int, int]) -> None:
        self._glob_numbers, self._chunks_before = glob_numbers, chunks_before

    def process(self, file: TableFile) -> Iterator[Keyed]:
        if file.table in self._glob_numbers:
            position = file.position + (self._chunks_before.get(file.chunk.read, 0) << CHUNK_SHIFT)
            own = replace(file, position=position, table=self._glob_numbers.index(file.table))
            yield as_task(f"member {position}", own)


class _ReadRowsFn(KeySender):
    stage = "join"

    def __init__(self, table: TableSpec, spill: str | None) -> None:
        super().__init__(spill)
        self._table = table

    def process(self, group: Group, partitions: int) -> Iterator[Keyed]:
        # One file, once for each of the table's patterns that it matches.
        matched = sorted(tasks_in(group), key=lambda file: file.table)
        self.stats.tables[self._table.into].files.update(_places(self._table)[file.table] for file in matched)
        for rows in row_batches(matched[0], self._table, self.stats.warn):
            self.stats.counts["rows_read"] += len(rows)
            yield from self.send(rows, partitions)


class _ClaimKeysFn(KeySender):
    def __init__(self, table: TableSpec, scopes: list[bool], spill: str | None) -> None:
        super().__init__(spill, OTHER_SIDE)
        self._match, self._scopes = Expression(table.match, "match") if table.match else None, scopes

    def process(self, samples: SampleBatch, partitions: int) -> list[Keyed]:
        return self.send(join.claims_of(samples, self._match, self._scopes), partitions)


class _AttachFn(Step):
    stage = "join"

    def __init__(self, table: TableSpec) -> None:
        self._table = table
        self._match = Expression(table.match, f"match of the table {table.into}") if table.match else None

    def process(self, partition: Group) -> Iterator[SampleBatch]:
        stats = self.stats.tables[self._table.into]
        for place in _places(self._table):
            stats.files[place] += 0  # So that a place with no file is noticed.
        if samples := gather_if_any(partition[1], SampleBatch):
            if self._match:
                samples = evaluate_keys(self._match, samples, self.stats).with_faults(samples)
            yield join.attach(samples, gather_if_any(partition[1], Batch, OTHER_SIDE), self._table, self.stats)

    def flush(self) -> Iterator[Any]:
        stats = self.stats.tables[self._table.into]
        counts = {"samples_joined": stats.samples_matched, "samples_without_row": stats.samples_without_row.count}
        self.stats.counts.update({name: count for name, count in counts.items() if count})
        return iter(())
