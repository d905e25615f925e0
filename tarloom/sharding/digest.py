"""The digest by which a receipt vouches for the samples in its shard."""

import hashlib
from collections.abc import Iterable, Iterator

from tarloom.formats.base import FieldInfos
from tarloom.hashing import fingerprint
from tarloom.model import Member, Sample


class ShardDigest:
    """Covers all that decides a shard's bytes and may differ between two tries of one job."""

    def __init__(self, fields: FieldInfos) -> None:
        schema = [(name, f.type, f.checked, f.extensions, f.dtype, f.shape, f.classes) for name, f in fields.items()]
        self._hash = hashlib.sha256(fingerprint(schema).encode())
        self.samples = 0

    def watch(self, runs: Iterable[list[Sample]]) -> Iterator[list[Sample]]:
        """Pass the shard's samples on, and add them to the digest."""
        for run in runs:
            self._hash.update(_describe(run))
            self.samples += len(run)
            yield run

    def hexdigest(self) -> str:
        return self._hash.hexdigest()[:32]


def digest_of(runs: Iterable[list[Sample]], fields: FieldInfos) -> str:
    digest = ShardDigest(fields)
    for _ in digest.watch(runs):
        pass
    return digest.hexdigest()


def _describe(samples: list[Sample]) -> bytes:
    lines = [ascii((s.id, [(m.field, m.ext, m.size, _source(m)) for m in s.members])) for s in samples]
    return "".join(lines).encode()


def _source(member: Member) -> object:
    if member.chunk is None:
        return member.data
    if member.chunk.index < 0:  # A staged value. Its place depends on the bundles, but its name is its hash.
        return member.name
    return member.chunk.index, member.position, member.offset  # The job's id fixes what the chunks hold.
