"""Groups the listed members into samples by a naming rule."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

from tarloom.model import Chunk, Facts
from tarloom.specs import NamingSpec
from tarloom.specs.naming import ChunkNaming, Naming


@dataclass(slots=True, eq=False)
class Seen:
    """A file in a chunk. `facts` is None unless its payload was examined."""

    chunk: Chunk
    name: str
    size: int
    facts: Facts | None = None
    has_palette: bool = False


class Named(NamedTuple):
    """A member, with what a rule reads from its name."""

    seen: Seen
    id: str
    field: str
    ext: str
    groups: dict[str, str] | None


def groups_of(sample: dict[str, Named]) -> dict[str, str]:
    """Return the split and the labels that a sample's members give."""
    return {group: text for named in sample.values() for group, text in (named.groups or {}).items()}


class Grouping:
    """The samples that a job would make of these members under a rule."""

    def __init__(self, rule: NamingSpec, members: Iterable[Seen]) -> None:
        self.rule = rule
        self.samples: dict[str, dict[str, Named]] = {}
        self.unmatched: list[Seen] = []
        self.duplicates: list[Named] = []
        """Members whose sample already had their field."""
        naming = Naming(rule)
        by_chunk: dict[int, ChunkNaming] = {}
        for seen in members:
            chunk = seen.chunk
            if chunk.index not in by_chunk:
                by_chunk[chunk.index] = naming.for_chunk(chunk.name, chunk.url)
            parsed = by_chunk[chunk.index].parse(seen.name)
            if parsed is None:
                self.unmatched.append(seen)
                continue
            self._add(Named(seen, *parsed))

    @classmethod
    def of_records(cls, rule: NamingSpec, members: Iterable[Named]) -> "Grouping":
        """Group members that bring their own ids and fields. The rule adds only what chunks' names say."""
        grouping, naming = cls(rule, ()), Naming(rule)
        groups_in = cache(naming.chunk_groups)
        for named in members:
            chunk = named.seen.chunk
            id = f"{chunk.name}/{named.id}" if rule.id_scope == "chunk" else named.id
            grouping._add(named._replace(id=id, groups=(named.groups or {}) | (groups_in(chunk.url) or {})))
        return grouping

    def _add(self, named: Named) -> None:
        if self.samples.setdefault(named.id, {}).setdefault(named.field, named) is not named:
            self.duplicates.append(named)

    @cached_property
    def fields(self) -> dict[str, list[Named]]:
        fields = defaultdict(list)
        for sample in self.samples.values():
            for field, named in sample.items():
                fields[field].append(named)
        return dict(fields)

    @cached_property
    def paired(self) -> Counter[str]:
        """For each field, how many of its members share their sample with another."""
        return Counter(field for sample in self.samples.values() if len(sample) > 1 for field in sample)

    @property
    def members(self) -> list[Seen]:
        return [named.seen for sample in self.samples.values() for named in sample.values()]

    @property
    def paired_members(self) -> list[Seen]:
        return [named.seen for sample in self.samples.values() if len(sample) > 1 for named in sample.values()]

    @property
    def duplicates_across_chunks(self) -> int:
        return sum(self.samples[d.id][d.field].seen.chunk is not d.seen.chunk for d in self.duplicates)

    def partition(self) -> set[frozenset[Seen]]:
        return {frozenset(named.seen for named in sample.values()) for sample in self.samples.values()}
