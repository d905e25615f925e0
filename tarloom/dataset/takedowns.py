"""What was taken down, as the lists in `removed/` keep it, and how it passes from one dataset to the next."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from msgspec.structs import replace

from tarloom import columns
from tarloom.batches import SampleBatch, name_keys
from tarloom.batches.lineage import Lineage, lineages_in
from tarloom.columns import Array, Mask
from tarloom.dataset.manifest import REMOVED, Ancestor, Input, Manifest, require_manifest
from tarloom.errors import DataError
from tarloom.hashing import fingerprint, raw
from tarloom.names import name_key
from tarloom.storage import urls
from tarloom.storage.folder import Folder
from tarloom.wording import printable


class Content(NamedTuple):
    """A key of `dedupe` that a removed sample had."""

    id: bytes
    digest: bytes
    spared: bytes | None
    """If the sample was one of several that a `map` made of this content, their origin. The others may stay."""


class Renaming(NamedTuple):
    """The start that some ids had, and the one that a job gives the same samples."""

    old: str
    new: str


@dataclass(frozen=True)
class Takedowns:
    """Ids and content that stay out of a dataset."""

    ids: frozenset[bytes] = frozenset()
    contents: frozenset[Content] = frozenset()

    @classmethod
    def of(cls, samples: SampleBatch) -> Self:
        """Return what keeps these samples out, under every id that was theirs alone."""
        ids, contents = set[bytes](), set[Content]()
        for id, lineage in zip(samples["id"].to_pylist(), lineages_in(samples["lineage"]), strict=True):
            ids.update((id, *lineage.origins[lineage.shared :]))
            for key in lineage.keys:
                if key.digest:
                    contents.add(
                        Content(id, key.digest, lineage.id_at(key, id) if key.depth < lineage.shared else None)
                    )
        return cls(frozenset(ids), frozenset(contents))

    @classmethod
    def union(cls, parts: Iterable["Takedowns"]) -> Self:
        ids, contents = set[bytes](), set[Content]()
        for part in parts:
            ids |= part.ids
            contents |= part.contents
        return cls(frozenset(ids), frozenset(contents))

    def __bool__(self) -> bool:
        return bool(self.ids)

    def beyond(self, known: "Takedowns") -> "Takedowns":
        contents = self.contents - known.contents
        return Takedowns((self.ids - known.ids) | {content.id for content in contents}, contents)

    def prefixed(self, prefix: str) -> "Takedowns":
        """Return them as a job knows them that puts this before the ids."""
        start = raw(prefix)
        contents = (Content(start + id, digest, spared and start + spared) for id, digest, spared in self.contents)
        return Takedowns(frozenset(start + id for id in self.ids), frozenset(contents)) if prefix else self

    def renamed(self, renaming: Renaming) -> "Takedowns":
        """Return the ids that have the old start, with the new one in its place."""
        old = raw(renaming.old)
        ids = (id.removeprefix(old) for id in self.ids if id.startswith(old))
        return Takedowns(frozenset(ids)).prefixed(renaming.new)

    @cached_property
    def _id_keys(self) -> frozenset[bytes]:
        return frozenset(name_keys(columns.binary(self.ids)).to_pylist())

    @cached_property
    def _id_hashes(self) -> columns.Hashes:
        return np.sort(columns.hashes(columns.binary(self._id_keys)))

    @cached_property
    def _spared(self) -> dict[bytes, bytes | None]:
        """The one origin under which each removed content may stay, if there is any."""
        found: dict[bytes, bytes | None] = {}
        for _, digest, spared in self.contents:
            found[digest] = spared if found.get(digest, spared) == spared else None
        return found

    def has_id(self, id: bytes) -> bool:
        return id in self.ids or raw(name_key(columns.text(id))) in self._id_keys

    def has_ids(self, ids: Array) -> Mask:
        """Search by hashes first. Arrow's `is_in` would hash all removed ids again for each call."""
        if not (self.ids and len(ids)):
            return np.zeros(len(ids), np.bool_)
        keys, known = name_keys(ids), self._id_hashes
        hashes = columns.hashes(keys)
        is_found: Mask = known[known.searchsorted(hashes) % len(known)] == hashes
        is_found[is_found] = list(map(self._id_keys.__contains__, keys.filter(is_found).to_pylist()))
        return is_found

    def reach(self, samples: SampleBatch) -> Mask:
        """Return which samples have a removed id, came of a sample that had one, or have removed content."""
        is_reached = self.has_ids(samples["id"])
        if self.ids and samples["lineage"].null_count < len(samples):
            lineages = lineages_in(samples["lineage"])
            owners = np.repeat(np.arange(len(samples)), [len(lineage.origins) for lineage in lineages])
            is_reached[owners[self.has_ids(columns.binary(id for each in lineages for id in each.origins))]] = True
            if self.contents:
                is_reached |= np.fromiter(map(self._has_content, samples["id"].to_pylist(), lineages), np.bool_)
        return is_reached

    def _has_content(self, id: bytes, lineage: Lineage) -> bool:
        spared = self._spared
        return any(key.digest in spared and spared[key.digest] != lineage.id_at(key, id) for key in lineage.keys)

    def lines(self) -> list[bytes]:
        """Return a line for each id, in order."""
        contents: dict[bytes, dict[str, str | None]] = {}
        for id, digest, spared in sorted(self.contents, key=lambda each: (*each[:2], each.spared is None, each.spared)):
            contents.setdefault(id, {})[digest.hex()] = None if spared is None else columns.text(spared)
        entries = (
            {"id": columns.text(id)} | ({"content": contents[id]} if id in contents else {}) for id in sorted(self.ids)
        )
        return [json.dumps(entry).encode() + b"\n" for entry in entries]

    @classmethod
    def parse(cls, data: bytes) -> Self:
        ids, contents = set(), set()
        for entry in map(json.loads, data.splitlines()):
            ids.add(id := raw(entry["id"]))
            for digest, spared in entry.get("content", {}).items():
                contents.add(Content(id, bytes.fromhex(digest), spared and raw(spared)))
        return cls(frozenset(ids), frozenset(contents))


