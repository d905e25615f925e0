"""Notices a field that an expression names and no sample has, which is a mistake in the expression."""

from collections.abc import Iterable

from tarloom.expressions.paths import FieldPath
from tarloom.model import Sample
from tarloom.runtime.stats import Stats

_MAX_FIELDS_NAMED = 100


class FieldWatch:
    """For one bundle. It costs nothing once each field has been seen."""

    def __init__(self, name: str, paths: Iterable[FieldPath], stats: Stats) -> None:
        self._unseen = {path for path in paths if not path.is_built_in}
        self._sightings, self._fields = stats.topics[f"paths of {name}"], stats.topics[f"fields of {name}"]

    def look_at(self, sample: Sample) -> None:
        if not self._unseen:
            return
        seen = {path for path in self._unseen if path.member_in(sample.members)[0]}
        self._sightings.update({str(path): int(path in seen) for path in self._unseen})
        self._unseen -= seen
        if len(self._fields) < _MAX_FIELDS_NAMED:
            self._fields.update(member.field for member in sample.members)


def never_seen(name: str, stats: Stats) -> list[tuple[str, list[str]]]:
    """Each such path, with the fields that the samples do have."""
    fields = sorted(stats.topics[f"fields of {name}"])
    return [(path, fields) for path, count in sorted(stats.topics[f"paths of {name}"].items()) if not count]
