"""Finds the input formats of `specs.input.INPUT_FORMATS`, and is the one way to open an archive."""

import pkgutil
from collections.abc import Callable, Iterator
from functools import cache

from tarloom.payloads.content import Span
from tarloom.payloads.unpack import Unpacked, is_plain
from tarloom.sources.base import InputFormat, Source
from tarloom.sources.tar import TarSource
from tarloom.specs import Limits
from tarloom.specs.input import INPUT_FORMATS
from tarloom.storage.blob import Blob
from tarloom.storage.read import read
from tarloom.tar.header import BLOCK


@cache
def input_format(name: str) -> type[InputFormat]:
    found: type[InputFormat] = pkgutil.resolve_name(INPUT_FORMATS[name])
    return found


def input_formats() -> Iterator[type[InputFormat]]:
    """Yield the formats, tar first. Each is imported only when its turn comes."""
    return map(input_format, INPUT_FORMATS)


def format_by_start(head: bytes) -> type[InputFormat] | None:
    return next((kind for kind in input_formats() if kind.has_start(head)), None)


@cache
def _archive_formats() -> list[type[Source]]:
    return [kind for kind in input_formats() if issubclass(kind, Source)]


def has_archive_name(name: str) -> bool:
    return any(source.has_name(name) for source in _archive_formats())


def has_archive_start(head: bytes) -> bool:
    return any(source.has_start(head) for source in _archive_formats())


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
    kind = format_by_start(head)
    # An old tar has no magic number, and for a file of no kind the tar reader says what is wrong.
    source = kind if kind and issubclass(kind, Source) else TarSource
    return source(blob, start, start + size, limits, unpacked)
