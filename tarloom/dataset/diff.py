"""Compares two datasets by id and content.

Each is read once, and a digest of every field goes to temporary files by a hash of the id. Those are then compared a
pair at a time, so memory does not grow with the datasets.
"""

import bisect
import hashlib
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from tarloom import columns
from tarloom.dataset.content import Contents
from tarloom.dataset.index.layout import id_hash
from tarloom.dataset.manifest import Manifest
from tarloom.dataset.samples import SampleReader
from tarloom.dataset.versions import open_version
from tarloom.errors import DataError
from tarloom.hashing import raw
from tarloom.storage.folder import Folder
from tarloom.storage.retry import storage_errors
from tarloom.wording import quote

MAX_EXAMPLES = 20
_SAMPLES_PER_PARTITION = 100_000
_BUFFER_SIZE = 16 << 20

_Record = tuple[bytes, str, dict[bytes, bytes]]
"""A sample's id and split, and each field's digest."""
_decode = msgspec.msgpack.Decoder(_Record).decode


@dataclass
class Ids:
    """How many samples, and the first few of their ids in sorted order."""

    count: int = 0
    examples: list[str] = field(default_factory=list)

    def add(self, id: bytes) -> None:
        self.count += 1
        bisect.insort(self.examples, columns.text(id))
        del self.examples[MAX_EXAMPLES:]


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
    samples = max(sum(shard.samples for shard in manifest.shards) for manifest in (old, new))
    partitions, found = samples // _SAMPLES_PER_PARTITION + 1, Difference()
    with storage_errors(tempfile.gettempdir(), {}), tempfile.TemporaryDirectory(prefix="tarloom-") as scratch:
        old_files, new_files = ([Path(scratch, f"{side}-{n}") for n in range(partitions)] for side in ("old", "new"))
        _spill(_records(first, old, new), old_files)
        _spill(_records(second, new, old), new_files)
        for old_file, new_file in zip(old_files, new_files, strict=True):
            _compare(_load(old_file, first), _load(new_file, second), found)
    return found


def _records(folder: Folder, manifest: Manifest, other: Manifest) -> Iterator[_Record]:
    reader, contents = SampleReader(folder, manifest, manifest.shards), Contents(manifest, other)
    for number, shard in enumerate(manifest.shards):
        for id, cells in reader.scan(number):
            digests = {}
            for name, cell in cells.items():
                digest = hashlib.sha256()
                common_name, pieces = contents.of(name, cell)
                for piece in pieces:
                    digest.update(piece)
                digests[raw(common_name)] = digest.digest()[:16]
            yield raw(id), shard.split, digests


def _spill(records: Iterator[_Record], files: list[Path]) -> None:
    """Append each record, after its length, to the file of its id's partition."""
    buffers, size = [bytearray() for _ in files], 0

    def flush() -> None:
        for path, buffer in zip(files, buffers, strict=True):
            with path.open("ab") as file:
                file.write(buffer)
            buffer.clear()

    for record in records:
        data = msgspec.msgpack.encode(record)
        buffers[id_hash(record[0]) % len(files)] += len(data).to_bytes(4) + data
        size += len(data)
        if size > _BUFFER_SIZE:
            flush()
            size = 0
    flush()


def _load(path: Path, folder: Folder) -> dict[bytes, _Record]:
    records: dict[bytes, _Record] = {}
    with path.open("rb") as file:
        while length := file.read(4):
            record = _decode(file.read(int.from_bytes(length)))
            if records.setdefault(record[0], record) is not record:
                raise DataError(
                    f"{folder} has the id {quote(columns.text(record[0]))} twice. Run tarloom verify --deep."
                )
    return records


def _compare(old: dict[bytes, _Record], new: dict[bytes, _Record], found: Difference) -> None:
    for id in old.keys() - new.keys():
        found.removed.add(id)
    for id, split, digests in new.values():
        if id not in old:
            found.added.add(id)
            continue
        _, old_split, old_digests = old[id]
        if split != old_split:
            found.moved.add(id)
        if digests == old_digests:
            found.unchanged += 1
        else:
            found.changed.add(id)
            found.changed_fields.update({columns.text(name) for name, _ in digests.items() ^ old_digests.items()})
