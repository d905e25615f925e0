"""What the graph before a transform says of its input: which reads it comes from, and whether its ids are unique."""

from collections.abc import Iterator
from typing import Any

from apache_beam.pvalue import PCollection
from msgspec.structs import replace

from tarloom.model import CHUNK_SHIFT, Member, Sample
from tarloom.transforms.ledger import Ledger
from tarloom.transforms.read_chunks import ReadChunks
from tarloom.transforms.step import Step, Transform


def _maker(elements: Any) -> Any:
    """Return the innermost applied transform of tarloom's that made these elements, or None."""
    applied = elements.producer
    while applied is not None and not isinstance(applied.transform, Transform):
        applied = applied.parent
    return applied


def comes_straight_from(elements: PCollection[Any], kind: type) -> bool:
    """Whether only tarloom's own transforms lie between one of this kind and the elements. They repeat no sample."""
    applied = _maker(elements)
    while applied is not None and not isinstance(applied.transform, kind):
        applied = _maker(applied.inputs[0]) if len(applied.inputs) == 1 else None
    return applied is not None


def _reads(elements: PCollection[Any]) -> list[ReadChunks]:
    reads, seen, waiting = set(), set(), [elements]
    while waiting:
        current = waiting.pop()
        if current.producer is None or current.producer in seen:
            continue
        seen.add(current.producer)
        if (applied := _maker(current)) and isinstance(applied.transform, ReadChunks):
            reads.add(applied.transform)
        else:
            waiting += current.producer.inputs
    return sorted(reads, key=lambda read: read.number)


def order_by_read(elements: PCollection[Any], makes: Any, ledger: Ledger) -> PCollection[Any]:
    """Put the members or samples of several reads in the order in which the reads were applied."""
    reads = _reads(elements)
    if len(reads) < 2:
        return elements
    numbers: dict[tuple[str, int], int] = {}
    for read in reads:
        for chunk in read.chunks:
            numbers.setdefault((chunk.url, chunk.index), len(numbers))
    return ledger.apply(elements, "OrderByRead", _Renumber(numbers), makes)[0]


class _Renumber(Step):
    """Each read numbers its chunks from 0. This gives positions that count the chunks of all reads."""

    def __init__(self, numbers: dict[tuple[str, int], int]) -> None:
        self._numbers = numbers

    def process(self, element: Any) -> Iterator[Any]:
        if isinstance(element, Member):
            yield replace(element, position=self._position(element))
        elif isinstance(element, Sample):
            yield replace(element, position=min(map(self._position, element.entries), default=element.position))
        else:
            yield element

    def _position(self, member: Member) -> int:
        number = self._numbers.get((member.chunk.url, member.chunk.index)) if member.chunk else None
        if number is None or member.position < 0:
            return member.position
        return number << CHUNK_SHIFT | member.position % (1 << CHUNK_SHIFT)
