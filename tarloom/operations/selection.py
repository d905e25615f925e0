"""Finds the rows that a removal takes out of each shard, in the latest version and in the earlier ones."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pyarrow.compute as pc

from tarloom import columns
from tarloom.batches import Batch, SampleBatch
from tarloom.columns import Array, Ints, Mask
from tarloom.dataset.companions import with_companions
from tarloom.dataset.index.layout import GROUP
from tarloom.dataset.manifest import format_of
from tarloom.dataset.verify import bad_contents
from tarloom.dataset.versions import Versions, read_outline
from tarloom.errors import DataError
from tarloom.expressions.expression import Expression
from tarloom.model import Shard
from tarloom.operations.fields import FieldTotals
from tarloom.operations.rows import Outline
from tarloom.runtime.stats import Stats
from tarloom.samples.stored_choice import positions_where
from tarloom.sources.settings import Needs
from tarloom.storage.blob import Blob
from tarloom.storage.folder import Folder
from tarloom.storage.read import read
from tarloom.wording import bullets

Files = tuple[tuple[str, str], ...]
"""The name and checksum of a shard and of its companions. Versions that agree in these share a `Selection`."""


def files_of(shard: Shard) -> Files:
    return tuple((file.path, file.crc32c) for file in with_companions([shard]))


class Unwanted(NamedTuple):
    """Says which samples go: those in a stored `Batch` of ids, or those for which a condition is true."""

    ids_file: Blob | None
    condition: Expression | None

    def ids(self) -> Array | None:
        return self.ids_file and Batch.decode(read(self.ids_file, 0, self.ids_file.size))["id"]


@dataclass
class Selection:
    """The samples to remove from one shard."""

    files: Files
    rows: list[int]
    ids: list[bytes] = field(default_factory=list)
    own: FieldTotals = field(default_factory=FieldTotals)
    """Their members in the shard itself."""
    visible: FieldTotals = field(default_factory=FieldTotals)
    """Their members as readers see them, with the companions."""


class State(NamedTuple):
    """A shard as one version has it."""

    shard: Shard
    version: tuple[int, str]


def earlier_states(versions: Versions) -> Iterator[list[State]]:
    """Yield the states, latest first, of each shard that an earlier version has in a state of its own."""
    histories: defaultdict[tuple[str, int], dict[Files, State]] = defaultdict(dict)
    for number in reversed(versions.numbers()):
        if version := versions.find(number):
            for shard in version.manifest.shards:
                state = State(shard, (number, version.manifest.job))
                histories[shard.path, shard.revision].setdefault(files_of(shard), state)
    for history in histories.values():
        states = list(history.values())
        if states[-1].version[0] != versions.head.version:
            yield states


class IdSet:
    """Ids that many shards are searched for. Arrow's `is_in` would hash all of them again for each shard."""

    def __init__(self, ids: Array) -> None:
        hashes = columns.hashes(ids)
        order = np.argsort(hashes)
        self._ids, self._hashes = ids.take(order), hashes[order]

    def contains(self, ids: Array) -> Mask:
        hashes = columns.hashes(ids)
        starts, stops = self._hashes.searchsorted(hashes), self._hashes.searchsorted(hashes, "right")
        rows = np.flatnonzero(stops > starts)
        candidates = [place for row in rows.tolist() for place in range(starts[row], stops[row])]
        return columns.to_mask(pc.is_in(ids, self._ids.take(np.array(candidates, np.int64))))


class Selector:
    """Selects for one worker. `found` are the ids that a condition has selected in the latest version."""

    def __init__(self, dataset: Outline, unwanted: Unwanted, found: Iterable[bytes], checks_shards: bool) -> None:
        self._dataset, self._condition, self._checks_shards = dataset, unwanted.condition, checks_shards
        listed = unwanted.ids()
        # An id may be listed as it came or as readers give it.
        spellings = [] if listed is None else [listed, format_of(dataset.manifest).stored_ids(listed)]
        self._ids = IdSet(columns.concat([*spellings, columns.binary(found)]))

    def in_latest(self, shard: Shard, stats: Stats) -> Iterator[Selection]:
        if self._condition:
            rows = self._rows_where(self._dataset, shard, stats)
        else:
            rows = np.flatnonzero(self._ids.contains(_ids_in(self._dataset, shard)))
        if len(rows):
            yield self._describe(self._dataset, shard, rows)

    def in_earlier(self, states: list[State]) -> Iterator[Selection]:
        """Select in the earlier states of one shard. A condition judges each sample by the last values that it had."""
        folder, rows_by_file = self._dataset.folder, dict[str, Ints]()
        judged, chosen = [columns.binary(())], [columns.binary(())]
        for shard, version in states:
            dataset = Outline(folder, read_outline(folder, *version))
            is_latest = version[0] == self._dataset.manifest.version
            if shard.crc32c not in rows_by_file:
                ids = _ids_in(dataset, shard)
                is_unwanted = self._ids.contains(ids) | columns.to_mask(pc.is_in(ids, columns.concat(chosen)))
                is_new = ~columns.to_mask(pc.is_in(ids, columns.concat(judged)))
                if self._condition and not is_latest and is_new.any():
                    rows = self._rows_where(dataset, shard, Stats())
                    is_unwanted[rows[is_new[rows]]] = True
                judged.append(ids)
                chosen.append(ids.filter(is_unwanted))
                rows_by_file[shard.crc32c] = np.flatnonzero(is_unwanted)
            if not is_latest and len(rows_by_file[shard.crc32c]):
                yield self._describe(dataset, shard, rows_by_file[shard.crc32c])

    def _rows_where(self, dataset: Outline, shard: Shard, stats: Stats) -> Ints:
        assert self._condition is not None
        return positions_where(dataset.rows(shard, Needs(frozenset([self._condition.text]))), self._condition, stats)

    def _describe(self, dataset: Outline, shard: Shard, rows: Ints) -> Selection:
        is_copied = self._checks_shards and len(rows) < shard.samples  # That would hide damage behind a new checksum.
        if is_copied and (faults := bad_contents(*dataset, with_companions([shard]), checksums=True)):
            raise _damaged(dataset.folder, faults, dataset.manifest.version, self._dataset.manifest.version)
        index, selection = dataset.reader(shard).index, Selection(files_of(shard), rows.tolist())

        def chosen(batches: Iterator[SampleBatch]) -> SampleBatch:
            return SampleBatch.concat([each.filter(np.isin(each.numbers("position"), rows)) for each in batches])

        for start in (np.unique(rows // GROUP) * GROUP).tolist():
            own = chosen(index.own_samples(0, start, start + GROUP, with_facts=False))
            visible = chosen(index.samples(0, start, start + GROUP, with_facts=False)) if shard.companions else own
            selection.ids += own["id"].to_pylist()
            selection.own.merge(FieldTotals.of(own.members))
            selection.visible.merge(FieldTotals.of(visible.members))
        return selection


def _ids_in(dataset: Outline, shard: Shard) -> Array:
    return columns.concat(list(dataset.reader(shard).index.ids(0)))


def _damaged(folder: Folder, faults: dict[str, str], version: int, latest: int) -> DataError:
    place, remedy = str(folder), "Run its job again with --repair first."
    if version != latest:
        place, remedy = f"version {version} of {folder}", "Repair the dataset, or give that version up with prune."
    return DataError(
        f"Nothing was removed, since {place} is damaged:{bullets(list(map(': '.join, faults.items())))}\n{remedy}"
    )
