"""`MapSamples`: applies a function to each decoded sample, and keeps the accounts."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from apache_beam.pvalue import PCollection

from tarloom import columns
from tarloom.batches import SampleBatch
from tarloom.dataset.reader import Values
from tarloom.model import Sample
from tarloom.runtime.shuffle import Group, Keyed, gather
from tarloom.runtime.workspace import temporary_folder
from tarloom.samples.values import Stager, load
from tarloom.storage.folder import Folder
from tarloom.transforms.branch import Branch
from tarloom.transforms.ledger import Ledger
from tarloom.transforms.shuffle import Sender, group_by_key
from tarloom.transforms.step import Step, Transform

_REGION = 32 << 20


class MapSamples(Transform[PCollection[Sample], PCollection[Sample]]):
    """Calls `function` with each sample as `LoadSamples` gives it. It returns a dict, or None to drop the sample.

    Its results are encoded and staged. If it raises, the sample gets the fault `map_failed`.
    """

    def __init__(self, function: Callable[[Values], Values | None], *, ledger: Ledger | None = None) -> None:
        super().__init__()
        self._function, self._ledger = function, ledger

    def expand(self, samples: PCollection[Sample]) -> PCollection[Sample]:
        branch = Branch(samples, self._ledger)
        staging = branch.context.workspace.staging or next(iter(branch.stagings), None)
        if staging is None:
            staging = branch.posting.staging = temporary_folder()
        branch.posting.fields = {}  # The function may change any shape.
        # After a shuffle by id, neighbours in a chunk are apart, and each would need a read of its own.
        (sent,) = branch.apply(branch.input(SampleBatch), "Send", _SendToRegionFn(branch.spill), Keyed)
        map_fn = _MapFn(self._function, staging, branch.context.required.types)
        return branch.output(SampleBatch, *branch.apply(group_by_key("Region", sent), "Map", map_fn, SampleBatch))


class _SendToRegionFn(Sender):
    """Keys each sample by where its largest member lies."""

    def process(self, samples: SampleBatch) -> list[Keyed]:
        members, largest = samples.members, np.zeros(len(samples), np.int64)
        sizes = members.numbers("size") * columns.is_set(members["field"])
        np.maximum.at(largest, samples.owners, sizes)
        indexes = columns.spread([*(chunk.index for chunk in members.chunks), -1], members.numbers("chunk"))
        regions = indexes << 28 | members.numbers("offset") // _REGION
        return self.buffer.add(samples, columns.at(regions, samples.first_member(sizes == largest[samples.owners]), 0))


class _MapFn(Step):
    stage = "map"

    def __init__(self, function: Callable[[Values], Any], staging: Folder, inferred_types: frozenset[str]) -> None:
        self._function, self._staging, self._inferred_types = function, staging, inferred_types

    def start(self) -> None:
        self._stager = Stager(self._staging, self._inferred_types)

    def process(self, region: Group) -> Iterator[SampleBatch]:
        samples = gather(region[1], SampleBatch)
        if faulty := samples.filter(samples.is_faulty):
            yield faulty
        dropped = []
        for sample, decode in load(samples.filter(~samples.is_faulty)):
            self.stats.counts["samples_loaded"] += 1
            if not self._stager.add_mapped(sample, decode, self._function):
                dropped.append(sample)
            if self._stager.is_full:
                yield from self._drain()
        self.stats.filter_out(SampleBatch.from_samples(dropped), "map")

    def _drain(self) -> Iterator[SampleBatch]:
        if mapped := self._stager.drain():
            yield SampleBatch.from_samples(mapped)

    def flush(self) -> Iterator[SampleBatch]:
        yield from self._drain()
        self.stats.counts["bytes_mapped"] += self._stager.staged_bytes
