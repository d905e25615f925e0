"""`list_members`: one chunk's files, without Beam."""

import os
import tempfile
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from tarloom.errors import DataError, TarloomWarning
from tarloom.payloads import stream_range
from tarloom.specs import Limits
from tarloom.storage import urls
from tarloom.storage.blob import Blob
from tarloom.storage.folder import Folder
from tarloom.storage.read import read, stat, stream
from tarloom.storage.window import Window
from tarloom.tar.header import BLOCK, Damage
from tarloom.tar.links import is_readable, with_links_resolved
from tarloom.tar.reader import SYMLINK, Entry, MissingEndMarker, TarReader
from tarloom.tar.unpack import compression_of, unpack


class PlainCopy:
    """A blob without its compression. A temporary file, if one was needed, lives as long as this object."""

    def __init__(self, blob: Blob, limits: Limits) -> None:
        self.blob = blob
        if blob.ranged and not compression_of(read(blob, 0, min(BLOCK, blob.size))):
            return
        folder = tempfile.mkdtemp(prefix="tarloom-")
        self._folder, self._owner = Folder(folder), os.getpid()
        result = unpack(lambda: stream(blob), blob.size, urls.public(blob.url), self._folder, "plain", limits)
        if result.damage:
            raise DataError(f"{urls.public(blob.url)} is damaged {result.damage}")
        self.blob = result.blob

    def __del__(self) -> None:
        # A forked child must leave the file to its parent.
        if getattr(self, "_owner", None) == os.getpid():
            self._folder.clear()


class ListedMember:
    """A file in a chunk."""

    def __init__(self, entry: Entry, source: PlainCopy) -> None:
        self.name = entry.name
        self.size = entry.size
        self._entry, self._source = entry, source

    def __repr__(self) -> str:
        return f"ListedMember({self.name!r}, size={self.size})"

    def stream(self) -> Iterator[bytes]:
        """The payload in pieces, for a member too large for memory."""
        yield from stream_range(self._source.blob, self._entry.offset, self.size, self._entry.extents)

    def read(self) -> bytes:
        return b"".join(self.stream())


def list_members(
    url: str | os.PathLike[str],
    *,
    storage_options: Mapping[str, Any] | None = None,
    limits: Mapping[str, Any] | None = None,
) -> list[ListedMember]:
    """The files and hard links of a chunk, in order. Raises `DataError` if it is damaged."""
    bounds = Limits.of(limits, "limits")
    url = urls.absolute(os.fspath(url))
    source = PlainCopy(stat(url, storage_options or {}), bounds)
    entries = []
    with Window(source.blob) as window:
        try:
            for entry in with_links_resolved(lambda: TarReader(window, 0, source.blob.size, bounds)):
                if entry.kind != SYMLINK and is_readable(entry):
                    entries.append(entry)
        except MissingEndMarker as doubt:
            warnings.warn(f"{urls.public(url)}: {doubt.cause}", TarloomWarning, stacklevel=2)
        except Damage as damage:
            raise DataError(f"{urls.public(url)} is damaged {damage}") from None
    return [ListedMember(entry, source) for entry in sorted(entries, key=lambda entry: entry.ordinal)]
