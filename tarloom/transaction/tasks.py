"""Requests in portions that a runner can spread over its workers."""

from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any, NamedTuple

from tarloom.storage.read import in_order

_ITEMS_PER_TASK = 1000
_IN_FLIGHT = 32


class Task(NamedTuple):
    action: Callable[[Any], object]
    items: list[Any]
    is_due: Callable[[], bool] | None = None

    def run(self) -> None:
        if self.is_due is None or self.is_due():
            list(in_order(self.action, self.items, _IN_FLIGHT))


def tasks_for(
    action: Callable[[Any], object], items: Iterable[Any], is_due: Callable[[], bool] | None = None
) -> Iterator[Task]:
    """Yield tasks that call `action` for each item. A task does nothing once `is_due` says no."""
    rest = iter(items)
    while own := list(islice(rest, _ITEMS_PER_TASK)):
        yield Task(action, own, is_due)
