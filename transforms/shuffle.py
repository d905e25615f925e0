"""Every shuffle is a `GroupByKey` over text keys and encoded batches."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import apache_beam as beam
from apache_beam.pvalue import PBegin, PCollection

from tarloom.batches import Batch
from tarloom.runtime.shuffle import Group, Keyed, ShuffleBuffer, partitions_of
from tarloom.runtime.stored_list import store_if_long
from tarloom.runtime.workspace import Workspace
from tarloom.transforms.step import Step, UntypedDoFn

T = TypeVar("T")


class Sender(Step):
    """A step whose main output comes from its shuffle buffer."""

    def __init__(self, spill: str | None, tag: int = 0) -> None:
        self._spill, self._tag = spill, tag

    def start(self) -> None:
        self.buffer = ShuffleBuffer(self._spill, self._tag)

    def flush(self) -> Iterable[Any]:
        return self.buffer.drain()


class PartitionSender(Sender):
    """Sends rows to the partitions of their values in one column. Its side input is `Branch.partition_count`."""

    def __init__(self, column: str, spill: str | None, tag: int = 0) -> None:
        super().__init__(spill, tag)
        self._column = column

    def process(self, batch: Any, partitions: int) -> Iterable[Any]:
        return self.send(batch, partitions)

    def send(self, batch: Batch, partitions: int) -> list[Keyed]:
        return self.buffer.add(batch, partitions_of(batch[self._column], partitions))


def flatten(label: str, collections: Sequence[PCollection[T]]) -> PCollection[T]:
    return collections[0] if len(collections) == 1 else collections | label >> beam.Flatten()


def group_by_key(label: str, *elements: PCollection[Keyed]) -> PCollection[Group]:
    groups: PCollection[Group] = flatten(f"Gather{label}", elements) | f"GroupBy{label}" >> beam.GroupByKey()
    return groups


def impulse(pipeline: beam.Pipeline | PBegin, label: str) -> PCollection[bytes]:
    """Return one element, for a step that runs once."""
    element: PCollection[bytes] = pipeline | f"Start{label}" >> beam.Impulse()
    return element


def as_task(key: str, task: object) -> Keyed:
    return key, (0, pickle.dumps(task))


def tasks_in(group: Group) -> Iterator[Any]:
    return (pickle.loads(data) for _, data in group[1])


def create_tasks(
    pipeline: beam.Pipeline | PBegin,
    label: str,
    tasks: Sequence[T],
    size: Callable[[T], int],
    workspace: Workspace | None = None,
) -> PCollection[Keyed]:
    """Give each task a key of its own. The local runner deals keys out in turn, so the largest go first."""
    keyed = [as_task(str(number), task) for number, task in enumerate(sorted(tasks, key=size, reverse=True))]
    emit = _Emit(store_if_long(keyed, workspace) if workspace else keyed)
    elements: PCollection[Keyed] = impulse(pipeline, label) | f"List{label}" >> beam.ParDo(emit)
    elements.element_type = beam.typehints.typehints.normalize(Keyed)
    return elements


class _Emit(UntypedDoFn):
    def __init__(self, elements: Sequence[Keyed]) -> None:
        self._elements = elements

    def process(self, _: Any) -> Iterator[Any]:
        yield from self._elements
