"""The start of `WriteShards` for dicts, and for samples whose ids may repeat."""

import bisect
import heapq
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import AsList, PCollection
from msgspec.structs import replace

from tarloom.hashing import seeded_hash
from tarloom.model import CHUNK_SHIFT, Fault, Sample
from tarloom.names import unescape_id
from tarloom.runtime.shuffle import Group, Keyed, records_in
from tarloom.samples.values import Stager
from tarloom.storage.folder import Folder
from tarloom.transforms.ledger import Ledger
from tarloom.transforms.shuffle import SAMPLES, Sender, grouped
from tarloom.transforms.step import Step, Transform

_RANGES = 4096
_NO_POSITION = -1


class StageValues(Transform[PCollection[Any], PCollection[Sample]]):
    """Encodes and stages dicts, and orders them by id. Samples keep their order. All that share an id get a fault."""

    def __init__(self, staging: Folder, inferred_types: frozenset[str], ledger: Ledger) -> None:
        super().__init__()
        self._staging, self._inferred_types, self._ledger = staging, inferred_types, ledger

    def expand(self, elements: PCollection[Any]) -> PCollection[Sample]:
        ledger, stage = self._ledger, _Stage(self._staging, self._inferred_types)
        (staged,) = ledger.apply(elements, "Stage", stage, Sample)
        bounds = staged | "ChooseBounds" >> beam.CombineGlobally(_ChooseBounds()).without_defaults()
        (packs,) = ledger.apply(staged, "Pack", _SendToRange(SAMPLES, ledger), Keyed, AsList(bounds))
        (ordered,) = ledger.apply(grouped("Range", packs), "Order", _Order(), Sample)
        return ordered


class _Stage(Step):
    stage = "encode"

    def __init__(self, staging: Folder, inferred_types: frozenset[str]) -> None:
        self._staging, self._inferred_types = staging, inferred_types

    def start(self) -> None:
        self._stager = Stager(self._staging, self._inferred_types)

    def process(self, element: Any) -> Iterable[Any]:
        if isinstance(element, Sample):
            return (element,)
        self.stats.counts["samples_encoded"] += 1
        self._stager.add_values(element)
        return self.flush() if self._stager.is_full else ()

    def flush(self) -> Iterable[Sample]:
        return [replace(sample, position=_NO_POSITION) for sample in self._stager.drain()]


_Ranked = list[tuple[int, str]]


class _ChooseBounds(beam.CombineFn):
    """The ids with the lowest hashes, sorted: an even draw that is the same on every run."""

    def create_accumulator(self) -> _Ranked:
        return []

    def add_input(self, ranked: _Ranked, sample: Sample) -> _Ranked:
        ranked.append((seeded_hash("bounds", sample.id), unescape_id(sample.id)))
        return self.merge_accumulators([ranked]) if len(ranked) > 4 * _RANGES else ranked

    def merge_accumulators(self, lists: Iterable[_Ranked]) -> _Ranked:
        return heapq.nsmallest(_RANGES, itertools.chain.from_iterable(lists))

    def extract_output(self, ranked: _Ranked) -> list[str]:
        return sorted(id for _, id in self.merge_accumulators([ranked]))


class _SendToRange(Sender[Sample]):
    def process(self, sample: Sample, bounds: list[list[str]]) -> list[Keyed] | None:
        return self.outbox.add(bisect.bisect_right(bounds[0], unescape_id(sample.id)), sample, 1 + len(sample.members))


class _Order(Step):
    def process(self, group: Group) -> Iterator[Sample]:
        def name(sample: Sample) -> str:
            return unescape_id(sample.id)

        samples = sorted(records_in(group[1], SAMPLES), key=name)
        for position, (_, same) in enumerate(itertools.groupby(samples, name), int(group[0]) << CHUNK_SHIFT):
            rivals = list(same)
            fault = Fault("duplicate_field", f"expected one sample with this id, found {len(rivals):,}")
            for sample in rivals:
                own = position if sample.position == _NO_POSITION else sample.position
                yield replace(sample, position=own, fault=fault if len(rivals) > 1 else sample.fault)
