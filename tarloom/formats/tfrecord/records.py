"""TFRecord's framing: a length, its checksum, the record, and the record's checksum."""

import io
import os
import tempfile
import weakref
from collections.abc import Iterator
from functools import cached_property, lru_cache

from tarloom.errors import DataError
from tarloom.hashing import Buffer, crc32c
from tarloom.storage import compression, urls
from tarloom.storage.blob import Blob
from tarloom.storage.range_reader import PiecesFile, RangeReader
from tarloom.storage.read import stream
from tarloom.storage.retry import storage_errors

FRAMING = 16
_HEAD = 12


def masked(crc: int) -> bytes:
    """Return a CRC-32C as TFRecord stores it."""
    return ((crc >> 15 | crc << 17) + 0xA282EAD8 & 0xFFFFFFFF).to_bytes(4, "little")


@lru_cache(maxsize=1 << 12)
def frame_start(size: int) -> bytes:
    """Return what goes before a record of this size."""
    length = size.to_bytes(8, "little")
    return length + masked(crc32c(length))


def _damaged(blob: Blob, offset: int, cause: str) -> DataError:
    return DataError(f"{urls.public(blob.url)} is damaged at offset {offset}: {cause}")


def _framed_size(head: bytes, blob: Blob, offset: int) -> int:
    if head[8:] != masked(crc32c(head[:8])):
        raise _damaged(blob, offset, "a record's length is wrong")
    return int.from_bytes(head[:8], "little") + FRAMING


def _check_record(body: Buffer, blob: Blob, offset: int) -> memoryview:
    record = memoryview(body)[:-4]
    if body[-4:] != masked(crc32c(record)):
        raise _damaged(blob, offset, "a record's checksum is wrong")
    return record


def _plain_pieces(blob: Blob, is_gzipped: bool) -> Iterator[bytes]:
    # A record's length may look like a magic number, so only the manifest can say what to unpack.
    if not is_gzipped:
        yield from stream(blob)
        return
    try:
        yield from compression.decompress_if_needed(stream(blob))
    except compression.BrokenStream as error:
        raise DataError(f"{urls.public(blob.url)} is damaged: {error}") from None


def records_in(blob: Blob, *, is_gzipped: bool) -> Iterator[memoryview]:
    """Yield every record, in one pass."""
    file, offset = io.BufferedReader(PiecesFile(_plain_pieces(blob, is_gzipped))), 0
    while head := file.read(_HEAD):
        size = _framed_size(head, blob, offset)
        yield _check_record(file.read(size - _HEAD), blob, offset)
        offset += size


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked child must leave the file to its parent.
        os.unlink(path)


class RecordFile:
    """Reads records by number. A temporary copy, if one is needed, lives as long as this object."""

    def __init__(self, blob: Blob, *, is_gzipped: bool) -> None:
        self._source = blob
        self.plain = self._copy(is_gzipped) if is_gzipped or not blob.ranged else blob

    @cached_property
    def ranges(self) -> list[tuple[int, int]]:
        """Each record's offset and size, with its framing."""
        ranges, offset = [], 0
        with RangeReader(self.plain) as range_reader:
            while offset < self.plain.size:
                size = _framed_size(range_reader.read(offset, _HEAD), self._source, offset)
                if offset + size > self.plain.size:
                    raise self.damaged(offset, "a record is cut short")
                ranges.append((offset, size))
                offset += size
        return ranges

    def _copy(self, is_gzipped: bool) -> Blob:
        with storage_errors(tempfile.gettempdir(), {}):
            descriptor, path = tempfile.mkstemp(prefix="tarloom-")
            weakref.finalize(self, _remove, path, os.getpid())
            with open(descriptor, "wb") as file:
                file.writelines(_plain_pieces(self._source, is_gzipped))
                return Blob(path, file.tell())

    def damaged(self, offset: int, cause: str) -> DataError:
        return _damaged(self._source, offset, cause)

    def record_in(self, framed: bytes, offset: int) -> memoryview:
        """Check the framing of the bytes that lie at this offset, and return the record."""
        if _framed_size(framed[:_HEAD], self._source, offset) != len(framed):
            raise self.damaged(offset, "a record's length is wrong")
        return _check_record(memoryview(framed)[_HEAD:], self._source, offset)
