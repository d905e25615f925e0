"""Keeps the first name of each field in a chunk, for messages."""

import re
from typing import NamedTuple

from tarloom.runtime.stats import MAX_EXAMPLES, Stats

CUT_IDS = (
    "The default rule ends an id at the first dot of a file name, and seems to cut these. "
    'If the dots belong to the id, set members.pattern to "{id}.{ext}"'
)
NUMBERED_FIELDS = (
    "The default rule ends an id at the first dot of a file name, so these are numbered fields of their samples. "
    "If each is a sample of its own, `tarloom inspect` shows the rule for that"
)
MAX_FIELDS = 1001
_MANY_DOTTED_FIELDS = 20
_MIN_RECURRENCE = 3


class FirstName(NamedTuple):
    name: str
    ext: str


def note_first_names(first_names: dict[str, FirstName], cuts_at_dots: bool, stats: Stats) -> None:
    """Keep a few names as examples, and warn if ids seem to be cut at a dot. The fields are a whole chunk's."""
    fields = list(first_names.items())[:MAX_FIELDS]
    for _, (name, _) in fields[:MAX_EXAMPLES]:
        stats.matched_names.add(name)
    if not cuts_at_dots:
        return
    # With `7.json` beside `7.0.jpg`, the id does end at the first dot, and another rule would break samples apart.
    whole_ids = {form for field, (name, ext) in fields if field == ext for form in _forms_of_id(name)}
    recur = len(fields) <= _MANY_DOTTED_FIELDS and stats.counts["members_read"] >= _MIN_RECURRENCE * len(fields)
    for number, (field, (name, ext)) in enumerate(fields):
        is_suspect = field != ext and (field[0].isdigit() or number >= _MANY_DOTTED_FIELDS)
        if is_suspect and whole_ids.isdisjoint(_forms_of_id(name)):
            stats.warn(NUMBERED_FIELDS if recur else CUT_IDS, name)


def _forms_of_id(name: str) -> tuple[str, str]:
    """Return a name's id with its numbers masked, and with its hex digits masked, which ids of one kind share."""
    id = name.rpartition("/")[2].partition(".")[0]
    return re.sub(r"\d+", "#", id), re.sub("[0-9a-f]", "?", id)
