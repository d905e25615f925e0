"""`list_members`: one chunk's files, without Beam."""

import os
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from tarloom.errors import DataError, TarloomWarning
from tarloom.payloads.fetch import stream_range
from tarloom.payloads.unpack import PlainCopy
from tarloom.specs import Limits
from tarloom.storage import urls
from tarloom.storage.range_reader import RangeReader
from tarloom.storage.read import stat
from tarloom.tar.header import Damage
from tarloom.tar.links import is_readable, with_links_resolved
from tarloom.tar.reader import SYMLINK, Entry, MissingEndMarker, TarReader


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
    with RangeReader(source.blob) as range_reader:
        try:
            for entry in with_links_resolved(
                lambda: TarReader(range_reader, 0, source.blob.size, bounds.extended_header, bounds.unpacked_chunk)
            ):
                if entry.kind != SYMLINK and is_readable(entry):
                    entries.append(entry)
        except MissingEndMarker as doubt:
            warnings.warn(f"{urls.public(url)}: {doubt.cause}", TarloomWarning, stacklevel=2)
        except Damage as damage:
            raise DataError(f"{urls.public(url)} is damaged {damage}") from None
    return [ListedMember(entry, source) for entry in sorted(entries, key=lambda entry: entry.ordinal)]
