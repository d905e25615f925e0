"""What an input format has to provide."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from typing import Self

from msgspec import Struct

from tarloom.payloads.unpack import Unpacked
from tarloom.specs import Limits
from tarloom.storage.blob import Blob
from tarloom.storage.range_reader import RangeReader
from tarloom.tar.entries import Entries, Entry
from tarloom.tar.header import Damage
from tarloom.tar.reader import Cursor


class Split(Struct, frozen=True):
    """A range of a chunk that is scanned on its own."""

    start: int
    stop: int
    cursor: Cursor | None = None
    """Where the split before it ended. Without this, the source has to look for its first entry."""


class SplitEnds(Struct):
    """How the scan of a split fits to its neighbours."""

    first: int | None = None
    """The offset at which it began, if it found an entry."""
    last: Cursor | None = None
    """Where the next split must begin. None at the end of the archive."""
    links: list[Entry] = []
    """They may lead to any split, so they are resolved once all are scanned."""


class Source(ABC):
    """An archive that is open for scanning: the range `start:end` of a blob without compression.

    Damage is noted, not raised, so that the caller keeps the entries before it.
    """

    def __init__(self, blob: Blob, start: int, end: int, limits: Limits, unpacked: Unpacked | None = None) -> None:
        self.reader = RangeReader(blob)
        self.start, self.end, self.limits = start, end, limits
        self.unpacked = unpacked
        """How the blob was made, if it is a copy."""
        self.damage: Damage | None = unpacked.damage if unpacked else None
        self.trailing: int | None = None
        """Where bytes start that follow the archive."""
        self.ends = SplitEnds()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.reader.close()

    @classmethod
    @abstractmethod
    def has_name(cls, name: str) -> bool:
        """Whether a file with this name is of this format, for searches of folders and for nested archives."""

    @classmethod
    @abstractmethod
    def has_start(cls, head: bytes) -> bool:
        """Whether a file that starts with these 512 bytes is of this format."""

    @abstractmethod
    def scan_split(self, split: Split, *, while_buffered: bool = False) -> Iterator[Entries]:
        """Yield the split's entries but for its links, and set `ends`. Ordinals go on from the split's cursor.

        With `while_buffered`, a batch comes while `reader` still holds the starts of its payloads.
        """

    @abstractmethod
    def resolve(self, links: Sequence[Entry]) -> Entries:
        """Give links the payloads of the files that they lead to."""

    def scan(self, *, while_buffered: bool = False) -> Iterator[Entries]:
        """Yield all entries, links last."""
        yield from self.scan_split(Split(self.start, self.end, Cursor(self.start)), while_buffered=while_buffered)
        links, self.ends.links = self.ends.links, []
        if links:
            yield self.resolve(links)
