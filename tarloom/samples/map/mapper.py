"""Maps units of samples: reads ahead of the function, stores its results, and reuses those that are stored."""

import itertools
import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np

from tarloom.batches import SampleBatch
from tarloom.runtime.progress import MAP, MAP_REUSED, Meter
from tarloom.runtime.stats import Stats
from tarloom.samples.loading import Loaded, load
from tarloom.samples.map.apply import apply_results, failed_rows
from tarloom.samples.map.caller import Caller, Replies
from tarloom.samples.map.checkpoints import Checkpoint, Checkpoints
from tarloom.samples.map.results import Outcome
from tarloom.samples.values import BLOCK_BYTES
from tarloom.specs.map import MapOptions

_CHECKPOINT_SECONDS = 10
_MIN_CALLS_AHEAD = 2
_MAX_SAMPLES_AHEAD, _MAX_BYTES_AHEAD = 64, 16 << 20
"""Past the minimum. With many small calls in the queue, the two threads seldom have to take turns."""


@dataclass
class _Unit:
    """A unit at work. Its samples before `start` are stored."""

    name: str
    samples: SampleBatch
    start: int = 0
    checkpoint: Checkpoint = field(default_factory=Checkpoint)


@dataclass
class Mapper:
    """One bundle's work. The queue of calls stays filled from one unit to the next, so results come late."""

    caller: Caller
    options: MapOptions
    checkpoints: Checkpoints
    inferred_types: frozenset[str]
    stats: Stats
    meter: Meter

    def __post_init__(self) -> None:
        self._replies = Replies()
        self._queued: deque[tuple[_Unit, int]] = deque()
        """The unit and the bytes of each call."""
        self._queued_bytes = 0
        self._stored_at = time.monotonic()

    def map(self, name: str, samples: SampleBatch) -> Iterator[SampleBatch]:
        """Start on a unit, and yield the results that are done. `name` is the same only for the same samples."""
        unit = _Unit(name, samples)
        while unit.start < len(samples) and (stored := self.checkpoints.load(name, unit.start)):
            yield from self._reuse(unit, stored)
        if unit.start == len(samples):
            return
        batch_size = self.options.batch_size or 1
        max_calls = max(_MIN_CALLS_AHEAD, min(_MAX_SAMPLES_AHEAD, len(samples) // 4) // batch_size)
        loaded = load(samples.slice(unit.start, len(samples)), self.options)
        while batch := list(itertools.islice(loaded, batch_size)):
            while self._must_collect(max_calls):
                yield from self._collect()
            size = sum(map(_size_of, batch))
            self._queued.append((unit, size))
            self._queued_bytes += size
            self.caller.submit(batch, self._replies)

    def finish(self) -> Iterator[SampleBatch]:
        """Yield all results that are still to come."""
        while self._queued:
            yield from self._collect()
        self.meter.flush()

    def call(self, samples: list[Loaded]) -> list[Outcome]:
        """Make one call and wait for it. No other may be queued."""
        self.caller.submit(samples, self._replies)
        return self._next_outcomes()

    def _must_collect(self, max_calls: int) -> bool:
        count = len(self._queued)
        is_full = count >= max_calls or (count >= _MIN_CALLS_AHEAD and self._queued_bytes > _MAX_BYTES_AHEAD)
        return is_full or not self._replies.empty()

    def _next_outcomes(self) -> list[Outcome]:
        call = self.caller.wait(self._replies)
        if call.error:
            self.stats.warn("map raised for whole batches, but for none of their samples in smaller ones", call.error)
        self.stats.counts["samples_loaded"] += len(call.outcomes)
        return call.outcomes

    def _collect(self) -> Iterator[SampleBatch]:
        outcomes, (unit, size) = self._next_outcomes(), self._queued.popleft()
        self._queued_bytes -= size
        self.meter.add(MAP, len(outcomes))
        checkpoint = unit.checkpoint
        checkpoint.outcomes += map(checkpoint.take_payloads, outcomes)
        is_whole = unit.start + len(checkpoint.outcomes) == len(unit.samples)
        if is_whole or len(checkpoint.block) >= BLOCK_BYTES or time.monotonic() > self._stored_at + _CHECKPOINT_SECONDS:
            self.checkpoints.store(unit.name, unit.start, checkpoint)
            unit.checkpoint, self._stored_at = Checkpoint(), time.monotonic()
            yield self._advance(unit, checkpoint)

    def _reuse(self, unit: _Unit, stored: Checkpoint) -> Iterator[SampleBatch]:
        """Take a stored checkpoint. The samples that failed are tried again, since the cause may have passed."""
        failed = failed_rows(stored.outcomes)
        self.stats.counts["samples_reused"] += len(stored.outcomes) - len(failed)
        self.meter.add(MAP_REUSED, len(stored.outcomes) - len(failed))
        if failed:
            yield from self.finish()
            loaded = load(unit.samples.take(unit.start + np.array(failed)), self.options)
            for _, group in itertools.groupby(failed, lambda row: row // (self.options.batch_size or 1)):
                rows = list(group)
                for row, outcome in zip(rows, self.call(list(itertools.islice(loaded, len(rows)))), strict=True):
                    stored.outcomes[row] = stored.take_payloads(outcome)
                self.meter.add(MAP, len(rows))
            if failed_rows(stored.outcomes) != failed:
                self.checkpoints.store(unit.name, unit.start, stored)
        yield self._advance(unit, stored)

    def _advance(self, unit: _Unit, checkpoint: Checkpoint) -> SampleBatch:
        samples = unit.samples.slice(unit.start, unit.start + len(checkpoint.outcomes))
        unit.start += len(samples)
        return apply_results(samples, checkpoint, self.inferred_types, self.stats)


def _size_of(sample: Loaded) -> int:
    """Return about how much memory a sample's values take."""
    return sum([getattr(sample.values.get(name), "nbytes", len(data)) for name, data in sample.payloads.items()])
