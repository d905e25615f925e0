"""Gives links the bytes of their targets."""

import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from tarloom.names import clean_name
from tarloom.tar.header import Damage
from tarloom.tar.reader import FILE, HARD_LINK, SYMLINK, Entry

_LONGEST_CHAIN = 40


def with_links_resolved(read: Callable[[], Iterable[Entry]]) -> Iterator[Entry]:
    """The entries of an archive, links last. A link to a file has that file's bytes and an empty `target`.

    Only an archive with links is read twice, so no index of all names is ever held.
    """
    links: list[Entry] = []
    damage = None
    try:
        for entry in read():
            if entry.kind in (HARD_LINK, SYMLINK):
                links.append(entry)
            else:
                yield entry
    except Damage as error:
        damage = error
    if links:
        candidates = _candidates(read(), set(map(_target_name, links)))
        yield from (_resolved(link, candidates) for link in links)
    if damage:
        raise damage


def is_readable(entry: Entry) -> bool:
    return entry.kind == FILE or (entry.kind in (HARD_LINK, SYMLINK) and not entry.target)


def _target_name(link: Entry) -> str:
    if link.kind == HARD_LINK:
        return posixpath.normpath(clean_name(link.target))
    # An absolute target keeps its slash, and so matches no member.
    return posixpath.normpath(posixpath.join(posixpath.dirname(link.name), link.target))


def _candidates(entries: Iterable[Entry], names: set[str]) -> dict[str, list[Entry]]:
    found = defaultdict(list)
    try:
        for entry in entries:
            if (name := posixpath.normpath(entry.name)) in names:
                found[name].append(entry)
    except Damage:
        pass  # The first pass met the same damage, and reports it.
    return found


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
