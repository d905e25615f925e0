"""Opens a chunk, or the start of one, as a plain archive."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from tarloom.errors import DataError
from tarloom.payloads.unpack import Unpacked, compression_of, plain_pieces
from tarloom.specs import Limits
from tarloom.storage import compression
from tarloom.storage.blob import Blob
from tarloom.storage.range_reader import RangeReader
from tarloom.storage.read import read, stat, stream
from tarloom.storage.retry import storage_errors
from tarloom.tar.header import BLOCK, Damage
from tarloom.tar.links import with_links_resolved
from tarloom.tar.reader import Entry, TarReader
from tarloom.wording import byte_size

LIMITS = Limits()
_SLOW = frozenset(("bzip2", "xz", "lzma"))


@dataclass
class Archive:
    range_reader: RangeReader
    start: int
    end: int
    compressions: list[str] = field(default_factory=list)
    is_cut: bool = False
    """Whether unpacking stopped at the bound."""
    share_unpacked: float = 1.0
    damage: Damage | None = None
    trailing: int | None = None

    def entries(self, most: int | None) -> Iterator[Entry]:
        """Damage is noted, not raised. One entry more than `most` shows that the archive goes on."""

        def walk() -> Iterator[Entry]:
            reader = TarReader(self.range_reader, self.start, self.end, LIMITS.extended_header, LIMITS.unpacked_chunk)
            for entry in reader:
                yield entry
                if most is not None and entry.ordinal > most:
                    return
            self.trailing = self.trailing or reader.trailing

        try:
            yield from with_links_resolved(walk)
        except Damage as damage:
            if not self.is_cut or "cut short" not in damage.cause:
                self.damage = self.damage or damage


@contextmanager
def opened(blob: Blob, most_bytes: int | None, start: int = 0, size: int | None = None) -> Iterator[Archive]:
    """The archive in a blob or a range of it. Of one that must be unpacked, only the first `most_bytes`."""
    stored = blob.size if size is None else size
    if blob.ranged and not compression_of(read(blob, start, min(BLOCK, stored))):
        with RangeReader(blob) as range_reader:
            yield Archive(range_reader, start, start + stored)
        return
    result, consumed, is_cut = Unpacked(blob), 0, False

    def counted() -> Iterator[bytes]:
        nonlocal consumed
        for piece in stream(blob, start, size):
            for at in range(0, len(piece), 64 << 10):
                consumed += len(step := piece[at : at + (64 << 10)])
                yield step

    with tempfile.NamedTemporaryFile(prefix="tarloom-") as copy:
        try:
            for piece in plain_pieces(counted(), result):
                effort = copy.tell() * (4 if _SLOW.intersection(result.compressions) else 1)
                if is_cut := most_bytes is not None and effort >= most_bytes and bool(piece):
                    break
                if copy.tell() > LIMITS.unpacked_chunk:
                    raise DataError(f"{blob} unpacks to more than {byte_size(LIMITS.unpacked_chunk)}. Leave out --all.")
                with storage_errors(copy.name, {}):
                    copy.write(piece)
                    copy.flush()
        except compression.BrokenStream as error:
            result.damage = Damage(str(error), copy.tell())
        share = min(1.0, consumed / stored) if is_cut and stored else 1.0
        with RangeReader(stat(copy.name, {})) as range_reader:
            yield Archive(
                range_reader, 0, copy.tell(), result.compressions, is_cut, share, result.damage, result.trailing
            )
