"""Keeps the first name of each field in a chunk, for messages."""

from typing import NamedTuple

from tarloom.runtime.stats import MAX_EXAMPLES, Stats

CUT_IDS = (
    "The default rule ends an id at the first dot of a file name, and seems to cut these. "
    'If the dots belong to the id, set members.pattern to "{id}.{ext}"'
)
MAX_FIELDS = 1001
_MANY_DOTTED_FIELDS = 20


class FirstName(NamedTuple):
    name: str
    ext: str


def note_first_names(first_names: dict[str, FirstName], cuts_at_dots: bool, stats: Stats) -> None:
    """Keep a few names as examples, and warn if ids seem to be cut at a dot. The fields are a whole chunk's."""
    for number, (field, (name, ext)) in enumerate(list(first_names.items())[:MAX_FIELDS]):
        if number < MAX_EXAMPLES:
            stats.matched_names.add(name)
        if cuts_at_dots and field != ext and (field[0].isdigit() or number >= _MANY_DOTTED_FIELDS):
            stats.warn(CUT_IDS, name)
