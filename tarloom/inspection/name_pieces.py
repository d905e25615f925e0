"""The pieces of names by which a table may be keyed, such as a video's folder or the start of a file name."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tarloom.inspection.grouping import Grouping, groups_of
from tarloom.inspection.words import is_split_name

_MAX_STEPS = 3


class Piece(NamedTuple):
    group: str
    """The name group that holds it."""
    regex: str | None
    """Finds it from the start of a name. None if the rule already has the group."""
    samples: dict[str, set[str]]
    """The ids that have each value."""

    def called(self, group: str) -> "Piece":
        return Piece(group, self.regex and self.regex.replace(f"<{self.group}>", f"<{group}>"), self.samples)


def pieces_of(grouping: Grouping, ids: list[str]) -> Iterator[Piece]:
    """Yield each piece that varies among the samples, and on which the members of a sample agree."""
    labels = defaultdict(set)
    for id in ids:
        if label := groups_of(grouping.samples[id]).get("label"):
            labels[label].add(id)
    if labels:
        yield Piece("label", None, labels)
    folders = (("folder", f"(?:.*/)?(?P<folder>[^/]+)/{'[^/]+/' * up}[^/]+$") for up in range(_MAX_STEPS))
    starts = (
        ("prefix", rf"(?:.*/)?(?P<prefix>[^/]+)(?:[-_][^-_/]+){{{count}}}\.[^/]+$")
        for count in range(1, _MAX_STEPS + 1)
    )
    two_folders = ("folder", "(?:.*/)?(?P<folder>[^/]+/[^/]+)/[^/]+$")
    for group, regex in (*folders, two_folders, *starts):
        find, samples = re.compile(regex, re.DOTALL).match, defaultdict(set)
        for id in ids:
            values = {match[1] for named in grouping.samples[id].values() if (match := find(named.seen.name))}
            if len(values) > 1:
                break
            for value in values:
                samples[value].add(id)
        else:
            if len(samples) > 1 and not all(map(is_split_name, samples)):
                yield Piece(group, regex, samples)
