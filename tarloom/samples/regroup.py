"""From members in any order to samples."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from operator import attrgetter

from tarloom.errors import DataError
from tarloom.hashing import raw
from tarloom.model import Facts, Fault, Member, Sample
from tarloom.names import unescape_id
from tarloom.runtime.stats import Stats
from tarloom.specs import OnDuplicate
from tarloom.wording import quote

_by_position = attrgetter("position")


def regroup(members: Iterable[Member], on_duplicate: OnDuplicate, stats: Stats) -> Iterator[Sample]:
    """One sample for each id. `members` must hold all members of the ids that it has."""
    by_id: defaultdict[str, list[Member]] = defaultdict(list)
    for member in members:
        by_id[member.id].append(member)
    # Ids that would share a name in a tar shard are duplicates.
    for id in [id for id in by_id if "%2E" in id and unescape_id(id) != id]:
        by_id[unescape_id(id)] += by_id.pop(id)

    for key, group in by_id.items():
        group.sort(key=_by_position)
        fault = None
        if len({m.field for m in group}) < len(group) or ("." in key and len({m.id for m in group}) > 1):
            group, fault = _without_duplicates(group, on_duplicate, stats)
        sample = Sample(group[0].id, group, group[0].position, None, fault)
        for member in group:
            if member.groups:
                _apply_groups(sample)
                break
        yield sample


def _where(member: Member) -> str:
    return f"{quote(member.name)} in {member.chunk.url if member.chunk else 'memory'} at offset {member.offset}"


def _without_duplicates(group: list[Member], policy: OnDuplicate, stats: Stats) -> tuple[list[Member], Fault | None]:
    if policy in ("first", "last"):
        ranked = group if policy == "first" else group[::-1]
        winners: dict[str, Member] = {}
        for member in ranked:
            if member.id != ranked[0].id or winners.setdefault(member.field, member) is not member:
                stats.skip("duplicate", member.name)
        return sorted(winners.values(), key=_by_position), None

    field, count = Counter(member.field for member in group).most_common(1)[0]
    other = next((member for member in group if member.id != group[0].id), None)
    if other:
        detail = f"expected one sample for each name in a shard, found {_where(group[0])} and {_where(other)}"
    else:
        first, second, *_ = (member for member in group if member.field == field)
        detail = f"expected one member of field {quote(field)}, found {count:,}: {_where(first)} and {_where(second)}"
    if policy == "fail":
        raise DataError(
            f"Sample {quote(group[0].id)} has duplicates: {detail}. Set members.on_duplicate to reject, first or "
            "last, or members.id_scope to chunk if equal ids in different chunks are different samples."
        )
    return group, Fault("duplicate_field", detail)


def _apply_groups(sample: Sample) -> None:
    """Take the split and the labels from the members' names."""
    agreed: dict[str, str] = {}
    for member in sample.members:
        for group, text in (member.groups or {}).items():
            if agreed.setdefault(group, text) != text and not sample.fault:
                detail = f"expected one {group}, found {quote(agreed[group])} and {quote(text)} in {quote(member.name)}"
                sample.fault = Fault("conflicting_group", detail)
    sample.split = agreed.pop("split", None)
    fields = sample.fields
    for label, text in agreed.items():
        if label in fields and not sample.fault:
            detail = f"expected one {quote(label)}, found a name group and {_where(fields[label])}"
            sample.fault = Fault("duplicate_field", detail)
        sample.members.append(Member.holding(sample.id, label, "txt", raw(text), Facts("text", value=text)))
