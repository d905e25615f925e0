"""The middle of a join: gives table rows the ids of the samples that claim their keys."""

from collections.abc import Iterator
from typing import Any

from apache_beam.pvalue import PCollection, TaggedOutput

from tarloom.batches import Batch
from tarloom.columns import Array, Ints
from tarloom.runtime.shuffle import Group, Keyed, ShuffleBuffer, gather, gather_if_any, partitions_of
from tarloom.samples import join, loose_keys
from tarloom.specs import TableSpec
from tarloom.transforms.branch import Branch
from tarloom.transforms.shuffle import PartitionSender, group_by_key

OTHER_SIDE = 1
"""The tag of the claims in a shuffle by key, and of the matched rows in one by id."""
_COUNT_SHIFT = 32


class KeySender(PartitionSender):
    """Sends rows to the partitions of their `key`, under shuffle keys that also hold the number of partitions.

    The next steps then need no side input for it. Flink's default buffers suffice for only a few such inputs at once.
    """

    def __init__(self, spill: str | None, tag: int = 0) -> None:
        super().__init__("key", spill, tag)

    def send(self, batch: Batch, partitions: int) -> list[Keyed]:
        return self.buffer.add(batch, keys_of(batch["key"], partitions))


def keys_of(values: Array, partitions: int) -> Ints:
    return partitions_of(values, partitions) + (partitions << _COUNT_SHIFT)


def partition_count(partition: Group) -> int:
    return int(partition[0]) >> _COUNT_SHIFT


def match_rows(
    rows: PCollection[Keyed], claims: PCollection[Keyed], table: TableSpec, branch: Branch
) -> list[PCollection[Keyed]]:
    """Take rows and claims in partitions by key. Return the matched rows in partitions by id."""
    match = _MatchFn(table, branch.spill)
    matches, unclaimed, guesses = branch.apply(
        group_by_key("Key", rows, claims), "Match", match, Keyed, unclaimed=Keyed, guesses=Keyed
    )
    if table.match:
        return [matches]
    guess = _GuessFn(branch.spill, OTHER_SIDE)
    (guessed,) = branch.apply(group_by_key("Guess", guesses, claims), "Guess", guess, Keyed)
    match_loosely = _MatchLooselyFn(table, branch.spill)
    (loose_matches,) = branch.apply(group_by_key("LooseKey", unclaimed, guessed), "MatchLoosely", match_loosely, Keyed)
    return [matches, loose_matches]


class _MatchSender(PartitionSender):
    def __init__(self, table: TableSpec, spill: str | None) -> None:
        super().__init__("id", spill, OTHER_SIDE)
        self._table = table

    def _send_matches(self, rows: Batch, claims: Batch | None, partitions: int) -> Iterator[Keyed]:
        if claims:
            for matches in join.match_keys(rows, claims, self._table):
                yield from self.send(matches, partitions)


class _MatchFn(_MatchSender):
    """Matches keys as they stand. Rows that may fit in another spelling go on, as do the guesses at it."""

    def start(self) -> None:
        super().start()
        self._unclaimed, self._guesses = ShuffleBuffer(self._spill), ShuffleBuffer(self._spill)

    def process(self, partition: Group, *_: Any) -> Iterator[Any]:
        rows, stats = gather_if_any(partition[1], Batch), self.stats.tables[self._table.into]
        if not rows:
            return
        stats.rows += len(rows)
        partitions = partition_count(partition)
        claims = gather_if_any(partition[1], Batch, OTHER_SIDE)
        claims = claims and join.exact_claims(claims)
        yield from self._send_matches(rows, claims, partitions)
        rest = rows.filter(~join.is_claimed(rows, claims))
        may_fit = loose_keys.may_fit_loosely(rest["key"]) & (self._table.match is None)
        stats.rows_without_sample.add_column(rest["key"].filter(~may_fit))
        if rest := rest.filter(may_fit):
            guesses = loose_keys.guesses_of(rest)
            yield from _tagged("unclaimed", self._unclaimed.add(rest, keys_of(rest["key"], partitions)))
            yield from _tagged("guesses", self._guesses.add(guesses, keys_of(guesses["guess"], partitions)))

    def flush(self) -> Iterator[Any]:
        yield from super().flush()
        yield from _tagged("unclaimed", self._unclaimed.drain())
        yield from _tagged("guesses", self._guesses.drain())


def _tagged(tag: str, elements: list[Keyed]) -> list[Any]:
    return [TaggedOutput(tag, element) for element in elements]


class _GuessFn(KeySender):
    def process(self, partition: Group, *_: Any) -> Iterator[Keyed]:
        guesses = gather_if_any(partition[1], Batch)
        if guesses and (claims := gather_if_any(partition[1], Batch, OTHER_SIDE)):
            yield from self.send(loose_keys.claims_on_guesses(guesses, claims), partition_count(partition))


class _MatchLooselyFn(_MatchSender):
    def process(self, partition: Group, *_: Any) -> Iterator[Keyed]:
        rows, claims = gather(partition[1], Batch), gather_if_any(partition[1], Batch, OTHER_SIDE)
        unclaimed = rows["key"].filter(~join.is_claimed(rows, claims))
        self.stats.tables[self._table.into].rows_without_sample.add_column(unclaimed)
        yield from self._send_matches(rows, claims and loose_keys.without_repeats(claims), partition_count(partition))
