"""The members of a dataset's tar shard, from the index or else from its headers."""

import itertools
from collections.abc import Iterator

import numpy as np
import pyarrow.compute as pc

from tarloom import columns
from tarloom.batches import MemberBatch, SampleBatch, name_keys
from tarloom.columns import Array, Mask
from tarloom.dataset.index import DatasetIndex
from tarloom.dataset.manifest import Manifest
from tarloom.fields.probe import Probe
from tarloom.fields.registry import LIST_TYPES
from tarloom.formats.webdataset.tar_blocks import written_header_hashes
from tarloom.formats.webdataset.tar_names import ShardNames
from tarloom.model import Shard
from tarloom.names import extension, member_suffix
from tarloom.sources.base import Split
from tarloom.sources.examine import examine_members
from tarloom.sources.record_scan import RecordScan
from tarloom.sources.scan import coalesced
from tarloom.sources.tar import TarSource
from tarloom.storage.folder import Folder
from tarloom.storage.range_reader import RangeReader
from tarloom.tar.entries import Entries

_PARTS_AT_ONCE = 4


class TarShardRows:
    def __init__(self, scan: RecordScan, folder: Folder, manifest: Manifest, shard: Shard) -> None:
        self._scan, self._folder, self._manifest, self._shard = scan, folder, manifest, shard
        self._chunk = scan.unpacked()
        fields = manifest.fields
        self._kinds = {member_suffix(name, ext): (name, ext) for name in fields for ext in fields[name].extensions}
        self._last_id = b""
        self.count = 0

    def members(self, split: Split | None) -> Iterator[MemberBatch]:
        index, blob = DatasetIndex(self._folder, self._manifest, [self._shard]), self._scan.chunk.blob
        is_intact = not self._scan.is_damaged and (blob.size == self._shard.bytes or not blob.ranged)
        has_lists = any(
            field.type in LIST_TYPES for field in self._manifest.fields.values()
        )  # Headers give only items.
        return self._indexed(index) if has_lists or (is_intact and index.is_stored(0)) else self._scanned()

    def _indexed(self, index: DatasetIndex) -> Iterator[MemberBatch]:
        """Read no byte of the shard. The fetch of each payload checks that its header is the one that was written."""
        parts = index.samples(0)
        while held := list(itertools.islice(parts, _PARTS_AT_ONCE)):
            samples = SampleBatch.concat(held)
            self.count += len(samples)
            members, names = samples.members.without("form"), ShardNames.of(samples).names
            headers, chunks = written_header_hashes(names, members.numbers("size")), np.zeros(len(members), np.int64)
            headers[members.has_type(*LIST_TYPES)] = 0  # A list's payload starts with its header.
            yield MemberBatch(members.with_columns(name=names, header=headers, chunk=chunks).table, [self._chunk])

    def _scanned(self) -> Iterator[MemberBatch]:
        blob = self._chunk.blob
        with TarSource(blob, 0, blob.size, self._scan.settings.limits) as tar:
            for entries in coalesced(tar.scan()):
                if len(entries) and self._chunk is self._scan.chunk:
                    self._scan.on_progress(int(entries.offsets[-1]))
                if members := self._named(entries):
                    ids = members["id"]
                    self.count += columns.codes_of(ids)[1] - (ids[0].as_py() == self._last_id)
                    self._last_id = ids[-1].as_py()
                    yield self._with_class_numbers(members, tar.reader)
        if tar.damage:
            raise tar.damage

    def _named(self, entries: Entries) -> MemberBatch:
        """Undo the names that the members got from their ids and fields."""
        is_match, keys, suffixes = _split_at_first_dot(entries.names)
        self._scan.skip("no_match", entries.names.filter(~is_match))
        codes, found = columns.distinct(suffixes)
        texts = [columns.text(suffix) for (suffix,) in found]
        kinds = [self._kinds.get(suffix) or (suffix, extension(f"x.{suffix}")) for suffix in texts]
        given = {
            "id": name_keys(keys),
            "field": columns.from_texts(field for field, _ in kinds).take(codes),
            "ext": columns.from_texts(ext for _, ext in kinds).take(codes),
            "name": entries.names.filter(is_match),
            "offset": entries.offsets[is_match],
            "size": entries.sizes[is_match],
            "header": entries.headers[is_match],
            "chunk": np.zeros(len(keys), np.int64),
        }
        return MemberBatch.build(len(keys), given, [self._chunk])

    def _with_class_numbers(self, members: MemberBatch, reader: RangeReader) -> MemberBatch:
        codes, kinds = members.kinds
        infos = [self._manifest.fields.get(field) for field, _ in kinds]
        rows = np.flatnonzero(columns.spread([bool(info and info.classes) for info in infos], codes, bool))
        return members.with_facts(rows, examine_members(members, rows, [Probe("int")] * len(rows), reader))


def _split_at_first_dot(names: Array) -> tuple[Mask, Array, Array]:
    """Return which names have a key and a suffix, and those of them that do."""
    parts = pc.extract_regex(names, r"(?s)^(?P<key>(?:.*/)?[^./]+)\.(?P<suffix>[^/]+)$")
    is_match = columns.is_set(parts)
    keys, suffixes = parts.filter(is_match).flatten()
    return is_match, keys, suffixes
