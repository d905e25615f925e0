"""Every shuffle is the same: `Step.send`, then `group_by_key` over text keys and encoded batches, then a `Gather`."""

import pickle
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, ClassVar, TypeVar

import apache_beam as beam
from apache_beam.pvalue import PBegin, PCollection

from tarloom.batches import Batch
from tarloom.runtime.shuffle import Group, Keyed, gather, partition_count
from tarloom.transforms.step import Step, UntypedDoFn

T = TypeVar("T")


OTHER_SIDE = 1


class SendFn(Step):
    """Sends batches to the partitions of their values in one column. Its side input is `Branch.partition_count`."""

    def __init__(self, column: str, side: int = 0) -> None:
        self._column, self._side = column, side

    def process(self, rows: Batch, partitions: int) -> list[Keyed]:
        return self.send_by(self._column, rows, partitions, side=self._side)


class Gather(Step):
    """The step after a shuffle. It gets all rows of one key, as one batch for each side."""

    sides: ClassVar[tuple[type[Batch], ...]]
    """The kind of batch that each side sends."""
    gathered: Callable[..., Iterable[Any]]
    """Takes a batch for each side, or None for a side that sent no row to this key, and then the side inputs."""
    key: str

    @property
    def partitions(self) -> int:
        """How many partitions the shuffle has, if its rows came from `send_by`."""
        return partition_count(self.key)

    def process(self, group: Group, *side_inputs: Any) -> Iterable[Any]:
        self.key, values = group
        return self.gathered(*(gather(values, kind, side) for side, kind in enumerate(self.sides)), *side_inputs)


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
    pipeline: beam.Pipeline | PBegin, label: str, tasks: Callable[[], Iterable[T]], size: Callable[[T], int]
) -> PCollection[Keyed]:
    """Give each task a key of its own. A worker calls `tasks`, so a `StoredList` behind it stays out of the graph."""
    elements: PCollection[Keyed] = impulse(pipeline, label) | f"List{label}" >> beam.ParDo(_ListFn(tasks, size))
    elements.element_type = beam.typehints.typehints.normalize(Keyed)
    return elements


class _ListFn(UntypedDoFn):
    def __init__(self, tasks: Callable[[], Iterable[T]], size: Callable[[T], int]) -> None:
        self._tasks, self._size = tasks, size

    def process(self, _: bytes) -> Iterator[Keyed]:
        # The local runner deals keys out in turn, so the largest go first.
        for number, task in enumerate(sorted(self._tasks(), key=self._size, reverse=True)):
            yield as_task(str(number), task)
