"""Gives links the bytes of their targets."""

import contextlib
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from tarloom.names import clean_name
from tarloom.tar.entries import FILE, HARD_LINK, SYMLINK, Entry
from tarloom.tar.header import Damage

_LONGEST_CHAIN = 40


def resolve_links(links: Sequence[Entry], entries: Iterable[Entry]) -> list[Entry]:
    """Give each link that leads to a file that file's bytes and an empty `target`.

    `entries` is a second pass over the archive, so no index of all names is ever held.
    """
    names, candidates = set(map(_target_name, links)), defaultdict(list)
    with contextlib.suppress(Damage):  # The first pass met the same damage, and reports it.
        for entry in entries:
            if (name := posixpath.normpath(entry.name)) in names:
                candidates[name].append(entry)
    return [_resolved(link, candidates) for link in links]


def _target_name(link: Entry) -> str:
    if link.kind == HARD_LINK:
        return posixpath.normpath(clean_name(link.target))
    # An absolute target keeps its slash, and so matches no member.
    return posixpath.normpath(posixpath.join(posixpath.dirname(link.name), link.target))


def _resolved(link: Entry, candidates: dict[str, list[Entry]]) -> Entry:
    entry, kind = link, link.kind
    for _ in range(_LONGEST_CHAIN):
        named = candidates.get(_target_name(entry), [])
        # A hard link means the file as it was when the link was stored.
        earlier = (other for other in reversed(named) if entry.kind == SYMLINK or other.ordinal < entry.ordinal)
        found = next(earlier, None)
        if found is None or found.kind not in (FILE, HARD_LINK, SYMLINK):
            break
        if found.kind == FILE:
            return replace(found, name=link.name, ordinal=link.ordinal, kind=kind)
        entry, kind = found, SYMLINK if found.kind == SYMLINK else kind
    return replace(link, target=link.target or "?")
