"""The input formats, and the one way to open an archive. A new format is a `Source` in `SOURCES`."""

from collections.abc import Callable

from tarloom.payloads.content import Span
from tarloom.payloads.unpack import Unpacked, is_plain
from tarloom.sources.base import Source
from tarloom.sources.tar import TarSource
from tarloom.specs import Limits
from tarloom.storage.blob import Blob
from tarloom.storage.read import read
from tarloom.tar.header import BLOCK

SOURCES: tuple[type[Source], ...] = (TarSource,)
"""The first also takes a file that none recognises, and says what is wrong with it."""


def has_archive_name(name: str) -> bool:
    return any(source.has_name(name) for source in SOURCES)


def has_archive_start(head: bytes) -> bool:
    return any(source.has_start(head) for source in SOURCES)


def open_source(
    blob: Blob, span: Span | None, limits: Limits, unpack: Callable[[Blob, Span | None], Unpacked]
) -> Source:
    """Open the archive that is a blob, or a span of it. `unpack` makes a plain copy, if one is needed."""
    start, size, extents = span or Span(0, blob.size)
    head = read(blob, start, min(BLOCK, size)) if blob.ranged and extents is None else None
    unpacked = None
    if head is None or not is_plain(head):
        unpacked = unpack(blob, span)
        blob, start, size, head = unpacked.blob, 0, unpacked.blob.size, unpacked.head
    kind = next((source for source in SOURCES if source.has_start(head)), SOURCES[0])
    return kind(blob, start, start + size, limits, unpacked)
