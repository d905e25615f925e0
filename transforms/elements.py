"""The public edge: between batches and `Member`, `Sample` and `Reject` objects."""

import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import apache_beam as beam
from apache_beam.coders.typecoders import registry
from apache_beam.pvalue import PCollection
from apache_beam.transforms.window import GlobalWindows
from apache_beam.typehints.batch import BatchConverter

from tarloom.batches import Batch, MemberBatch, SampleBatch
from tarloom.model import Member, Reject, Sample
from tarloom.samples.rejects import RejectBatch
from tarloom.transforms.shuffle import flatten
from tarloom.transforms.step import UntypedDoFn

_MEMBER_BYTES = 400
BATCH_BYTES = 8 << 20
_OBJECTS_AT_ONCE = 4096


class _Conversion(NamedTuple):
    element_type: type
    to_objects: Callable[[Any], list[Any]]
    to_batch: Callable[[Any], Batch]


_CONVERSIONS: dict[type, _Conversion] = {
    MemberBatch: _Conversion(Member, MemberBatch.to_members, MemberBatch.from_members),
    SampleBatch: _Conversion(Sample, SampleBatch.to_samples, SampleBatch.from_samples),
    RejectBatch: _Conversion(Reject, RejectBatch.to_rejects, RejectBatch.from_rejects),
}


def to_elements(batches: Sequence[PCollection[Any]], kind: type[Batch]) -> PCollection[Any]:
    """Return batches as a PCollection of objects, which Beam makes only if a step consumes them."""
    name = _CONVERSIONS[kind].element_type.__name__
    elements: PCollection[Any] = flatten(f"Gather{name}s", batches) | f"{name}s" >> beam.ParDo(_YieldBatches(kind))
    return elements


def to_batches(elements: PCollection[Any], kind: type[Batch], label: str = "ToBatches") -> PCollection[Any]:
    batches: PCollection[Any] = elements | label >> beam.ParDo(_Collect(kind))
    batches.element_type = kind
    return batches


def weight_of(element: Member | Sample) -> int:
    """Return about how many bytes of memory an element takes."""
    size = 0
    for member in element.members if isinstance(element, Sample) else (element,):
        has_value = member.data is not None or (member.facts is not None and member.facts.value is not None)
        size += _MEMBER_BYTES + (member.size if has_value else 0)
    return size


class _YieldBatches(UntypedDoFn):
    def __init__(self, kind: type[Batch]) -> None:
        self._kind = kind

    @beam.DoFn.yields_batches  # type: ignore[untyped-decorator]
    def process(self, batch: Any) -> Any:
        yield batch

    def infer_output_type(self, input_type: Any) -> Any:
        return _CONVERSIONS[self._kind].element_type

    def get_output_batch_type(self, input_element_type: Any) -> Any:
        return self._kind


class _Collect(UntypedDoFn):
    def __init__(self, kind: type[Batch]) -> None:
        self._kind = kind

    def start_bundle(self) -> None:
        self._held: list[Member | Sample] = []
        self._size = 0

    def process(self, element: Any) -> list[Batch] | None:
        self._held.append(element)
        self._size += weight_of(element)
        return [self._take()] if self._size >= BATCH_BYTES else None

    def finish_bundle(self) -> Iterator[Any]:
        if self._held:
            yield GlobalWindows.windowed_value(self._take())

    def _take(self) -> Batch:
        held, self._held, self._size = self._held, [], 0
        return _CONVERSIONS[self._kind].to_batch(held)


@BatchConverter.register(name="tarloom")
class _Converter(BatchConverter[Any, Any]):
    def __init__(self, element_type: Any, batch_type: Any) -> None:
        if batch_type not in list(_CONVERSIONS):
            raise TypeError("the batch is none of tarloom's")  # Beam then asks the next converter.
        super().__init__(batch_type, element_type)  # type: ignore[no-untyped-call]

    def produce_batch(self, elements: Sequence[Any]) -> Any:
        return _CONVERSIONS[self.batch_type].to_batch(elements)

    def explode_batch(self, batch: Any) -> Iterator[Any]:
        for start in range(0, len(batch), _OBJECTS_AT_ONCE):
            yield from _CONVERSIONS[self.batch_type].to_objects(
                batch.slice(start, min(len(batch), start + _OBJECTS_AT_ONCE))
            )

    def combine_batches(self, batches: Sequence[Any]) -> Any:
        return self.batch_type.concat(batches)

    def get_length(self, batch: Any) -> int:
        return len(batch)

    def estimate_byte_size(self, batch: Any) -> int:
        return int(batch.nbytes)


class _WeighedCoder(beam.coders.Coder):
    """Beam samples the sizes of elements, and by default encodes one to weigh it."""

    def encode(self, value: Any) -> bytes:
        return pickle.dumps(value)

    def decode(self, encoded: bytes) -> Any:
        return pickle.loads(encoded)

    def estimate_size(self, value: Any) -> int:
        return value.nbytes if isinstance(value, Batch) else weight_of(value)


for _type in (Sample, *_CONVERSIONS):
    registry.register_coder(_type, _WeighedCoder)
