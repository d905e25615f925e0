"""Notices a field that an expression names and no sample has, which is a mistake in the expression."""

from collections.abc import Iterable

from tarloom.model import Sample
from tarloom.references import Reference
from tarloom.tally import Tally

_MOST_FIELDS_NAMED = 100


class FieldWatch:
    """For one bundle. It costs nothing once each field has been seen."""

    def __init__(self, name: str, references: Iterable[Reference], tally: Tally) -> None:
        self._unseen = {reference for reference in references if not reference.is_built_in}
        self._sightings, self._fields = tally.topics[f"references of {name}"], tally.topics[f"fields of {name}"]

    def look_at(self, sample: Sample) -> None:
        if not self._unseen:
            return
        seen = {reference for reference in self._unseen if reference.member_in(sample.members)[0]}
        self._sightings.update({str(reference): int(reference in seen) for reference in self._unseen})
        self._unseen -= seen
        if len(self._fields) < _MOST_FIELDS_NAMED:
            self._fields.update(member.field for member in sample.members)


def never_seen(name: str, tally: Tally) -> list[tuple[str, list[str]]]:
    """Each such reference, with the fields that the samples do have."""
    fields = sorted(tally.topics[f"fields of {name}"])
    return [
        (reference, fields) for reference, count in sorted(tally.topics[f"references of {name}"].items()) if not count
    ]
