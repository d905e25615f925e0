"""`RegroupById`: one `Sample` for each id, across all chunks."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, Self, get_args

import numpy as np
from apache_beam.pvalue import AsIter, AsSingleton, TaggedOutput

from tarloom import columns
from tarloom.batches import MemberBatch, SampleBatch
from tarloom.errors import ConfigError
from tarloom.model import CHUNK_SHIFT
from tarloom.runtime.partitions import Found
from tarloom.runtime.shuffle import Keyed, decode
from tarloom.samples.named_splits import EarlierSplits, SplitCensus, with_named_splits
from tarloom.samples.regroup import regroup
from tarloom.sources.dotted_names import DotCensus
from tarloom.sources.split_names import SplitPath
from tarloom.specs import OnDuplicate
from tarloom.transforms.account import Members, Samples, account_of
from tarloom.transforms.branch import Branch
from tarloom.transforms.ledger import Ledger
from tarloom.transforms.order_reads import order_reads
from tarloom.transforms.shuffle import Gather, flatten, group_by_key, impulse
from tarloom.transforms.step import Step, Transform

_MAX_BYTES = 4 << 20
_MAX_JOINED = 64


class RegroupById(Transform[Members, Samples]):
    """A `GroupByKey` over hash partitions of the id. Only references move.

    A sample with two members of one field gets a fault, unless `on_duplicate` is `first`, `last` or `fail`.
    Samples get the splits that their files and folders are named for, unless `named_splits` is false.
    """

    def __init__(
        self, on_duplicate: OnDuplicate = "reject", *, named_splits: bool = True, ledger: Ledger | None = None
    ) -> None:
        super().__init__()
        if on_duplicate not in get_args(OnDuplicate):
            raise ConfigError(f"on_duplicate can be reject, first, last or fail, not {on_duplicate!r}")
        self._on_duplicate, self._named_splits, self._ledger = on_duplicate, named_splits, ledger
        self._earlier: EarlierSplits | None = None

    def with_earlier_splits(self, earlier: EarlierSplits | None) -> Self:
        """For an append: judge the names of splits together with those that the dataset has."""
        self._earlier = earlier
        return self

    def expand(self, members: Members) -> Samples:
        branch, held, found = Branch(members, self._ledger), [], []
        scans = [posting.scan.settings for posting in account_of(members) if posting.scan]
        # With `fields`, the user has said which text between the dots is a field.
        cuts_at_dots = bool(scans) and not any(s.naming.pattern or s.naming.regex or s.fields for s in scans)
        # Each part is held on its own, since a runner may keep what it flattens in memory.
        for number, part in enumerate(branch.input_parts(MemberBatch)):
            ordered = order_reads(part, branch, f"OrderReads{number}")
            hold = _HoldFn(self._named_splits, cuts_at_dots)
            own, own_found = branch.apply(ordered, f"Hold{number}", hold, Keyed, found=_Seen)
            held.append(own)
            found.append(AsIter(own_found))
        start = impulse(members.pipeline, "Sum")
        branch.posting.found, splits = branch.apply(
            start, "SumFound", _SumFn(self._earlier), Found, *found, splits=dict[SplitPath, str]
        )
        (sent,) = branch.apply(flatten("Held", held), "Send", _SendFn(), Keyed, branch.partition_count())
        join = _RegroupFn(self._on_duplicate, self._named_splits)
        (samples,) = branch.apply(group_by_key("Id", sent), "Regroup", join, SampleBatch, AsSingleton(splits))
        return branch.output(SampleBatch, samples, has_unique_ids=True)


@dataclass
class _Seen:
    """What must be known of all members before any becomes part of a sample."""

    found: Found = field(default_factory=Found)
    splits: SplitCensus = field(default_factory=SplitCensus)
    dots: DotCensus = field(default_factory=DotCensus)


class _HoldFn(Step):
    """Keeps the members until all are found, since their number decides that of the partitions."""

    def __init__(self, named_splits: bool, cuts_at_dots: bool) -> None:
        self._named_splits, self._cuts_at_dots = named_splits, cuts_at_dots

    def start(self) -> None:
        self._seen = _Seen()

    def process(self, members: MemberBatch) -> list[Keyed]:
        longest = int((members.numbers("position") % (1 << CHUNK_SHIFT)).max(initial=0))
        self._seen.found = Found.sum([self._seen.found, Found(members.nbytes, longest)])
        if self._named_splits:
            self._seen.splits.add(members)
        if self._cuts_at_dots:
            self._seen.dots.add(members)
        return self.send(members, np.zeros(len(members), np.int64))

    def flush(self) -> Iterator[Any]:
        yield TaggedOutput("found", self._seen)


class _SumFn(Step):
    has_stats = False

    def __init__(self, earlier: EarlierSplits | None) -> None:
        self._earlier = earlier

    def process(self, _: bytes, *parts: Iterable[_Seen]) -> Iterator[Any]:
        total = _Seen()
        for seen in itertools.chain(*parts):
            total.found = Found.sum([total.found, seen.found])
            total.splits.merge(seen.splits)
            total.dots.merge(seen.dots)
        total.dots.check()
        yield TaggedOutput("splits", total.splits.splits(self._earlier))
        yield total.found


class _SendFn(Step):
    def process(self, held: Keyed, partitions: int) -> list[Keyed]:
        _, (_, data) = held
        return self.send_by("id", decode(MemberBatch, data), partitions)


class _RegroupFn(Gather):
    stage = "regroup and check"
    sides = (MemberBatch,)

    def __init__(self, on_duplicate: OnDuplicate, named_splits: bool) -> None:
        self._on_duplicate, self._named_splits = on_duplicate, named_splits

    def start(self) -> None:
        self._held: list[MemberBatch] = []

    def gathered(self, members: MemberBatch, splits: dict[SplitPath, str]) -> Iterable[SampleBatch]:
        self._splits = splits
        # Large payloads make partitions of few members. Those are joined, since each batch has a fixed cost.
        self._held.append(members)
        return self.flush() if len(self._held) >= _MAX_JOINED or sum(b.nbytes for b in self._held) >= _MAX_BYTES else ()

    def flush(self) -> Iterator[SampleBatch]:
        held, self._held = self._held, []
        if not held:
            return
        samples = regroup(MemberBatch.concat(held), self._on_duplicate, self.stats)
        if self._named_splits:
            samples = with_named_splits(samples, self._splits)
        self.stats.counts["samples_regrouped"] += len(samples)
        # Later steps make several copies of the values that they read.
        yield from samples.slices(samples.sums(columns.lengths(samples.members["value"])), _MAX_BYTES)
