"""Puts the members or samples of several reads in the order in which the reads were applied."""

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from apache_beam.pvalue import PCollection

from tarloom import columns
from tarloom.batches import MemberBatch, SampleBatch
from tarloom.model import CHUNK_SHIFT
from tarloom.transforms.branch import Branch
from tarloom.transforms.step import Step


def order_reads(batches: PCollection[Any], branch: Branch, label: str = "OrderReads") -> PCollection[Any]:
    if len(branch.reads) < 2:
        return batches
    return branch.apply(batches, label, _RenumberFn(chunks_before_reads(branch)), batches.element_type)[0]


def chunks_before_reads(branch: Branch) -> dict[int, int]:
    """Return, by `Chunk.read`, how many chunks the earlier reads have."""
    reads = branch.reads
    counts = (max(chunk.index for chunk in read) + 1 for read in reads)
    return dict(zip((read[0].read for read in reads), itertools.accumulate(counts, initial=0), strict=False))


class _RenumberFn(Step):
    """Each read numbers its chunks from 0. This gives positions that count the chunks of all reads."""

    def __init__(self, chunks_before: dict[int, int]) -> None:
        self._chunks_before = chunks_before

    def process(self, batch: Any) -> Iterator[MemberBatch | SampleBatch]:
        if isinstance(batch, MemberBatch):
            yield self._renumbered(batch)
            return
        members = self._renumbered(batch.members)
        is_entry, positions = members.numbers("position") >= 0, batch.numbers("position").copy()
        positions[batch.owners[is_entry]] = np.iinfo(np.int64).max
        np.minimum.at(positions, batch.owners[is_entry], members.numbers("position")[is_entry])
        yield batch.with_members(members).with_columns(position=positions)

    def _renumbered(self, members: MemberBatch) -> MemberBatch:
        indexes = [self._chunks_before.get(chunk.read, 0) + chunk.index for chunk in members.chunks]
        chunks, positions = members.numbers("chunk"), members.numbers("position")
        moved = columns.spread([*indexes, 0], chunks) << CHUNK_SHIFT | positions % (1 << CHUNK_SHIFT)
        return members.with_columns(position=np.where((chunks >= 0) & (positions >= 0), moved, positions))
