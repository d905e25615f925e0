"""Makes samples of results, and keeps each archive entry with exactly one of them."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tarloom import columns
from tarloom.batches import MemberBatch, SampleBatch
from tarloom.batches.lineage import Lineage, changed_lineages
from tarloom.errors import DataError
from tarloom.fields.registry import LABEL_TYPES
from tarloom.hashing import raw
from tarloom.model import Facts, Fault, Member
from tarloom.runtime.stats import Stats
from tarloom.samples.loading import Kind, kinds_of
from tarloom.samples.map.checkpoints import Checkpoint
from tarloom.samples.map.results import NewMember, Outcome, Result, failure
from tarloom.samples.values import examine, probe_for


def apply_results(
    samples: SampleBatch, checkpoint: Checkpoint, inferred_types: frozenset[str], stats: Stats
) -> SampleBatch:
    """Return the results of the samples, and with a fault those that failed. Count the dropped ones as filtered."""
    builder, is_dropped = _Builder(samples, checkpoint, inferred_types), np.zeros(len(samples), np.bool_)
    faults = {}
    for row, outcome in enumerate(checkpoint.outcomes):
        try:
            if isinstance(outcome, str):
                faults[row] = Fault("map_failed", outcome)
            elif outcome:
                builder.add(row, outcome)
            else:
                is_dropped[row] = True
        except DataError as error:
            faults[row] = Fault("map_failed", failure(error))
    stats.filter_out(samples.filter(is_dropped), "map")
    results = builder.build(stats)
    if not faults:
        return results
    failed = samples.with_faults(faults).take(np.fromiter(faults, np.int64))
    return SampleBatch.concat([results, failed.with_columns(is_renamed=np.zeros(len(failed), np.int8))])


def failed_rows(outcomes: Sequence[Outcome]) -> list[int]:
    return [row for row, outcome in enumerate(outcomes) if isinstance(outcome, str)]


class _Builder:
    """Lists the rows that each result takes from the parents' members and from the new ones, which follow those."""

    def __init__(self, parents: SampleBatch, checkpoint: Checkpoint, inferred_types: frozenset[str]) -> None:
        self._parents, self._checkpoint, self._inferred_types = parents, checkpoint, inferred_types
        self._kinds, self._starts = kinds_of(parents.members), parents.starts.tolist()
        self._is_entry = (parents.members.numbers("position") >= 0).tolist()
        self._results: list[tuple[int, int, Result, int]] = []
        """Each one's parent, number among its siblings, record and count of members."""
        self._rows: list[int] = []
        self._replaced: list[int] = []
        """The places in `_rows` of entries that are only counted."""
        self._new: list[Member] = []
        self._new_rows: dict[tuple[str, str, str, str | None, Kind | None], int] = {}
        """Equal values, such as a count or what siblings share, are examined and listed once."""
        self._offsets: list[tuple[int, int]] = []
        """The place in `_rows` of each new member, and its own offset, so that the block is read in order."""

    def add(self, parent: int, results: list[Result]) -> None:
        """Add a sample's results. Raise `DataError`, and add none, if a new payload is not of its type."""
        own_rows = range(self._starts[parent], self._starts[parent + 1])
        by_field = {self._kinds[row].field: row for row in own_rows}
        each_rows = [
            [by_field[each] if isinstance(each, str) else self._new_row(each, by_field) for each in result.members]
            for result in results
        ]
        for number, (result, rows) in enumerate(zip(results, each_rows, strict=True)):
            first = len(self._rows)
            self._offsets += [
                (at, new.offset) for at, new in enumerate(result.members, first) if type(new) is NewMember
            ]
            if number == 0:
                kept = set(rows)
                for row in own_rows:
                    if row not in kept and self._is_entry[row]:
                        self._replaced.append(first + len(rows))
                        rows.append(row)
            self._rows += rows
            self._results.append((parent, number, result, len(rows)))

    def _new_row(self, new: NewMember, by_field: dict[str, int]) -> int:
        old = self._kinds[by_field[new.field]] if new.field in by_field else None
        key = (new.field, new.name, new.ext, new.type, old)
        if key not in self._new_rows:
            self._new.append(self._member(new, old))
            self._new_rows[key] = len(self._kinds) + len(self._new) - 1
        return self._new_rows[key]

    def _member(self, new: NewMember, old: Kind | None) -> Member:
        if new.type and new.type in LABEL_TYPES:
            return Member.holding("", new.field, new.ext, raw(new.name), Facts(new.type, value=new.name))
        member = Member("", new.field, new.ext, new.size, self._checkpoint.chunk, name=new.name)
        if probe := probe_for(new.ext, new.type, old, self._inferred_types):
            payload = memoryview(self._checkpoint.block)[new.offset : new.offset + new.size]
            member.facts = examine(new.field, bytes(payload), probe)
        return member

    def build(self, stats: Stats) -> SampleBatch:
        parents, numbers, counts = (np.array([each[place] for each in self._results], np.int64) for place in (0, 1, 3))
        results = [each[2] for each in self._results]
        samples = SampleBatch(self._parents.table.take(parents)).with_columns(count=counts)
        for name in ("id", "split"):
            given = columns.from_texts([getattr(result, name) for result in results])
            is_given = columns.is_set(given)
            samples = samples.with_columns(
                **{name: columns.replaced(samples[name], np.flatnonzero(is_given), given.drop_null())}
            )
        is_renamed = np.array([result.id is not None for result in results], np.int8)
        lineage = self._lineages(parents, np.flatnonzero(is_renamed))
        samples = samples.with_columns(lineage=lineage, is_renamed=is_renamed)
        if numbers.any():
            samples = samples.with_columns(sibling=_sibling_keys(samples, numbers))
        return samples.with_members(self._members(samples, numbers, stats))

    def _lineages(self, parents: columns.Ints, renamed: columns.Ints) -> columns.Array:
        """Return each result's lineage. One that has a new id gets its parent's as an origin."""
        inherited, has_siblings = self._parents["lineage"].take(parents), np.bincount(parents)[parents] > 1
        old_ids = self._parents["id"].take(parents[renamed]).to_pylist()
        new = changed_lineages(inherited.take(renamed), Lineage.renamed, old_ids, has_siblings[renamed].tolist())
        return columns.replaced(inherited, renamed, new)

    def _members(self, samples: SampleBatch, numbers: columns.Ints, stats: Stats) -> MemberBatch:
        members = self._parents.members
        if self._new:
            members = MemberBatch.concat([members, MemberBatch.from_members(self._new)])
        members, replaced = members.take(np.array(self._rows, np.int64)), np.array(self._replaced, np.int64)
        unset, offsets = pa.nulls(len(replaced)), members.numbers("offset").copy()
        new, new_offsets = np.array(self._offsets, np.int64).reshape(-1, 2).T
        offsets[new] = new_offsets
        stats.counts["bytes_mapped"] += int(members.numbers("size")[new].sum())
        return members.with_columns(
            **{name: columns.replaced(members[name], replaced, unset) for name in ("field", "facts", "value")},
            offset=offsets,
            id=samples["id"].take(samples.owners),
            # The first result accounts for the entries. The others refer to the same payloads, but not as entries.
            position=np.where(numbers[samples.owners] > 0, -1, members.numbers("position")),
        )


def _sibling_keys(samples: SampleBatch, numbers: columns.Ints) -> columns.Array:
    """Return each sample's number among its siblings, after any from an earlier `map`."""
    earlier = samples["sibling"].to_pylist()
    return columns.binary((key or b"") + n.to_bytes(4) for key, n in zip(earlier, numbers.tolist(), strict=True))
