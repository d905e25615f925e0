"""The shuffles that apply `keep_ids` and `drop_ids`: by guess, by entry, and by id."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
from apache_beam.pvalue import PCollection

from tarloom import columns
from tarloom.batches import Batch, SampleBatch
from tarloom.runtime.partitions import for_table
from tarloom.runtime.shuffle import Group, Keyed
from tarloom.samples.filter import filter_by_ids
from tarloom.samples.id_lists import list_claims, list_guesses, resolve
from tarloom.samples.table_rows import id_batches
from tarloom.sources.side_files import TableFile
from tarloom.transforms.branch import Branch
from tarloom.transforms.match_rows import GuessFn
from tarloom.transforms.shuffle import OTHER_SIDE, Gather, create_tasks, group_by_key, tasks_in
from tarloom.transforms.step import Step

_SETTINGS = ("keep_ids", "drop_ids")


def filter_by_lists(
    samples: PCollection[SampleBatch], files: Mapping[str, Sequence[TableFile]], branch: Branch
) -> PCollection[SampleBatch]:
    """`files` has the files of each setting."""
    tasks = partial(_tasks, files)
    partitions = branch.partition_count(for_table(sum(map(_size, tasks()))))
    listed = group_by_key("List", create_tasks(samples.pipeline, "Lists", tasks, _size))
    guesses, entries = branch.apply(listed, "ReadIds", _ReadIdsFn(), Keyed, partitions, entries=Keyed)
    (claims,) = branch.apply(samples, "ClaimKeys", _ClaimKeysFn(), Keyed, partitions)
    (hits,) = branch.apply(group_by_key("Guess", guesses, claims), "Guess", GuessFn("entry"), Keyed)
    (ids,) = branch.apply(group_by_key("Entry", entries, hits), "Resolve", _ResolveFn(), Keyed)
    sent = branch.send(samples, "Send", "id", partitions)
    return branch.apply(group_by_key("Id", sent, ids), "Choose", _ChooseFn(list(files)), SampleBatch)[0]


def _tasks(files: Mapping[str, Sequence[TableFile]]) -> list[tuple[str, TableFile]]:
    return [(key, file) for key, own in files.items() for file in own]


def _size(task: tuple[str, TableFile]) -> int:
    return task[1].span.size


def _with_setting(batch: Batch, key: str) -> Batch:
    return batch.with_columns(setting=columns.repeated(key.encode(), len(batch)))


def _of_setting(batch: Batch | None, key: str) -> Batch | None:
    return batch and batch.filter(columns.equals(batch["setting"], key))


class _ReadIdsFn(Step):
    def process(self, group: Group, partitions: int) -> Iterator[Any]:
        for key, file in tasks_in(group):
            entries = None
            for entries in id_batches(file):
                yield from self.send_by("guess", _with_setting(list_guesses(entries), key), partitions)
                yield from self.send_by("entry", _with_setting(entries, key), partitions, to="entries")
            if entries is None:
                self.stats.warn(f"A file in {key} lists no id", file.name)


class _ClaimKeysFn(Step):
    def process(self, samples: SampleBatch, partitions: int) -> list[Keyed]:
        return self.send_by("key", list_claims(samples), partitions, side=OTHER_SIDE)


class _ResolveFn(Gather):
    sides = (Batch, Batch)

    def gathered(self, entries: Batch, hits: Batch | None) -> Iterator[Keyed]:
        for key in _SETTINGS:
            if own := _of_setting(entries, key):
                found = resolve(own, _of_setting(hits, key), key)
                if len(found.unknown):
                    self.stats.unknown_ids[key].add_column(found.unknown)
                for distance in np.unique(found.distances).tolist():
                    fitting = found.entries.filter(found.distances == distance)
                    self.stats.list_fits[f"{key} {distance}"].add_column(fitting)
                yield from self.send_by(
                    "id", _with_setting(Batch.of(id=found.ids), key), self.partitions, side=OTHER_SIDE
                )


class _ChooseFn(Gather):
    sides = (SampleBatch, Batch)

    def __init__(self, keys: list[str]) -> None:
        self._keys = keys

    def gathered(self, samples: SampleBatch, listed: Batch | None) -> Iterator[SampleBatch]:
        lists = {key: own["id"] if (own := _of_setting(listed, key)) else columns.binary(()) for key in self._keys}
        if kept := filter_by_ids(samples, lists, self.stats):
            yield kept
