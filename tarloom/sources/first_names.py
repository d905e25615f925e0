"""Keeps the first name of each field in a chunk, for messages."""

from typing import NamedTuple

from tarloom.runtime.stats import MAX_EXAMPLES, Stats


class FirstName(NamedTuple):
    name: str
    ext: str


def note_first_names(first_names: dict[str, FirstName], stats: Stats) -> None:
    """Keep a few names as examples. The fields are a whole chunk's."""
    for first in list(first_names.values())[:MAX_EXAMPLES]:
        stats.matched_names.add(first.name)
