"""Every shuffle is a `GroupByKey` over text keys and packs of records."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, Generic, TypeVar

import apache_beam as beam
from apache_beam.pvalue import PBegin, PCollection

from tarloom.model import Member, Sample
from tarloom.runtime.codec import Codec
from tarloom.runtime.shuffle import Group, Keyed, Outbox, bucket_of
from tarloom.sharding.boundaries import Sized
from tarloom.transforms.ledger import Ledger
from tarloom.transforms.step import Step

T = TypeVar("T")

MEMBERS: Codec[Member] = Codec(Member)
SAMPLES: Codec[Sample] = Codec(Sample)
SIZED: Codec[Sized] = Codec(Sized)


class Sender(Step, Generic[T]):
    """A step whose main output is the packs of its outbox."""

    def __init__(self, codec: Codec[T], ledger: Ledger, tag: int = 0) -> None:
        self._codec, self._spill, self._tag = codec, ledger.workspace.spill, tag

    def start(self) -> None:
        self.outbox = Outbox(self._codec, self._spill, self._tag)

    def flush(self) -> Iterable[Any]:
        return self.outbox.drain()


class SendSamples(Sender[Sample]):
    """Samples, to the buckets of their ids."""

    def __init__(self, buckets: int, ledger: Ledger) -> None:
        super().__init__(SAMPLES, ledger)
        self._buckets = buckets

    def process(self, sample: Sample) -> list[Keyed] | None:
        return self.outbox.add(bucket_of(sample.id, self._buckets), sample, 1 + len(sample.members))


def flattened(label: str, collections: Sequence[PCollection[T]]) -> PCollection[T]:
    return collections[0] if len(collections) == 1 else collections | label >> beam.Flatten()


def grouped(label: str, *packs: PCollection[Keyed]) -> PCollection[Group]:
    groups: PCollection[Group] = flattened(f"Gather{label}", packs) | f"GroupBy{label}" >> beam.GroupByKey()
    return groups


def start(pipeline: beam.Pipeline | PBegin, label: str) -> PCollection[bytes]:
    """One element, for a step that runs once."""
    impulse: PCollection[bytes] = pipeline | f"Start{label}" >> beam.Impulse()
    return impulse


def listed(
    pipeline: beam.Pipeline | PBegin, label: str, tasks: Sequence[T], size: Callable[[T], int]
) -> PCollection[Keyed]:
    """Tasks for `spread`. The local runner deals keys out in turn, so the largest go first."""
    ordered = sorted(tasks, key=size, reverse=True)
    keyed = [(str(number), (0, pickle.dumps(task))) for number, task in enumerate(ordered)]
    packs: PCollection[Keyed] = start(pipeline, label) | f"List{label}" >> beam.ParDo(_Emit(keyed)).with_output_types(
        Keyed
    )
    return packs


def spread(label: str, makes: type[T], *tasks: PCollection[Keyed]) -> PCollection[T]:
    """Break fusion, so that each task can go to another worker."""
    each: PCollection[T] = grouped(label, *tasks) | f"Each{label}" >> beam.FlatMap(_tasks_in).with_output_types(makes)
    return each


class _Emit(beam.DoFn):
    def __init__(self, elements: list[Keyed]) -> None:
        self._elements = elements

    def process(self, _: Any) -> Iterator[Any]:
        yield from self._elements


def _tasks_in(group: Any) -> Iterator[Any]:
    return (pickle.loads(data) for _, data in group[1])