class RemovedList(NamedTuple):
    """A file in `removed/`, and what a job puts before the ids of that dataset."""

    folder: Folder
    name: str
    prefix: str = ""
    renamings: tuple[Renaming, ...] = ()

    def read(self) -> Takedowns:
        data = self.folder.read(self.name)
        try:
            if data is not None:
                listed = Takedowns.parse(data).prefixed(self.prefix)
                return Takedowns.union([listed, *map(listed.renamed, self.renamings)]) if self.renamings else listed
        except (ValueError, LookupError, TypeError, AttributeError):
            pass
        raise DataError(
            f"{self.folder}/{printable(self.name)} is missing or damaged, so removed samples could come back. "
            "Restore it, or put an empty file there to allow that."
        )


@dataclass(frozen=True)
class Inheritance:
    """What a job takes over from the datasets that it reads, and from the one that it replaces or appends to."""

    lists: tuple[RemovedList, ...] = ()
    ancestors: tuple[Ancestor, ...] = ()
    replaced_inputs: tuple[Input, ...] = ()
    """As in the manifest, if the job replaces a dataset."""

    @classmethod
    def of_output(cls, folder: Folder, head: Manifest | None, *, only_present: bool = False) -> Self:
        """Return the folder's own lists. They count even if it has lost its manifest."""
        names = head.removed_lists if head else []
        if head is None or (only_present and names):
            present = (f"{REMOVED}/{name}" for name in sorted((folder / REMOVED).sizes()) if name.endswith(".jsonl"))
            names = [name for name in present if head is None or name in names]
        return cls(tuple(RemovedList(folder, name) for name in names))

    @classmethod
    def of_input(cls, folder: Folder, version: Manifest, prefix: str, is_traced: bool) -> Self:
        """Return what comes of reading a version. The takedowns are those of the latest."""
        lists = (RemovedList(folder, name, prefix) for name in require_manifest(folder).removed_lists)
        earlier = (replace(each, prefix=prefix + each.prefix) for each in version.ancestors)
        return cls(tuple(lists), (Ancestor(place_of(folder), version.first_job, prefix, is_traced), *earlier))

    def __add__(self, other: "Inheritance") -> "Inheritance":
        ancestors = tuple(dict.fromkeys(self.ancestors + other.ancestors))
        return Inheritance(self.lists + other.lists, ancestors, self.replaced_inputs + other.replaced_inputs)

    def renamed(self, renamings: Sequence[Renaming], replaced_inputs: Sequence[Input]) -> "Inheritance":
        """Return the output's lists for a job that gives some of their samples other ids."""
        lists = tuple(each._replace(renamings=tuple(renamings)) for each in self.lists)
        return Inheritance(lists, self.ancestors, tuple(replaced_inputs))

    def takedowns(self) -> Takedowns:
        return Takedowns.union(each.read() for each in self.lists)


def takedowns_of(folder: Folder, manifest: Manifest) -> Takedowns:
    return Inheritance.of_output(folder, manifest).takedowns()


def place_of(folder: Folder) -> str:
    return fingerprint(urls.canonical(folder.url))


def in_portions(lines: list[bytes], count: int) -> Iterator[bytes]:
    """Yield the content of so many files."""
    return (b"".join(lines[number::count]) for number in range(count))
