"""`LoadSamples`: samples as dicts of Python values."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from apache_beam.pvalue import PCollection, TaggedOutput

from tarloom import columns, packing
from tarloom.batches import SampleBatch
from tarloom.dataset.reader import Values
from tarloom.errors import DataError
from tarloom.samples.loading import load
from tarloom.samples.unchanged import hash_loaded
from tarloom.specs.map import LoadOptions
from tarloom.transforms.account import Samples
from tarloom.transforms.branch import Branch
from tarloom.transforms.ledger import Ledger
from tarloom.transforms.step import Step, Transform
from tarloom.wording import quote

_MEMBERS_AT_ONCE = 20_000


class LoadSamples(Transform[Samples, PCollection[Values]]):
    """Reads and decodes payloads. A dict has a key for each field, the id as `id` and `__key__`, and any `__split__`.

    `fields` names the only ones to read, and without `decode` they stay bytes. A later `WriteShards` keeps the bytes of
    the others, and of each value that is unchanged. Put this after `ValidateShapes`: a sample with a fault is an error
    here. It unpickles nothing.
    """

    def __init__(
        self,
        *,
        fields: Sequence[str] | None = None,
        decode: bool = True,
        ledger: Ledger | None = None,
    ) -> None:
        super().__init__()
        self._options, self._ledger = LoadOptions.of({"fields": fields, "decode": decode}), ledger

    def expand(self, samples: Samples) -> PCollection[Values]:
        branch = Branch(samples, self._ledger)
        branch.posting.fields = {}  # The steps that follow may change any shape.
        load_fn = _LoadFn(self._options)
        dicts, branch.posting.loaded = branch.apply(branch.input(SampleBatch), "Load", load_fn, Any, loaded=SampleBatch)
        return branch.plain_output(dicts)


class _LoadFn(Step):
    def __init__(self, options: LoadOptions) -> None:
        self._options = options

    def process(self, samples: SampleBatch) -> Iterator[Any]:
        if faulty := samples.filter(samples.is_faulty):
            id, fault = columns.text(faulty["id"][0].as_py()), packing.unpack_fault(faulty["fault"][0].as_py())
            raise DataError(f"Sample {quote(id)}: {fault.detail}. Put ValidateShapes before LoadSamples.")
        ordered = samples.take(np.argsort(samples.numbers("position"), kind="stable"))  # Neighbours share their reads.
        for part in ordered.slices(ordered.numbers("count"), _MEMBERS_AT_ONCE):
            hashes = []
            for sample in load(part, self._options):
                if sample.error:
                    raise DataError(f"Sample {quote(sample.id)}: {sample.error}")
                self.stats.counts["samples_loaded"] += 1
                hashes.append(hash_loaded(sample, self._options.decode))  # First, since a step may change the values.
                yield sample.as_dict(sample.values, with_split=True)
            yield TaggedOutput("loaded", part.with_columns(value_hashes=columns.binary(hashes)))
