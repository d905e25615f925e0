"""The pieces of names by which a table may be keyed, such as a video's folder or the start of a file name."""

import re
from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from tarloom.inspection.grouping import Grouping, groups_of
from tarloom.inspection.templates import stem_of
from tarloom.inspection.words import is_split_name, words_in

_MAX_STEPS = 3
_NUMBER = r"(?:.*/)?[^\d/]*0*(?P<number>\d{1,30})\.[^/]+$"


class Piece(NamedTuple):
    group: str
    """The name group that holds it."""
    regex: str | None
    """Finds it from the start of a name. None if the rule already has the group."""
    samples: dict[str, set[str]]
    """The ids that have each value."""
    words: frozenset[str] | None = None
    """Only for the number that ends a name: the words before it, such as `episode`."""

    def called(self, group: str) -> "Piece":
        return self._replace(group=group, regex=self.regex and self.regex.replace(f"<{self.group}>", f"<{group}>"))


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
    if number := _number_of(grouping, ids):
        yield number


def _number_of(grouping: Grouping, ids: list[str]) -> Piece | None:
    """Return the number in names such as `take_007.wav`, less its zeros, if each sample has one of its own."""
    find, samples, words = re.compile(_NUMBER, re.DOTALL).match, {}, set()
    for id in ids:
        names = [named.seen.name for named in grouping.samples[id].values()]
        numbers = {match[1] for name in names if (match := find(name))}
        if len(numbers) != 1 or min(numbers) in samples:
            return None
        samples[min(numbers)] = {id}
        words |= words_in(stem_of(names[0]))
    return Piece("number", _NUMBER, samples, frozenset(words))
