"""`MapSamples`: applies a function to each decoded sample, and keeps the accounts."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from apache_beam.pvalue import PCollection

from tarloom.dataset.reader import Values
from tarloom.model import Sample
from tarloom.runtime.shuffle import Group, Keyed, records_in
from tarloom.runtime.workspace import temporary_folder
from tarloom.samples.values import Stager
from tarloom.storage.folder import Folder
from tarloom.transforms.ledger import Ledger
from tarloom.transforms.load_samples import Loader
from tarloom.transforms.shuffle import SAMPLES, Sender, grouped
from tarloom.transforms.step import Step, Transform

_REGION = 32 << 20


class MapSamples(Transform[PCollection[Sample], PCollection[Sample]]):
    """`function` gets a dict as `LoadSamples` gives it, and returns a dict, or None to drop the sample.

    Its results are encoded and staged. If it raises, the sample gets the fault `map_failed`.
    """

    def __init__(self, function: Callable[[Values], Values | None], *, ledger: Ledger | None = None) -> None:
        super().__init__()
        self._function, self._ledger = function, ledger or Ledger()

    def expand(self, samples: PCollection[Sample]) -> PCollection[Sample]:
        ledger = self._ledger
        staging = ledger.workspace.staging or temporary_folder()
        ledger.workspace, ledger.job = replace(ledger.workspace, staging=staging), replace(ledger.job, staging=staging)
        ledger.fields = {}  # The function may change any shape.
        # After a shuffle by id, neighbours in a chunk are apart, and each would need a read of its own.
        (packs,) = ledger.apply(samples, "Pack", _SendToRegion(SAMPLES, ledger), Keyed)
        (samples,) = ledger.apply(grouped("Region", packs), "Unpack", _Unpack(), Sample)
        return ledger.apply(samples, "Map", _Map(self._function, staging, ledger.scanned_for.types), Sample)[0]


class _SendToRegion(Sender[Sample]):
    def process(self, sample: Sample) -> list[Keyed] | None:
        largest = max(sample.members, key=lambda member: member.size)
        region = f"{largest.chunk.index if largest.chunk else ''}/{largest.offset // _REGION}"
        return self.outbox.add(region, sample, 1 + len(sample.members))


class _Unpack(Step):
    def process(self, region: Group) -> list[Sample]:
        return sorted(records_in(region[1], SAMPLES), key=lambda sample: sample.position)


class _Map(Loader):
    stage = "map"

    def __init__(self, function: Callable[[Values], Any], staging: Folder, inferred_types: frozenset[str]) -> None:
        self._function, self._staging, self._inferred_types = function, staging, inferred_types

    def start(self) -> None:
        super().start()
        self._stager = Stager(self._staging, self._inferred_types)

    def loaded(self, sample: Sample, decode: Callable[[], Values]) -> Iterable[Sample]:
        if sample.fault:
            return (sample,)
        if not self._stager.add_mapped(sample, decode, self._function):
            self.stats.filter_out(sample, "map")
        return self._stager.drain() if self._stager.is_full else ()

    def flush(self) -> Iterator[Sample]:
        yield from super().flush()
        yield from self._stager.drain()
        self.stats.counts["bytes_mapped"] += self._stager.staged_bytes
