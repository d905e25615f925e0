"""What a job has seen, as a summary that merges in any order and does not grow with the samples."""

import functools
import time
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal, Self

from msgspec import Struct
from msgspec.structs import replace

from tarloom.model import Reject, Sample

MAX_EXAMPLES = 5
MAX_FIELDS = 1000
MAX_PREVIEWS = 6
MAX_VARIANTS = 100


class ChunkNote(Struct, frozen=True, order=True):
    chunk: str
    offset: int
    kind: Literal["damage", "trailing", "empty"]
    detail: str


@dataclass
class FieldSummary:
    """One field, over all samples that are written."""

    samples: int = 0
    size: int = 0
    types: set[str] = field(default_factory=set)
    exts: set[str] = field(default_factory=set)
    dtypes: set[str] = field(default_factory=set)
    shapes: dict[int, tuple[int | None, ...]] = field(default_factory=dict)
    """By rank; None where the size varies."""
    labels: set[str] = field(default_factory=set)

    def add_shape(self, shape: tuple[int | None, ...]) -> None:
        known = self.shapes.setdefault(len(shape), shape)
        self.shapes[len(shape)] = tuple(a if a == b else None for a, b in zip(known, shape, strict=True))

    def merge(self, other: "FieldSummary") -> None:
        self.samples += other.samples
        self.size += other.size
        self.types |= other.types
        self.exts = set(sorted(self.exts | other.exts)[:MAX_VARIANTS])
        self.dtypes = set(sorted(self.dtypes | other.dtypes)[:MAX_VARIANTS])
        self.labels |= other.labels
        for shape in other.shapes.values():
            self.add_shape(shape)


def histogram_bin(value: int) -> int:
    """The value with its six leading bits: exact up to 63, and within 3% above."""
    dropped = max(0, value.bit_length() - 6)
    return value >> dropped << dropped


@dataclass
class Stats:
    counts: Counter[str] = field(default_factory=Counter)
    """Also the job's Beam counters."""
    topics: defaultdict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """Counts by kind within a topic, such as skipped members by reason."""
    examples: dict[tuple[str, str], list[str]] = field(default_factory=dict)
    """The first few in sort order, by topic and kind."""
    histograms: defaultdict[str, Counter[int]] = field(default_factory=lambda: defaultdict(Counter))
    fields: dict[str, FieldSummary] = field(default_factory=dict)
    notes: list[ChunkNote] = field(default_factory=list)
    rejects: dict[str, list[Reject]] = field(default_factory=dict)
    """Examples by reason."""
    previews: list[Sample] = field(default_factory=list)
    times: dict[str, tuple[float, float]] = field(default_factory=dict)
    """When each stage was first and last at work."""

    @classmethod
    def sum(cls, all_stats: Iterable["Stats"]) -> Self:
        return functools.reduce(cls.merge, all_stats, cls())

    def note(self, topic: str, kind: str, example: str | None = None, count: int = 1) -> None:
        self.topics[topic][kind] += count
        if example is not None:
            known = self.examples.get((topic, kind))
            if known is None or len(known) < MAX_EXAMPLES or example < known[-1]:
                self.add_examples(topic, kind, [example[:300]])

    def add_examples(self, topic: str, kind: str, examples: Iterable[str]) -> None:
        self.examples[topic, kind] = sorted({*self.examples.get((topic, kind), ()), *examples})[:MAX_EXAMPLES]

    def skip(self, reason: str, name: str) -> None:
        self.counts["members_skipped"] += 1
        self.note("skipped", reason, name)

    def warn(self, message: str, example: str | None = None) -> None:
        self.note("warnings", message, example)

    def reject(self, reject: Reject) -> None:
        self.counts["samples_rejected"] += 1
        self.counts["members_rejected"] += len(reject.members)
        self.note("rejected", reject.reason)
        self._add_rejects(reject.reason, [replace(reject, members=reject.members[:MAX_EXAMPLES])])

    def filter_out(self, sample: Sample, by: str) -> None:
        self.counts["samples_filtered"] += 1
        self.counts["members_filtered"] += len(sample.entries)
        self.note("filtered", by)

    def add_previews(self, samples: Iterable[Sample]) -> None:
        self.previews = sorted([*self.previews, *samples], key=lambda s: (s.position, s.id))[:MAX_PREVIEWS]

    def add_time(self, stage: str, start: float, end: float | None = None) -> None:
        end = time.time() if end is None else end
        first, last = self.times.get(stage, (start, end))
        self.times[stage] = min(first, start), max(last, end)

    def add_fields(self, fields: dict[str, FieldSummary]) -> None:
        for name, summary in fields.items():
            self.fields.setdefault(name, FieldSummary()).merge(summary)
        # One more than the most, to show that there were more.
        for name in sorted(self.fields)[MAX_FIELDS + 1 :]:
            del self.fields[name]

    def _add_rejects(self, reason: str, rejects: list[Reject]) -> None:
        self.rejects[reason] = sorted([*self.rejects.get(reason, ()), *rejects], key=lambda r: r.id)[:MAX_EXAMPLES]

    def merge(self, other: "Stats") -> Self:
        self.counts.update(other.counts)
        for topic, counts in other.topics.items():
            self.topics[topic].update(counts)
        for (topic, kind), examples in other.examples.items():
            self.add_examples(topic, kind, examples)
        for name, bins in other.histograms.items():
            self.histograms[name].update(bins)
        for reason, rejects in other.rejects.items():
            self._add_rejects(reason, rejects)
        for stage, (start, end) in other.times.items():
            self.add_time(stage, start, end)
        self.add_fields(other.fields)
        self.add_previews(other.previews)
        self.notes += other.notes
        return self
