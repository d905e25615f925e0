"""Makes samples of results, and keeps each archive entry with exactly one of them."""

import itertools
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from tarloom import columns
from tarloom.batches import MemberBatch, SampleBatch
from tarloom.errors import DataError
from tarloom.fields.registry import LABEL_TYPES
from tarloom.hashing import raw
from tarloom.model import Facts, Fault, Member
from tarloom.runtime.stats import Stats
from tarloom.samples.loading import Kind, kinds_of
from tarloom.samples.map.checkpoints import Checkpoint
from tarloom.samples.map.results import NewMember, Outcome, Result, failure
from tarloom.samples.values import examine, probe_for

RENAMED = "is_renamed"
"""The column that says which samples have a new id."""
_SIBLING = "sibling"
"""The column that orders the results of one sample, which share its position."""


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
    stats.counts["bytes_mapped"] += builder.new_bytes
    failed = samples.with_faults(faults).take(np.fromiter(faults, np.int64))
    failed = failed.with_columns(**{RENAMED: np.zeros(len(failed), np.int8)})
    return SampleBatch.concat([builder.build(), failed]) if faults else builder.build()


def failed_rows(outcomes: Sequence[Outcome]) -> list[int]:
    return [row for row, outcome in enumerate(outcomes) if isinstance(outcome, str)]


class _Builder:
    """Lists the rows that each result takes from the parents' members and from the new ones, which follow those."""

    def __init__(self, parents: SampleBatch, checkpoint: Checkpoint, inferred_types: frozenset[str]) -> None:
        self._parents, self._checkpoint, self._inferred_types = parents, checkpoint, inferred_types
        self._kinds, self._starts = kinds_of(parents.members), parents.starts.tolist()
        self._is_entry = (parents.members.numbers("position") >= 0).tolist()
        self._facts: dict[tuple[str, str, str | None, Kind | None], Facts | None] = {}
        self._results: list[tuple[int, int, Result, int]] = []
        """Each one's parent, number among its siblings, record and count of members."""
        self._rows: list[int] = []
        self._replaced: list[int] = []
        """The places in `_rows` of entries that are only counted."""
        self._new: list[Member] = []
        self.new_bytes = 0

    def add(self, parent: int, results: list[Result]) -> None:
        """Add a sample's results. Raise `DataError`, and add none, if a new payload is not of its type."""
        own_rows = range(self._starts[parent], self._starts[parent + 1])
        by_field = {self._kinds[row].field: row for row in own_rows}
        made = [
            self._member(member, self._kinds[by_field[member.field]] if member.field in by_field else None)
            for result in results
            for member in result.members
            if isinstance(member, NewMember)
        ]
        new_rows = itertools.count(len(self._kinds) + len(self._new))
        self._new += made
        for number, result in enumerate(results):
            rows = [by_field[member] if isinstance(member, str) else next(new_rows) for member in result.members]
            if number == 0:
                kept = set(rows)
                for row in own_rows:
                    if row not in kept and self._is_entry[row]:
                        self._replaced.append(len(self._rows) + len(rows))
                        rows.append(row)
            self._rows += rows
            self._results.append((parent, number, result, len(rows)))

    def _member(self, new: NewMember, old: Kind | None) -> Member:
        if new.type in LABEL_TYPES:
            return Member.holding("", new.field, new.ext, raw(new.name), Facts(new.type or "", value=new.name))
        key = (new.name, new.ext, new.type, old)
        if key not in self._facts:
            probe = probe_for(new.ext, new.type, old, self._inferred_types)
            payload = memoryview(self._checkpoint.block)[new.offset : new.offset + new.size]
            self._facts[key] = examine(new.field, bytes(payload), probe) if probe else None
        self.new_bytes += new.size
        chunk = self._checkpoint.chunk
        return Member("", new.field, new.ext, new.size, chunk, new.offset, new.name, facts=self._facts[key])

    def build(self) -> SampleBatch:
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
        samples = samples.with_columns(**{RENAMED: is_renamed})
        if numbers.any():
            samples = samples.with_columns(**{_SIBLING: _sibling_keys(samples, numbers)})
        return samples.with_members(self._members(samples, numbers))

    def _members(self, samples: SampleBatch, numbers: columns.Ints) -> MemberBatch:
        members = self._parents.members
        if self._new:
            members = MemberBatch.concat([members, MemberBatch.from_members(self._new)])
        members, replaced = members.take(np.array(self._rows, np.int64)), np.array(self._replaced, np.int64)
        unset = pa.nulls(len(replaced))
        return members.with_columns(
            **{name: columns.replaced(members[name], replaced, unset) for name in ("field", "facts", "value")},
            id=samples["id"].take(samples.owners),
            # The first result accounts for the entries. The others refer to the same payloads, but not as entries.
            position=np.where(numbers[samples.owners] > 0, -1, members.numbers("position")),
        )


def _sibling_keys(samples: SampleBatch, numbers: columns.Ints) -> columns.Array:
    """Return each sample's number among its siblings, after any from an earlier `map`."""
    earlier = samples[_SIBLING].to_pylist() if _SIBLING in samples.table.schema.names else [None] * len(samples)
    return columns.binary((key or b"") + n.to_bytes(4) for key, n in zip(earlier, numbers.tolist(), strict=True))
