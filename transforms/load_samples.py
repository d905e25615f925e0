"""`LoadSamples`: samples as dicts of Python values."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from apache_beam.pvalue import PCollection

from tarloom.dataset.reader import Values
from tarloom.errors import DataError
from tarloom.model import Sample
from tarloom.samples.values import load
from tarloom.transforms.ledger import Ledger
from tarloom.transforms.step import Step, Transform
from tarloom.wording import quote

_BATCH_BYTES = 64 << 20


class LoadSamples(Transform[PCollection[Sample], PCollection[Values]]):
    """Reads and decodes payloads. A dict has a key for each field, the id as `id` and `__key__`, and any `__split__`.

    Put it after `ValidateShapes`: a sample with a fault is an error here. It unpickles nothing.
    """

    def expand(self, samples: PCollection[Sample]) -> PCollection[Values]:
        return Ledger().apply(samples, "Load", _Load(), Any)[0]


class Loader(Step):
    """Loads samples in batches, so that neighbours in a chunk share their reads."""

    @abstractmethod
    def loaded(self, sample: Sample, decode: Callable[[], Values]) -> Iterable[Any]:
        """The outputs for one sample."""

    def start(self) -> None:
        self._batch: list[Sample] = []
        self._size = 0

    def process(self, sample: Sample) -> Iterable[Any]:
        self._batch.append(sample)
        self._size += sum(member.size + 512 for member in sample.members)
        return self._load_batch() if self._size >= _BATCH_BYTES else ()

    def flush(self) -> Iterable[Any]:
        return self._load_batch()

    def _load_batch(self) -> Iterator[Any]:
        batch, self._batch, self._size = sorted(self._batch, key=lambda sample: sample.position), [], 0
        for sample, decode in zip(batch, load(batch), strict=True):
            self.stats.counts["samples_loaded"] += 1
            yield from self.loaded(sample, decode)


class _Load(Loader):
    def loaded(self, sample: Sample, decode: Callable[[], Values]) -> Iterable[Values]:
        if sample.fault:
            raise DataError(f"Sample {quote(sample.id)}: {sample.fault.detail}. Put ValidateShapes before LoadSamples.")
        return (decode() | ({"__split__": sample.split} if sample.split else {}),)
