"""Finds the files of any version of a dataset, also while a transaction moves them.

A file is known by its name and its checksum. It lies at its public name while `manifest.json` lists it, and under
`.tarloom/retired/` while only earlier versions do. Just after a commit it may still lie where it was prepared, and the
commit's `Publication` then says where that is.
"""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

import msgspec
from msgspec import Struct

from tarloom.dataset.manifest import MANIFEST, Manifest, is_safe_name, parse_manifest
from tarloom.errors import DataError
from tarloom.hashing import fingerprint
from tarloom.storage.blob import Blob
from tarloom.storage.folder import Folder
from tarloom.storage.read import checksum_of, in_order
from tarloom.storage.retry import AccessDenied
from tarloom.wording import printable

STATE = ".tarloom"
RETIRED = f"{STATE}/retired"
PUBLICATIONS = f"{STATE}/publications"
_MAX_IN_FLIGHT = 16

File = tuple[str, str]
"""A name and a CRC-32C."""
Stamp = tuple[int, str | None] | None
"""The size and version of `manifest.json`, which each commit changes. None if there is no manifest."""


class Unedited(Struct):
    """A file that was found to be as tarloom wrote it."""

    crc32c: str
    version: str | None


class Move(Struct):
    """A prepared file that takes its place after the commit."""

    source: str
    target: str
    crc32c: str
    replaces: Unedited | None = None


class Publication(Struct):
    """What is left to do after a commit. It is stored before the commit, and counts while its manifest is in place."""

    attempt: str
    time: str | None
    """None if it commits the same version again."""
    moves: list[Move] = []
    dropped: dict[str, Unedited] = {}
    """Public files to delete."""
    garbage: list[str] = []
    """Private files to delete."""
    traces: bytes | None = None
    """The `Traces` of a takedown, in MessagePack."""


def retired_name(name: str, crc: str) -> str:
    """Return a file's private name. It has no split and no ending, so no reader's glob finds it."""
    return f"{RETIRED}/{fingerprint(name)}-{crc}"


def publication_name(manifest: bytes) -> str:
    return f"{PUBLICATIONS}/{len(manifest)}-{checksum_of(manifest)}"


def read_publication(folder: Folder, manifest: bytes) -> Publication | None:
    """Return the unfinished publication of the manifest with these bytes, if there is one."""
    name = publication_name(manifest)
    data = None
    with suppress(AccessDenied):  # A web server may hide private folders in this way.
        data = folder.stat(name) and folder.read(name)
    try:
        publication = msgspec.json.decode(data, type=Publication) if data else None
    except msgspec.DecodeError:
        raise DataError(f"{folder}/{name} is damaged. Remove it, and run the job again with --repair.") from None
    if publication and not _stays_inside(publication):
        raise DataError(f"{folder}/{name} names files outside the folder. Remove it.")
    return publication


def _stays_inside(publication: Publication) -> bool:
    private = [*publication.garbage, *(move.source for move in publication.moves)]
    names = [*private, *publication.dropped, *(move.target for move in publication.moves)]
    return all(map(is_safe_name, names)) and all(name.startswith(f"{STATE}/") for name in private)


def stamp_of(folder: Folder) -> Stamp:
    blob = folder.stat(MANIFEST)
    if blob is None:
        return None
    # Some web servers name no version, and another manifest may well have the same size.
    return blob.size, blob.version or checksum_of(folder.read(MANIFEST) or b"")


class _Layout(NamedTuple):
    """Where files lie while one manifest is in place."""

    stamp: Stamp
    public: dict[str, str] | None
    """The checksum of each name. None if there is no manifest to ask."""
    prepared: dict[File, str]
    """By the name that the file is to get."""

    @classmethod
    def read(cls, folder: Folder, stamp: Stamp) -> tuple["_Layout", Manifest | None]:
        """The stamp must have been taken before, so that it is never newer than the manifest."""
        data = folder.read(MANIFEST) if stamp else None
        if data is None:
            return cls(stamp, None, {}), None
        manifest = parse_manifest(data, f"{folder}/{MANIFEST}")
        publication = read_publication(folder, data)
        prepared = {(move.target, move.crc32c): move.source for move in publication.moves} if publication else {}
        return cls(stamp, manifest.data_files, prepared), manifest

    def is_public(self, name: str, crc: str) -> bool:
        return self.public is None or self.public.get(name) == crc

    def look_up(self, folder: Folder, name: str, crc: str) -> Blob | None:
        place = name if self.is_public(name, crc) else retired_name(name, crc)
        source = self.prepared.get((place, crc))
        return (folder.stat(source) if source else None) or folder.stat(place)


@dataclass
class _LastSeen:
    layout: _Layout | None = None


@lru_cache(maxsize=16)
def _last_seen(url: str) -> _LastSeen:
    """Spares each look-up a read of the manifest. What it holds is checked before it is believed."""
    return _LastSeen()


def read_head(folder: Folder) -> Manifest | None:
    """Return the latest version for a reader, whose look-ups then need not read the manifest again."""
    _last_seen(folder.url).layout, manifest = _Layout.read(folder, stamp_of(folder))
    return manifest


@dataclass(frozen=True)
class FileTracker:
    """Lets a read of a dataset's file go on after a later version has moved the file."""

    folder: Folder
    name: str
    crc32c: str
    stamp: Stamp

    @property
    def url(self) -> str:
        return self.folder.url_of(self.name)

    def find(self, lost: Blob) -> Blob | None:
        found = locate(self.folder, self.name, self.crc32c)
        # At the same place and with no commit since, it was changed by someone else.
        is_moved = found is not None and (found.url != lost.url or found.tracker != self)
        return found if found and is_moved and found.size == lost.size else None


def locate(folder: Folder, name: str, crc: str) -> Blob | None:
    """Return a version's file where it lies now, or None if it is missing. Raise if it was deleted on purpose."""
    return locate_all(folder, [(name, crc)])[0]


def locate_all(folder: Folder, files: Sequence[File], *, may_be_gone: bool = False) -> list[Blob | None]:
    """Like `locate`. With `may_be_gone`, a file that was deleted on purpose counts as missing."""
    seen = _last_seen(folder.url)
    layout = seen.layout or _Layout.read(folder, stamp_of(folder))[0]
    while True:
        blobs = list(_look_up(folder, layout, files))
        # Asked afterwards: only a manifest that was in place all the while says what those names stood for.
        stamp = stamp_of(folder)
        if stamp == layout.stamp:
            break
        layout, _ = _Layout.read(folder, stamp)
    seen.layout = layout
    for (name, crc), blob in zip(files, blobs, strict=True):
        if blob is None and not (may_be_gone or layout.is_public(name, crc)):
            raise DataError(
                f"{folder}/{printable(name)} of the version that is being read is gone. A takedown, prune or "
                "--overwrite has deleted it. Open the dataset again."
            )
    return [
        blob and replace(blob, tracker=FileTracker(folder, name, crc, stamp))
        for (name, crc), blob in zip(files, blobs, strict=True)
    ]


def _look_up(folder: Folder, layout: _Layout, files: Sequence[File]) -> Iterable[Blob | None]:
    def look_up(file: File) -> Blob | None:
        return layout.look_up(folder, *file)

    return map(look_up, files) if folder.is_local or len(files) == 1 else in_order(look_up, files, _MAX_IN_FLIGHT)
