"""The steps of `add-fields`: a dataset's samples come in, and their new members go to companions and shards."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow.compute as pc
from apache_beam.pvalue import PBegin, PCollection, TaggedOutput

from tarloom import columns
from tarloom.batches import SampleBatch
from tarloom.columns import Array
from tarloom.fields.spec import Fields
from tarloom.model import CHUNK_SHIFT, Chunk, Shard
from tarloom.operations.add_fields import Failures
from tarloom.operations.line_up import LinedUp, ShardEditor
from tarloom.operations.new_members import (
    marked_as_old,
    new_members_only,
    unmarked,
    validated,
    with_given,
    with_hidden,
    with_input,
)
from tarloom.operations.new_samples import NewSamples
from tarloom.operations.passes import failed_ids
from tarloom.operations.rows import Outline
from tarloom.runtime.shuffle import Group, Keyed
from tarloom.samples.rejects import RejectBatch
from tarloom.samples.validate import Validator
from tarloom.sharding.measure import slimmed
from tarloom.sources.settings import Needs
from tarloom.specs import OutputSpec
from tarloom.specs.buckets import BucketSpec
from tarloom.storage.folder import Folder
from tarloom.transaction.plan import Planner
from tarloom.transforms.account import account_of
from tarloom.transforms.branch import Branch
from tarloom.transforms.cut_shards import unwritten_fields
from tarloom.transforms.explode_members import ExplodeMembers
from tarloom.transforms.ledger import Ledger
from tarloom.transforms.probe import probe_if_needed
from tarloom.transforms.read_chunks import ReadChunks
from tarloom.transforms.regroup_by_id import RegroupById
from tarloom.transforms.shuffle import Gather, flatten, group_by_key
from tarloom.transforms.step import Step, Transform
from tarloom.transforms.stored.by_shard import STORED, ShardFn, by_shard
from tarloom.transforms.stored.shards import OldSamples, shards_in
from tarloom.transforms.write_shards import new_samples
from tarloom.transforms.write_version import staging_for, write_version

Samples = PCollection[SampleBatch]


class ReadOldRows(Transform[PBegin, Samples]):
    """Gives the samples of some shards from the index, with the values in `needs` and without payloads.

    Here and in `ReadOldSamples`, a sample's position starts with its shard's number.
    """

    def __init__(self, old: OldSamples, numbers: Sequence[int], needs: Needs, ledger: Ledger) -> None:
        super().__init__()
        self._old, self._numbers, self._needs, self._ledger = old, numbers, needs, ledger

    def expand(self, begin: PBegin) -> Samples:
        branch = Branch(begin, self._ledger)
        shards = self._old.shard_tasks(begin.pipeline, branch, self._numbers)
        (samples,) = branch.apply(shards, "Read", _ReadRowsFn(self._old.outline, self._needs), SampleBatch)
        return branch.output(SampleBatch, samples, has_unique_ids=True)


class _ReadRowsFn(Step):
    def __init__(self, dataset: Outline, needs: Needs) -> None:
        self._dataset, self._needs = dataset, needs

    def process(self, group: Group) -> Iterator[SampleBatch]:
        for number, shard in shards_in(group):
            for samples in self._dataset.rows(shard, self._needs):
                bare = samples.without("start", "stop").with_members(samples.members.without("form"))
                bare = bare.with_columns(split=columns.repeated(shard.split.encode(), len(bare)))
                yield marked_as_old(bare, number << CHUNK_SHIFT | samples.numbers("position"))


class ReadOldSamples(Transform[PBegin, Samples]):
    """Gives a dataset's samples with their payloads. The files of shard `n` are the chunks from `n * stride` on."""

    def __init__(self, old: OldSamples, chunks: Sequence[Chunk], stride: int, needs: Needs, ledger: Ledger) -> None:
        super().__init__()
        self._old, self._chunks, self._stride, self._needs, self._ledger = old, chunks, stride, needs, ledger

    def expand(self, begin: PBegin) -> Samples:
        ledger = self._ledger
        chunks = begin | ReadChunks(self._chunks, ledger=ledger)
        limits = Branch(begin, ledger).context.limits
        samples = chunks | ExplodeMembers(limits=limits, ledger=ledger) | RegroupById(named_splits=False, ledger=ledger)
        branch, mark = Branch(samples, ledger), _MarkFn(self._stride, bool(self._old.manifest.sources))
        probed = probe_if_needed(branch.input(SampleBatch), self._needs, branch)
        return branch.output(SampleBatch, *branch.apply(probed, "Mark", mark, SampleBatch))


