"""Hashes of samples: those by which a receipt vouches for its shard, and those that identify a job without a config."""

import hashlib
import itertools
from collections.abc import Iterable, Iterator
from operator import itemgetter

import numpy as np

from tarloom import columns
from tarloom.batches import SampleBatch
from tarloom.columns import Array, Hashes
from tarloom.formats.base import FieldInfos
from tarloom.hashing import fingerprint, seeded_hash


def _content_hashes(values: Array) -> Hashes:
    codes, found = columns.distinct(values)
    digests = b"".join([hashlib.blake2b(value or b"", digest_size=8).digest() for (value,) in found])
    return np.frombuffer(digests, np.uint64)[codes]


def sample_digests(samples: SampleBatch) -> Hashes:
    """Hash all that decides a sample's bytes and may differ between two tries of one job.

    The job's id fixes what the chunks hold, so a member's place stands for its payload. A value that `map` staged has
    a place that depends on the bundles, but its name is its hash.
    """
    members = samples.members
    codes, kinds = members.kinds
    hashes = columns.spread([seeded_hash("kind", repr(kind)) for kind in kinds], codes, np.uint64)
    indexes = columns.spread([*(chunk.index for chunk in members.chunks), -1], members.numbers("chunk"))
    sources = columns.mixed(columns.mixed(indexes) ^ members.numbers("offset").astype(np.uint64))
    sources += members.numbers("position").astype(np.uint64)
    is_inline = members.numbers("chunk") < 0
    for column, rows in ((members["data"], is_inline), (members["name"], ~is_inline & (indexes < 0))):
        if rows.any():
            sources[rows] = _content_hashes(column.filter(rows))
    hashes = columns.mixed(columns.mixed(hashes ^ sources) ^ members.numbers("size").astype(np.uint64))
    return columns.mixed(columns.hashes(samples["id"]) ^ samples.sums(hashes))


class ShardDigest:
    """Covers a shard's samples in their order, and the schema that they are written with."""

    def __init__(self, fields: FieldInfos) -> None:
        schema = [(name, f.type, f.checked, f.extensions, f.dtype, f.shape, f.classes) for name, f in fields.items()]
        self._hash = hashlib.sha256(fingerprint(schema).encode())
        self.samples = 0

    def watch(self, segments: Iterable[SampleBatch]) -> Iterator[SampleBatch]:
        """Pass the shard's samples on, and add them to the digest."""
        for segment in segments:
            self._hash.update(segment.numbers("digest").data)
            self.samples += len(segment)
            yield segment

    def hexdigest(self) -> str:
        return self._hash.hexdigest()[:32]


def digest_of(segments: Iterable[SampleBatch], fields: FieldInfos) -> str:
    digest = ShardDigest(fields)
    for _ in digest.watch(segments):
        pass
    return digest.hexdigest()


def sum_of_sample_hashes(samples: SampleBatch) -> int:
    """Summed over all samples, this identifies a job that has no config. It must stay as it was released."""
    members, total = samples.members, 0
    codes, kinds = members.kinds
    identities = [chunk.blob.identity for chunk in members.chunks]
    described = (
        (
            *kinds[code],
            columns.text(name or b""),
            size,
            data,
            position >= 0 and ((identities[chunk], offset) if chunk >= 0 else None),
        )
        for code, name, size, data, position, chunk, offset in zip(
            codes.tolist(),
            *(members[key].to_pylist() for key in ("name", "size", "data", "position", "chunk", "offset")),
            strict=True,
        )
    )
    for id, position, split, count in zip(
        *(samples[key].to_pylist() for key in ("id", "position", "split", "count")), strict=True
    ):
        own = sorted(itertools.islice(described, count), key=itemgetter(0))
        total += seeded_hash("sample", repr((columns.text(id), position, split and columns.text(split), own)))
    if samples.has_any("bucket"):  # It may come from a table that is not written.
        total += int(columns.hashes(columns.joined(samples["id"], samples["bucket"])).sum(dtype=object))
    return total
