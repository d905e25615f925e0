"""Compares two datasets by id and content.

Each is read once, and a hash of every field goes to a partition by the id, on disk if they are many. The partitions are
then compared a pair at a time, so memory does not grow with the datasets.
"""

import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np
import pyarrow.compute as pc

from tarloom import columns
from tarloom.batches import Batch
from tarloom.columns import Array, Ints
from tarloom.dataset.content import Contents
from tarloom.dataset.manifest import Manifest
from tarloom.dataset.reader import Reader
from tarloom.dataset.versions import open_version
from tarloom.errors import DataError
from tarloom.hashing import raw
from tarloom.runtime.shuffle import ShuffleBuffer, Tagged, gather, partitions_of
from tarloom.storage.folder import Folder
from tarloom.storage.retry import storage_errors
from tarloom.wording import quote

MAX_EXAMPLES = 20
_VALUES_PER_PARTITION = 2_000_000


@dataclass
class Ids:
    """How many samples, and the first few of their ids in sorted order."""

    count: int = 0
    examples: list[str] = field(default_factory=list)

    def add(self, ids: Array) -> None:
        self.count += len(ids)
        first = ids.take(pc.bottom_k_unstable(ids, MAX_EXAMPLES))
        self.examples = sorted([*self.examples, *columns.to_texts(first)])[:MAX_EXAMPLES]


@dataclass
class Difference:
    """What it takes to get from the first dataset to the second."""

    added: Ids = field(default_factory=Ids)
    removed: Ids = field(default_factory=Ids)
    changed: Ids = field(default_factory=Ids)
    changed_fields: Counter[str] = field(default_factory=Counter)
    """In how many of the changed samples each field differs, or is on one side only."""
    moved: Ids = field(default_factory=Ids)
    """The samples that are in another split. That is no change of their content."""
    unchanged: int = 0

    @property
    def is_empty(self) -> bool:
        return not (self.added.count or self.removed.count or self.changed.count)


def diff(first: Folder, second: Folder) -> Difference:
    (first, old), (second, new) = open_version(first), open_version(second)
    values = max(manifest.samples * (len(manifest.fields) + 4) for manifest in (old, new))
    count, found = values // _VALUES_PER_PARTITION + 1, Difference()
    with storage_errors(tempfile.gettempdir(), {}), tempfile.TemporaryDirectory(prefix="tarloom-") as scratch:
        olds = _partitions(_hashed(first, old, new), count, scratch)
        news = _partitions(_hashed(second, new, old), count, scratch)
        for key in olds.keys() | news.keys():
            _compare(_unique(olds[key], first), _unique(news[key], second), found)
    return found


def _hashed(folder: Folder, manifest: Manifest, other: Manifest) -> Iterator[Batch]:
    """Yield `id`, `split`, and for each field a column of hashes, with 0 for none. Its name is the field's in hex."""
    reader = Reader(folder, manifest, manifest.shards)
    contents = Contents(manifest, other, reader.limits)
    for number, shard in enumerate(manifest.shards):
        for batch in reader.scan(number, lazily=True):
            hashes: dict[str, Ints] = {}
            for kind in batch.columns:
                if rows := batch.rows_with(kind):
                    column = hashes.setdefault(raw(contents.name_of(kind)).hex(), np.zeros(len(batch), np.int64))
                    own = np.fromiter(contents.hashes(kind, batch.cells_in(kind, rows)), np.int64)
                    column[slice(None) if len(rows) == len(batch) else rows] = own | 1
            yield Batch.of(
                id=columns.from_texts(batch.ids), split=columns.repeated(raw(shard.split), len(batch)), **hashes
            )


def _partitions(batches: Iterator[Batch], count: int, spill: str) -> defaultdict[str, list[Tagged]]:
    buffer, partitions = ShuffleBuffer(spill), defaultdict[str, list[Tagged]](list)
    for batch in batches:
        keys = partitions_of(batch["id"], count) if count > 1 else np.zeros(len(batch), np.int64)
        for key, value in buffer.add(batch, keys):
            partitions[key].append(value)
    for key, value in buffer.drain():
        partitions[key].append(value)
    return partitions


def _unique(values: list[Tagged], folder: Folder) -> Batch:
    batch = gather(values, Batch) or Batch.of(id=columns.binary(()), split=columns.binary(()))
    codes, count = columns.codes_of(batch["id"])
    if count < len(batch):
        id = batch["id"][int(np.argmax(np.bincount(codes)[codes]))].as_py()
        raise DataError(f"{folder} has the id {quote(columns.text(id))} twice. Run tarloom verify --deep.")
    return batch


def _compare(old: Batch, new: Batch, found: Difference) -> None:
    rows = pc.index_in(new["id"], old["id"]).fill_null(-1).to_numpy().astype(np.int64)
    is_gone = np.ones(len(old), np.bool_)
    is_gone[rows[rows >= 0]] = False
    found.removed.add(old["id"].filter(is_gone))
    found.added.add(new["id"].filter(rows < 0))
    old, new = old.take(rows[rows >= 0]), new.filter(rows >= 0)
    found.moved.add(new["id"].filter(pc.not_equal(old["split"], new["split"])))
    is_changed = np.zeros(len(new), np.bool_)
    for name in {*old.names, *new.names} - {"id", "split"}:
        before, after = (each[name].fill_null(0).to_numpy() if name in each.names else 0 for each in (old, new))
        if count := int(np.count_nonzero(before != after)):
            found.changed_fields[columns.text(bytes.fromhex(name))] += count
            is_changed |= before != after
    found.changed.add(new["id"].filter(is_changed))
    found.unchanged += int(np.count_nonzero(~is_changed))
