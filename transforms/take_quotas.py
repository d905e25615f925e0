"""The shuffles that keep an exact number of samples in each group. `tarloom.samples.subsample` has the method."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from apache_beam.pvalue import PCollection, TaggedOutput

from tarloom.batches import Batch, SampleBatch
from tarloom.runtime.shuffle import Group, Keyed, ShuffleBuffer, gather, gather_if_any
from tarloom.samples.quotas import Quotas
from tarloom.samples.subsample import allot, candidates, cell_partitions, count_cells, take_allotted
from tarloom.transforms.branch import Branch
from tarloom.transforms.shuffle import PartitionSender, Sender, group_by_key
from tarloom.transforms.step import Step

_ALLOTTED = 1


def take_quotas(samples: PCollection[SampleBatch], quotas: Quotas, branch: Branch) -> list[PCollection[SampleBatch]]:
    """Return the samples that are kept, and those with a fault, which take up no quota. Samples move once."""
    bins, spill = branch.partition_count(), branch.spill
    send = _SendFn(quotas, spill)
    sent, counts, faulty = branch.apply(samples, "Send", send, Keyed, bins, cells=Keyed, faulty=SampleBatch)
    count = _CountFn("group", spill)
    (cells,) = branch.apply(group_by_key("Cell", counts), "Count", count, Keyed, 1 if quotas.are_joint else bins)
    (allotted,) = branch.apply(group_by_key("Group", cells), "Allot", _AllotFn(quotas, spill), Keyed, bins)
    (kept,) = branch.apply(group_by_key("Allotted", sent, allotted), "Take", _TakeFn(quotas.setting), SampleBatch)
    return [kept, faulty]


class _SendFn(Sender):
    def __init__(self, quotas: Quotas, spill: str | None) -> None:
        super().__init__(spill)
        self._quotas = quotas

    def start(self) -> None:
        super().start()
        self._cells = ShuffleBuffer(self._spill)

    def process(self, samples: SampleBatch, bins: int) -> Iterator[Any]:
        samples = self._quotas.grouped(samples, self.stats)
        if faulty := samples.filter(samples.is_faulty):
            yield TaggedOutput("faulty", faulty.without("group"))
        if sound := samples.filter(~samples.is_faulty):
            sound = candidates(sound, self._quotas, bins, self.stats)
            yield from self.buffer.add(sound, cell_partitions(sound, bins))
            cells = count_cells(sound, np.ones(len(sound), np.int64))
            for element in self._cells.add(cells, cell_partitions(cells, bins)):
                yield TaggedOutput("cells", element)

    def flush(self) -> Iterator[Any]:
        yield from self.buffer.drain()
        yield from (TaggedOutput("cells", element) for element in self._cells.drain())


class _CountFn(PartitionSender):
    def process(self, partition: Group, partitions: int) -> list[Keyed]:
        counts = gather(partition[1], Batch)
        return self.send(count_cells(counts, counts.numbers("count")), partitions)


class _AllotFn(Sender):
    def __init__(self, quotas: Quotas, spill: str | None) -> None:
        super().__init__(spill, _ALLOTTED)
        self._quotas = quotas

    def process(self, partition: Group, bins: int) -> list[Keyed]:
        cells = allot(gather(partition[1], Batch), self._quotas, self.stats)
        return self.buffer.add(cells, cell_partitions(cells, bins))


class _TakeFn(Step):
    def __init__(self, setting: str) -> None:
        self.stage = self._setting = setting

    def process(self, partition: Group) -> Iterator[SampleBatch]:
        allotted = gather_if_any(partition[1], Batch, _ALLOTTED)
        if kept := take_allotted(gather(partition[1], SampleBatch), allotted, self._setting, self.stats):
            yield kept
