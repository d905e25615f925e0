"""The two ends of `add-fields`: a dataset's samples come in, and their new members go to companions."""

from collections.abc import Collection, Iterator, Sequence

import numpy as np
from apache_beam.pvalue import PBegin, PCollection

from tarloom.batches import SampleBatch
from tarloom.formats.webdataset.tar_names import ShardNames
from tarloom.model import CHUNK_SHIFT, Chunk, Shard
from tarloom.operations.add_fields import AddFields, Companion, line_up, marked_as_old, new_members_only, with_input
from tarloom.operations.rows import Outline
from tarloom.runtime.shuffle import Group
from tarloom.sources.settings import Needs
from tarloom.specs import OutputSpec
from tarloom.transforms.account import account_of
from tarloom.transforms.branch import Branch
from tarloom.transforms.cut_shards import unwritten_fields
from tarloom.transforms.explode_members import ExplodeMembers
from tarloom.transforms.ledger import Ledger
from tarloom.transforms.read_chunks import ReadChunks
from tarloom.transforms.regroup_by_id import RegroupById
from tarloom.transforms.shuffle import Gather, group_by_key
from tarloom.transforms.step import Step, Transform
from tarloom.transforms.stored.by_shard import ShardFn, by_shard
from tarloom.transforms.stored.shards import OldSamples, shards_in
from tarloom.transforms.write_shards import new_samples
from tarloom.transforms.write_version import write_version


class ReadOldRows(Transform[PBegin, PCollection[SampleBatch]]):
    """Gives a dataset's samples from its index, with the values in `needs` and without payloads.

    Here and in `ReadOldSamples`, a sample's position starts with its shard's number, and `hidden` fields are left out.
    """

    def __init__(self, old: OldSamples, needs: Needs, hidden: Collection[str], ledger: Ledger) -> None:
        super().__init__()
        self._old, self._needs, self._hidden, self._ledger = old, needs, hidden, ledger

    def expand(self, begin: PBegin) -> PCollection[SampleBatch]:
        branch = Branch(begin, self._ledger)
        read = _ReadRowsFn(self._old.outline, self._needs, self._hidden)
        (samples,) = branch.apply(self._old.shard_tasks(begin.pipeline, branch), "Read", read, SampleBatch)
        return branch.output(SampleBatch, samples, has_unique_ids=True)


class _ReadRowsFn(Step):
    def __init__(self, dataset: Outline, needs: Needs, hidden: Collection[str]) -> None:
        self._dataset, self._needs, self._hidden = dataset, needs, hidden

    def process(self, group: Group) -> Iterator[SampleBatch]:
        for number, shard in shards_in(group):
            for samples in self._dataset.rows(shard, self._needs):
                positions = number << CHUNK_SHIFT | samples.numbers("position")
                # A table's key may be a member's name, which is then the one that it would have in a tar.
                named = samples.members.with_columns(
                    name=ShardNames.of(samples).names, position=positions[samples.owners]
                )
                placed = samples.without("start", "stop").with_columns(position=positions)
                yield marked_as_old(placed.with_members(named.without("form")), self._hidden)


class ReadOldSamples(Transform[PBegin, PCollection[SampleBatch]]):
    """Gives a dataset's samples with their payloads. The files of shard `n` are the chunks from `n * stride` on."""

    def __init__(self, chunks: Sequence[Chunk], stride: int, hidden: Collection[str], ledger: Ledger) -> None:
        super().__init__()
        self._chunks, self._stride, self._hidden, self._ledger = chunks, stride, hidden, ledger

    def expand(self, begin: PBegin) -> PCollection[SampleBatch]:
        ledger = self._ledger
        chunks = begin | ReadChunks(self._chunks, ledger=ledger)
        limits = Branch(begin, ledger).context.limits
        samples = chunks | ExplodeMembers(limits=limits, ledger=ledger) | RegroupById(ledger=ledger)
        branch = Branch(samples, ledger)
        (marked,) = branch.apply(branch.input(SampleBatch), "Mark", _MarkFn(self._stride, self._hidden), SampleBatch)
        return branch.output(SampleBatch, marked)


class _MarkFn(Step):
    def __init__(self, stride: int, hidden: Collection[str]) -> None:
        self._stride, self._hidden = stride, hidden

    def process(self, samples: SampleBatch) -> Iterator[SampleBatch]:
        chunks, places = np.divmod(samples.numbers("position"), 1 << CHUNK_SHIFT)
        yield marked_as_old(samples.with_columns(position=chunks // self._stride << CHUNK_SHIFT | places), self._hidden)


class JoinInput(Transform[tuple[PCollection[SampleBatch], PCollection[SampleBatch]], PCollection[SampleBatch]]):
    """Takes the dataset's samples and an input's, and gives the former the members of the latter."""

    def __init__(self, old: OldSamples, ledger: Ledger) -> None:
        super().__init__()
        self._old, self._ledger = old, ledger

    def expand(self, both: tuple[PCollection[SampleBatch], PCollection[SampleBatch]]) -> PCollection[SampleBatch]:
        branch, sent = Branch(both, self._ledger, [*account_of(both[0]), *account_of(both[1])]), []
        partitions = self._old.partition_count(branch)
        for side, samples in enumerate(both):
            batches = Branch(samples, self._ledger).input(SampleBatch)
            sent.append(branch.send(batches, f"Send{side}", "id", partitions, side))
        (joined,) = branch.apply(group_by_key("Id", *sent), "Join", _JoinFn(), SampleBatch)
        return branch.output(SampleBatch, joined, has_unique_ids=True)


class _JoinFn(Gather):
    sides = (SampleBatch, SampleBatch)

    def gathered(self, old: SampleBatch | None, new: SampleBatch | None) -> Iterator[SampleBatch]:
        if samples := with_input(old, new, self.stats):
            yield samples


class WriteCompanions(Transform[PCollection[SampleBatch], None]):
    """Writes the samples' new members as a companion of each shard."""

    def __init__(
        self, spec: OutputSpec, old: OldSamples, max_rejected: float, warnings: list[str], ledger: Ledger
    ) -> None:
        super().__init__()
        self._spec, self._old, self._ledger = spec, old, ledger
        self._max_rejected, self._warnings = max_rejected, warnings

    def expand(self, samples: PCollection[SampleBatch]) -> None:
        branch, spec = Branch(samples, self._ledger), self._spec
        (new,) = branch.apply(branch.input(SampleBatch), "KeepNew", _KeepNewFn(unwritten_fields(branch)), SampleBatch)
        shards, line_up = self._old.shard_tasks(samples.pipeline, branch), _LineUpFn(self._old.outline)
        segments, totals = by_shard(new, shards, line_up, spec, branch)
        planner = AddFields(new_samples(spec, self._max_rejected, branch), self._warnings)
        write_version(spec, planner, segments, totals, branch)


class _KeepNewFn(Step):
    def __init__(self, unwritten: Collection[str]) -> None:
        self._unwritten = unwritten

    def process(self, samples: SampleBatch) -> Iterator[SampleBatch]:
        if new := new_members_only(samples, self._unwritten):
            yield new


class _LineUpFn(ShardFn):
    total_type = Companion

    def arrange(self, number: int, shard: Shard, samples: SampleBatch | None) -> tuple[SampleBatch, Companion]:
        whole, replaced = line_up(self._dataset, shard, samples)
        return whole, Companion(number, int(samples.numbers("size").sum()) if samples else 0, replaced)
