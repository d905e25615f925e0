"""Rejected samples, as the lines of `rejects/*.jsonl`."""

import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Self

import msgspec

from tarloom import columns, packing
from tarloom.batches import Batch, SampleBatch
from tarloom.batches.lineage import lineages_in
from tarloom.dataset.published import reject_publisher
from tarloom.model import Place, Reject
from tarloom.runtime.stats import Stats

_MEMBERS_AT_ONCE = 20_000


class RejectBatch(Batch):
    """A row for each reject, with its `id` and its `line`."""

    @classmethod
    def from_rejects(cls, rejects: Sequence[Reject]) -> Self:
        return cls.of(
            id=columns.from_texts(reject.id for reject in rejects), line=columns.binary(map(_line_of, rejects))
        )

    def to_rejects(self) -> list[Reject]:
        return list(map(_reject_of, self["line"].to_pylist()))


def _line_of(reject: Reject) -> bytes:
    return json.dumps(msgspec.to_builtins(reject)).encode() + b"\n"


def _reject_of(line: bytes) -> Reject:
    return msgspec.convert(json.loads(line), Reject)


def published_lines(lines: Sequence[bytes], output: str) -> list[bytes]:
    """Return the lines as the dataset at `output` stores them, without secrets or local folders."""
    publish = reject_publisher(output)
    return [_line_of(publish(_reject_of(line))) for line in lines]


def reject(samples: SampleBatch, stats: Stats) -> Iterator[RejectBatch]:
    """Count samples with faults as rejected, and yield their lines."""
    for part in samples.slices(samples.numbers("count") + 1, _MEMBERS_AT_ONCE):
        rejects = list(_rejects_of(part))
        for each in rejects:
            stats.reject(each)
        yield RejectBatch.from_rejects(rejects)


def _rejects_of(samples: SampleBatch) -> Iterator[Reject]:
    samples = samples.keeping_members(samples.members.numbers("position") >= 0)
    members = samples.members
    chunk_urls = [*(chunk.url for chunk in members.chunks), ""]
    urls = (chunk_urls[number] for number in members["chunk"].to_pylist())
    places = map(
        Place, urls, columns.to_texts(members["name"]), members["offset"].to_pylist(), members["size"].to_pylist()
    )
    faults = map(packing.unpack_fault, samples["fault"].to_pylist())
    rows = zip(columns.to_texts(samples["id"]), faults, samples["count"].to_pylist(), strict=True)
    for (id, fault, count), lineage in zip(rows, lineages_in(samples["lineage"]), strict=True):
        origins = list(map(columns.text, lineage.origins))
        yield Reject(id, fault.reason, fault.detail, list(itertools.islice(places, count)), origins)
