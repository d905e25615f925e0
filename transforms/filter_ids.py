"""The shuffles that apply `keep_ids` and `drop_ids`: by guess, by entry, and by id."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from apache_beam.pvalue import PCollection, TaggedOutput

from tarloom import columns
from tarloom.batches import Batch, SampleBatch
from tarloom.runtime.partitions import for_table
from tarloom.runtime.shuffle import Group, Keyed, ShuffleBuffer, gather, gather_if_any
from tarloom.samples.filter import filter_by_ids
from tarloom.samples.id_lists import list_claims, list_guesses, resolve
from tarloom.samples.loose_keys import claims_on_guesses
from tarloom.samples.table_rows import id_batches
from tarloom.sources.side_files import TableFile
from tarloom.transforms.branch import Branch
from tarloom.transforms.match_rows import OTHER_SIDE, KeySender, keys_of, partition_count
from tarloom.transforms.shuffle import PartitionSender, create_tasks, group_by_key, tasks_in
from tarloom.transforms.step import Step

_SETTINGS = ("keep_ids", "drop_ids")


def filter_by_lists(
    samples: PCollection[SampleBatch], files: Mapping[str, Sequence[TableFile]], branch: Branch
) -> PCollection[SampleBatch]:
    """`files` has the files of each setting."""
    spill, tasks = branch.spill, [(key, file) for key, own in files.items() for file in own]
    partitions = branch.partition_count(for_table(sum(file.span.size for _, file in tasks)))
    listed = create_tasks(samples.pipeline, "Lists", tasks, lambda task: task[1].span.size, branch.context.workspace)
    guesses, entries = branch.apply(
        group_by_key("List", listed), "ReadIds", _ReadIdsFn(spill), Keyed, partitions, entries=Keyed
    )
    (claims,) = branch.apply(samples, "ClaimKeys", _ClaimKeysFn(spill, OTHER_SIDE), Keyed, partitions)
    (hits,) = branch.apply(group_by_key("Guess", guesses, claims), "Guess", _GuessFn(spill, OTHER_SIDE), Keyed)
    (ids,) = branch.apply(group_by_key("Entry", entries, hits), "Resolve", _ResolveFn("id", spill, OTHER_SIDE), Keyed)
    (sent,) = branch.apply(samples, "Send", PartitionSender("id", spill), Keyed, partitions)
    return branch.apply(group_by_key("Id", sent, ids), "Choose", _ChooseFn(list(files)), SampleBatch)[0]


def _with_setting(batch: Batch, key: str) -> Batch:
    return batch.with_columns(setting=columns.repeated(key.encode(), len(batch)))


def _of_setting(batch: Batch | None, key: str) -> Batch | None:
    return batch and batch.filter(columns.equals(batch["setting"], key))


class _ReadIdsFn(KeySender):
    def start(self) -> None:
        super().start()
        self._entries = ShuffleBuffer(self._spill)

    def process(self, group: Group, partitions: int) -> Iterator[Any]:
        for key, file in tasks_in(group):
            entries = None
            for entries in id_batches(file):
                guesses = _with_setting(list_guesses(entries), key)
                yield from self.buffer.add(guesses, keys_of(guesses["guess"], partitions))
                full = self._entries.add(_with_setting(entries, key), keys_of(entries["entry"], partitions))
                yield from (TaggedOutput("entries", element) for element in full)
            if entries is None:
                self.stats.warn(f"A file in {key} lists no id", file.name)

    def flush(self) -> Iterator[Any]:
        yield from super().flush()
        yield from (TaggedOutput("entries", element) for element in self._entries.drain())


class _ClaimKeysFn(KeySender):
    def process(self, samples: SampleBatch, partitions: int) -> list[Keyed]:
        return self.send(list_claims(samples), partitions)


class _GuessFn(KeySender):
    def process(self, partition: Group, *_: Any) -> Iterator[Keyed]:
        guesses = gather_if_any(partition[1], Batch)
        if guesses and (claims := gather_if_any(partition[1], Batch, OTHER_SIDE)):
            hits = claims_on_guesses(guesses, claims)
            yield from self.buffer.add(hits, keys_of(hits["entry"], partition_count(partition)))


class _ResolveFn(PartitionSender):
    def process(self, partition: Group, *_: Any) -> Iterator[Keyed]:
        entries, hits = gather(partition[1], Batch), gather_if_any(partition[1], Batch, OTHER_SIDE)
        for key in _SETTINGS:
            if own := _of_setting(entries, key):
                found = resolve(own, _of_setting(hits, key), key)
                if len(found.unknown):
                    self.stats.unknown_ids[key].add_column(found.unknown)
                yield from self.send(_with_setting(Batch.of(id=found.ids), key), partition_count(partition))


class _ChooseFn(Step):
    def __init__(self, keys: list[str]) -> None:
        self._keys = keys

    def process(self, partition: Group) -> Iterator[SampleBatch]:
        samples, listed = gather(partition[1], SampleBatch), gather_if_any(partition[1], Batch, OTHER_SIDE)
        lists = {key: own["id"] if (own := _of_setting(listed, key)) else columns.binary(()) for key in self._keys}
        if kept := filter_by_ids(samples, lists, self.stats):
            yield kept
