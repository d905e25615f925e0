"""What all of tarloom's transforms and DoFns share."""

import time
from collections.abc import Iterable, Iterator
from typing import Any, Generic, TypeVar

import apache_beam as beam
from apache_beam.metrics.metric import Metrics
from apache_beam.pvalue import TaggedOutput
from apache_beam.transforms.window import GlobalWindows
from apache_beam.typehints.decorators import IOTypeHints

from tarloom.batches import SampleBatch
from tarloom.runtime.stats import Stats
from tarloom.samples.rejects import reject

InputT = TypeVar("InputT")
OutputT = TypeVar("OutputT")

NAMESPACE = "tarloom"
STATS = "stats"
REJECTS = "rejects"


class Transform(beam.PTransform[InputT, OutputT], Generic[InputT, OutputT]):
    def default_type_hints(self) -> IOTypeHints:
        # Element types are set where each PCollection is made. Beam would warn of annotations it cannot read.
        return IOTypeHints.empty()


class UntypedDoFn(beam.DoFn):
    """A DoFn whose caller sets the output type. Beam's guess from bytecode would take a sixth of a small job's time."""

    def default_type_hints(self) -> IOTypeHints:
        return IOTypeHints.empty()

    def infer_output_type(self, input_type: Any) -> Any:
        return Any


class Step(UntypedDoFn):
    """A DoFn that keeps stats for each bundle. They go to a side output, and their counts to Beam counters."""

    stage: str | None = None
    """The name under which the report shows this step's time."""

    def start_bundle(self) -> None:
        self.stats = Stats()
        self._started = time.time()
        self.start()

    def start(self) -> None:
        """Make the bundle's state."""

    def flush(self) -> Iterable[Any]:
        """Return the outputs that were held back until the bundle's end."""
        return ()

    def reject(self, samples: SampleBatch) -> Iterator[Any]:
        """Count samples with faults as rejected, and yield them for the output `rejects`."""
        self.stats.count_by_source(samples, "rejected")
        return (TaggedOutput(REJECTS, rejects) for rejects in reject(samples, self.stats))

    def finish_bundle(self) -> Iterator[Any]:
        for output in self.flush():
            if isinstance(output, TaggedOutput):
                yield TaggedOutput(output.tag, GlobalWindows.windowed_value(output.value))
            else:
                yield GlobalWindows.windowed_value(output)
        for name, count in self.stats.counts.items():
            Metrics.counter(NAMESPACE, name).inc(count)
        if self.stage and self.stats.counts:
            self.stats.add_time(self.stage, self._started)
        yield TaggedOutput(STATS, GlobalWindows.windowed_value(self.stats))
