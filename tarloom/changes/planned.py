"""The plan of a change that writes new shards or companions."""

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from tarloom.dataset.manifest import Manifest
from tarloom.runtime.stats import Stats
from tarloom.sharding import preflight
from tarloom.sharding.plan import Job, Plan, list_files


class Planned(NamedTuple):
    plan: Plan
    """Of the new files alone."""
    manifest: Manifest
    """Of the whole dataset after the change. The new files have their planned sizes, and no checksums."""
    lines: int
    """How many rejects and duplicates are listed."""


Planner = Callable[[Stats, Iterable[Any], Job], Planned]


def list_names(folder: str, lines: int, base: Manifest) -> list[str]:
    """Name the files for so many lines, with numbers that go on from those in the folder."""
    return list_files(folder, lines, first=sum(name.startswith(f"{folder}/") for name in base.files))


def stop_for_rejects(stats: Stats, max_rejected: float) -> str | None:
    """Return why the change must stop, if its rejects are the reason. Unlike a first job, it may write no sample."""
    return None if max_rejected == 1 else preflight.too_many_rejects(stats, max_rejected)