class _MarkFn(Step):
    def __init__(self, stride: int, has_sources: bool) -> None:
        self._stride, self._has_sources = stride, has_sources

    def process(self, samples: SampleBatch) -> Iterator[SampleBatch]:
        chunks, places = np.divmod(samples.numbers("position"), 1 << CHUNK_SHIFT)
        if self._has_sources:
            samples = samples.with_columns(source=pc.list_element(pc.split_pattern(samples["id"], "/"), 0))
        yield marked_as_old(samples, chunks // self._stride << CHUNK_SHIFT | places)


class _OneStep(Transform[Samples, Samples]):
    def __init__(self, step: Step, ledger: Ledger) -> None:
        super().__init__()
        self._step, self._ledger = step, ledger

    def expand(self, samples: Samples) -> Samples:
        branch = Branch(samples, self._ledger)
        return branch.output(SampleBatch, *branch.apply(branch.input(SampleBatch), "Apply", self._step, SampleBatch))


class KeepDue(_OneStep):
    """Of the shards in `retried`, keeps only the samples that their lists of rejects name."""

    def __init__(self, folder: Folder, retried: Mapping[int, tuple[str, ...]], ledger: Ledger) -> None:
        super().__init__(_KeepDueFn(folder, retried), ledger)


class _KeepDueFn(Step):
    def __init__(self, folder: Folder, retried: Mapping[int, tuple[str, ...]]) -> None:
        self._folder, self._retried = folder, retried
        self._ids: dict[tuple[str, ...], Array] = {}

    def process(self, samples: SampleBatch) -> Iterator[SampleBatch]:
        numbers, is_due = samples.numbers("position") >> CHUNK_SHIFT, np.ones(len(samples), np.bool_)
        for names in {self._retried[number] for number in np.unique(numbers).tolist() if number in self._retried}:
            if names not in self._ids:
                self._ids[names] = failed_ids(self._folder, names)
            is_own = np.isin(numbers, [number for number, own in self._retried.items() if own == names])
            is_due &= ~is_own | columns.to_mask(pc.is_in(samples["id"], self._ids[names]))
        if due := samples.filter(is_due):
            yield due


class HideOldFields(_OneStep):
    """Lets these fields make way for tables and `fields`. `ValidateNewFields` gives them back."""

    def __init__(self, hidden: Collection[str], ledger: Ledger) -> None:
        super().__init__(_HideFn(hidden), ledger)


class _HideFn(Step):
    def __init__(self, hidden: Collection[str]) -> None:
        self._hidden = hidden

    def process(self, samples: SampleBatch) -> Iterator[SampleBatch]:
        yield with_hidden(samples, self._hidden)


class _JoinById(Transform[tuple[Samples, Samples], Samples]):
    def __init__(self, old: OldSamples, join: Gather, ledger: Ledger) -> None:
        super().__init__()
        self._old, self._join, self._ledger = old, join, ledger

    def expand(self, both: tuple[Samples, Samples]) -> Samples:
        account = list(dict.fromkeys([*account_of(both[0]), *account_of(both[1])]))
        branch, sent = Branch(both, self._ledger, account), []
        partitions = self._old.partition_count(branch)
        for side, samples in enumerate(both):
            batches = Branch(samples, self._ledger).input(SampleBatch)
            sent.append(branch.send(batches, f"Send{side}", "id", partitions, side))
        (joined,) = branch.apply(group_by_key("Id", *sent), "Join", self._join, SampleBatch)
        return branch.output(SampleBatch, joined, has_unique_ids=True)


class JoinInput(_JoinById):
    """Takes the dataset's samples and an input's, and gives the former the members of the latter."""

    def __init__(self, old: OldSamples, ledger: Ledger) -> None:
        super().__init__(old, _JoinInputFn(), ledger)


class _JoinInputFn(Gather):
    sides = (SampleBatch, SampleBatch)

    def gathered(self, old: SampleBatch | None, new: SampleBatch | None) -> Iterator[SampleBatch]:
        if samples := with_input(old, new, self.stats):
            yield samples


class KeepGivenFields(_JoinById):
    """Takes the samples before and after a `map`, which need not return the fields that it leaves alone."""

    def __init__(self, old: OldSamples, ledger: Ledger) -> None:
        super().__init__(old, _KeepGivenFn(), ledger)


class _KeepGivenFn(Gather):
    sides = (SampleBatch, SampleBatch)

    def gathered(self, given: SampleBatch | None, mapped: SampleBatch | None) -> Iterator[SampleBatch]:
        if mapped:
            yield with_given(mapped, given) if given else mapped


class ValidateNewFields(Transform[Samples, Samples]):
    """Holds samples against `fields`. A sample keeps its old value wherever it got no new one."""

    def __init__(self, fields: Fields, ledger: Ledger) -> None:
        super().__init__()
        self._fields, self._ledger = fields, ledger

    def expand(self, samples: Samples) -> Samples:
        branch, validate = Branch(samples, self._ledger), _ValidateFn(self._fields)
        valid, rejects = branch.apply(branch.input(SampleBatch), "Validate", validate, SampleBatch, rejects=RejectBatch)
        branch.posting.rejects.append(rejects)
        branch.posting.fields = self._fields
        return branch.output(SampleBatch, valid)


class _ValidateFn(Step):
    def __init__(self, fields: Fields) -> None:
        self._fields = fields

    def start(self) -> None:
        self._validator = Validator(self._fields)

    def process(self, samples: SampleBatch) -> Iterator[Any]:
        valid, faulty = validated(samples, self._validator, self.stats)
        if faulty:
            yield from self.reject(faulty)
        if valid:
            yield valid


class WriteNewFields(Transform[tuple[Samples, ...], None]):
    """Takes the samples with their new members, and if a shard may have to be written again, all as they were read.

    `spec` has the dataset's own settings. `numbers` are the shards that the samples come from.
    """

    def __init__(
        self,
        spec: OutputSpec,
        old: OldSamples,
        numbers: Sequence[int],
        max_rejected: float,
        planner: Callable[[NewSamples], Planner],
        ledger: Ledger,
        dropped: Collection[str] = (),
    ) -> None:
        super().__init__()
        self._spec, self._old, self._numbers, self._ledger = spec, old, numbers, ledger
        self._max_rejected, self._planner, self._dropped = max_rejected, planner, dropped

    def expand(self, both: tuple[Samples, ...]) -> None:
        (samples, *stored), spec = both, self._spec
        branch, plain = Branch(samples, self._ledger), spec.model_copy(update={"layout": None})
        keep = _KeepNewFn(unwritten_fields(branch))
        new, failures = branch.apply(branch.input(SampleBatch), "KeepNew", keep, SampleBatch, failures=object)
        send = _SendStoredFn(staging_for(spec, branch))
        sent = [
            branch.apply(Branch(each, self._ledger).input(SampleBatch), "SendStored", send, Keyed)[0] for each in stored
        ]
        shards = self._old.shard_tasks(samples.pipeline, branch, self._numbers)
        line_up = _LineUpFn(self._old.outline, spec.bucket_by or (), self._dropped)
        segments, totals = by_shard(new, shards, line_up, plain, branch, *sent)
        planner = self._planner(new_samples(plain, self._max_rejected, branch))
        write_version(spec, planner, segments, flatten("Totals", [totals, failures]), branch)


class _KeepNewFn(Step):
    def __init__(self, unwritten: Collection[str]) -> None:
        self._unwritten = unwritten

    def process(self, samples: SampleBatch) -> Iterator[Any]:
        if new := new_members_only(samples, self._unwritten):
            yield new
            numbers = Counter((new.numbers("position")[new.is_faulty] >> CHUNK_SHIFT).tolist())
            yield from (TaggedOutput("failures", Failures(*pair)) for pair in numbers.items())


class _SendStoredFn(Step):
    def __init__(self, staging: Folder) -> None:
        self._staging = staging

    def process(self, samples: SampleBatch) -> list[Keyed]:
        # The job's id fixes the version that it changes, so old members add nothing to a shard's digest.
        samples = slimmed(unmarked(samples), self._staging).with_columns(digest=np.zeros(len(samples), np.uint64))
        return self.send(samples, samples.numbers("position") >> CHUNK_SHIFT, side=STORED)


class _LineUpFn(ShardFn):
    total_type = object  # As for the `Failures`, which join these.

    def __init__(self, dataset: Outline, buckets: Sequence[BucketSpec], dropped: Collection[str]) -> None:
        super().__init__(dataset)
        self._buckets, self._dropped = buckets, dropped

    def arrange(
        self, number: int, shard: Shard, samples: SampleBatch | None, stored: SampleBatch | None
    ) -> tuple[Mapping[str, SampleBatch], LinedUp]:
        editor = ShardEditor(self._dataset, number, shard, self._buckets)
        editor.edit(samples, stored, self._dropped)
        return editor.files, editor.found
