"""`RemoveSamples`: finds samples in the shards of every version, and writes the shards that had any again."""

from collections.abc import Iterable, Iterator
from typing import Any

from apache_beam.pvalue import AsIter, PBegin, TaggedOutput

from tarloom.dataset.manifest import read_manifest
from tarloom.dataset.versions import Versions
from tarloom.errors import TarloomError
from tarloom.operations.remove import Remove
from tarloom.operations.rows import Outline
from tarloom.operations.selection import Selection, Selector, Unwanted, earlier_states
from tarloom.runtime.shuffle import Group, Keyed
from tarloom.specs import OutputSpec
from tarloom.transforms.branch import Branch
from tarloom.transforms.ledger import Ledger
from tarloom.transforms.shuffle import as_task, flatten, group_by_key, impulse, tasks_in
from tarloom.transforms.step import Step, Transform
from tarloom.transforms.stored.shards import DatasetStep
from tarloom.transforms.write_version import write_version


class RemoveSamples(Transform[PBegin, None]):
    def __init__(self, spec: OutputSpec, dataset: Outline, unwanted: Unwanted, ledger: Ledger) -> None:
        super().__init__()
        self._spec, self._dataset, self._unwanted, self._ledger = spec, dataset, unwanted, ledger

    def expand(self, begin: PBegin) -> None:
        branch = Branch(begin, self._ledger)
        settings = self._dataset, self._unwanted, not branch.context.job.dry_run
        latest, earlier = branch.apply(impulse(begin, "List"), "List", _ListFn(self._dataset), Keyed, earlier=Keyed)
        (found,) = branch.apply(group_by_key("Latest", latest), "Select", _SelectFn(*settings), Selection)
        (found_earlier,) = branch.apply(
            group_by_key("Earlier", earlier), "SelectEarlier", _SelectEarlierFn(*settings), Selection, AsIter(found)
        )
        write_version(self._spec, Remove(self._unwanted), None, flatten("Selections", [found, found_earlier]), branch)


def _is_latest(dataset: Outline) -> bool:
    """Whether the removal is still to be committed. After that, the shards that it would search are gone."""
    head = read_manifest(dataset.folder)
    return head is not None and head.job == dataset.manifest.job


class _ListFn(DatasetStep):
    def process(self, _: bytes) -> Iterator[Any]:
        folder, base = self._dataset
        head = read_manifest(folder)
        if head is None or head.job != base.job:  # The plan step knows whether that is this very removal.
            return
        yield from (as_task(str(number), shard) for number, shard in enumerate(head.shards))
        for number, states in enumerate(earlier_states(Versions(folder, head))):
            yield TaggedOutput("earlier", as_task(str(number), states))


class _SelectFn(Step):
    def __init__(self, dataset: Outline, unwanted: Unwanted, checks_shards: bool) -> None:
        self._dataset, self._unwanted, self._checks_shards = dataset, unwanted, checks_shards

    def start(self) -> None:
        self._selector: Selector | None = None

    def process(self, group: Group, found: Iterable[Selection] = ()) -> Iterator[Selection]:
        try:
            if self._selector is None:
                ids = (id for selection in found for id in selection.ids) if self._unwanted.condition else ()
                self._selector = Selector(self._dataset, self._unwanted, ids, self._checks_shards)
            selections = [each for task in tasks_in(group) for each in self._select(self._selector, task)]
        except TarloomError:
            if _is_latest(self._dataset):
                raise
            return
        yield from selections

    def _select(self, selector: Selector, task: Any) -> Iterator[Selection]:
        return selector.in_latest(task, self.stats)


class _SelectEarlierFn(_SelectFn):
    def _select(self, selector: Selector, task: Any) -> Iterator[Selection]:
        return selector.in_earlier(task)
