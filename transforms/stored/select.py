"""`RemoveSamples`: finds samples in the shards of a dataset, and writes the shards that had any again."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from apache_beam.pvalue import AsIter, PBegin

from tarloom.dataset.manifest import read_manifest
from tarloom.dataset.takedowns import Takedowns
from tarloom.dataset.versions import Versions
from tarloom.errors import TarloomError
from tarloom.operations.remove import Remove
from tarloom.operations.rows import Outline
from tarloom.operations.selection import Finder, Selection, Selector, Unwanted, latest_first, shard_histories
from tarloom.runtime.shuffle import Group, Keyed
from tarloom.specs import OutputSpec
from tarloom.transforms.branch import Branch
from tarloom.transforms.ledger import Ledger
from tarloom.transforms.shuffle import as_task, flatten, group_by_key, impulse, tasks_in
from tarloom.transforms.step import Step, Transform
from tarloom.transforms.write_version import write_version


class RemoveSamples(Transform[PBegin, None]):
    def __init__(self, spec: OutputSpec, dataset: Outline, planner: Remove, ledger: Ledger) -> None:
        super().__init__()
        self._spec, self._dataset, self._planner, self._ledger = spec, dataset, planner, ledger

    def expand(self, begin: PBegin) -> None:
        branch, dataset, unwanted = Branch(begin, self._ledger), self._dataset, self._planner.unwanted
        (tasks,) = branch.apply(impulse(begin, "List"), "List", _ListFn(dataset, unwanted.is_takedown), Keyed)
        find = _SearchFn(dataset, lambda _: Finder(dataset, unwanted))
        (found,) = branch.apply(group_by_key("Find", tasks), "Find", find, object)
        select = _SearchFn(dataset, partial(_selector, dataset, unwanted, not branch.context.job.dry_run))
        (selections,) = branch.apply(group_by_key("Select", tasks), "Select", select, object, AsIter(found))
        write_version(self._spec, self._planner, None, flatten("Findings", [found, selections]), branch)


def _selector(dataset: Outline, unwanted: Unwanted, checks_shards: bool, found: Iterable[Takedowns]) -> Selector:
    return Selector(dataset, unwanted, Takedowns.union(found), checks_shards)


def _is_latest(dataset: Outline) -> bool:
    """Whether the removal is still to be committed. After that, the shards that it would search are gone."""
    head = read_manifest(dataset.folder)
    return head is not None and head.job == dataset.manifest.job


class _ListFn(Step):
    def __init__(self, dataset: Outline, in_all_versions: bool) -> None:
        self._dataset, self._in_all_versions = dataset, in_all_versions

    def process(self, _: bytes) -> Iterator[Keyed]:
        folder, base = self._dataset
        head = read_manifest(folder)
        if head is None or head.job != base.job:  # The plan step knows whether that is this very removal.
            return
        versions = latest_first(Versions(folder, head)) if self._in_all_versions else [head]
        yield from (as_task(str(number), states) for number, states in enumerate(shard_histories(versions)))


class _SearchFn(Step):
    """One pass. Its searcher holds all ids, so a worker makes it once."""

    def __init__(self, dataset: Outline, make: Callable[[Iterable[Takedowns]], Finder | Selector]) -> None:
        self._dataset, self._make = dataset, make
        self._searcher: Finder | Selector | None = None

    def process(self, group: Group, found: Iterable[Takedowns] = ()) -> Iterator[Takedowns | Selection]:
        try:
            self._searcher = self._searcher or self._make(found)
            findings: list[Any] = [each for task in tasks_in(group) for each in self._searcher.search(task, self.stats)]
        except TarloomError:
            if _is_latest(self._dataset):
                raise
            return
        yield from findings
