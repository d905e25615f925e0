"""Reads the samples of a tar shard."""

import itertools
import re
import zlib
from functools import cached_property, partial
from typing import NamedTuple

from tarloom.errors import DataError
from tarloom.formats.base import MAX_READ_WHOLE, Cell, FieldInfos, Read, ShardReader, Stored, buffered
from tarloom.formats.webdataset.index import DaliIndex, split_name
from tarloom.names import clean_name, extension, member_suffix, unescape_id
from tarloom.payloads.unpack import PlainCopy
from tarloom.specs import Limits
from tarloom.storage.blob import Blob
from tarloom.storage.range_reader import RangeReader
from tarloom.tar.entries import Entry
from tarloom.tar.header import BLOCK, Damage, padded
from tarloom.tar.reader import ByteSource, MissingEndMarker, TarReader

_LIMITS = Limits()
_OCTAL_SIZE = re.compile(rb"[0-7]{11}")


class _Source(NamedTuple):
    read: Read

    def buffered(self, offset: int) -> memoryview:
        return memoryview(b"")


class WebDatasetReader(ShardReader):
    """Scans the shard's headers only when it is asked for a sample by number."""

    def __init__(self, blob: Blob, fields: FieldInfos, *, is_compressed: bool) -> None:
        self._blob = blob
        self._copy = PlainCopy(blob, _LIMITS) if is_compressed or not blob.ranged else None
        self._suffixes = {member_suffix(name, ext): (name, ext) for name in fields for ext in fields[name].extensions}

    @cached_property
    def _samples(self) -> list[tuple[str, list[Entry]]]:
        with RangeReader(self.plain()) as range_reader:
            return _by_key(self._scan(range_reader, 0, self.plain().size, has_end_marker=True))

    def _scan(self, source: ByteSource, start: int, end: int, has_end_marker: bool) -> list[Entry]:
        entries: list[Entry] = []
        try:
            entries.extend(TarReader(source, start, end, _LIMITS.extended_header, _LIMITS.unpacked_chunk))
        except Damage as damage:
            if has_end_marker or not isinstance(damage, MissingEndMarker):
                raise DataError(f"{self._blob.public_url} is damaged {damage}") from None
        return entries

    def __len__(self) -> int:
        return len(self._samples)

    def plain(self) -> Blob:
        return self._copy.blob if self._copy else self._blob

    def span(self, number: int) -> tuple[int, int]:
        return self._end_of(number - 1) if number else 0, self._end_of(number)

    def _end_of(self, number: int) -> int:
        last = self._samples[number][1][-1]
        return last.offset + padded(last.size)

    def sample(self, number: int) -> tuple[str, dict[str, Cell]]:
        key, entries = self._samples[number]
        start, end = entries[0].offset, entries[-1].offset + entries[-1].size
        is_small = end - start < MAX_READ_WHOLE
        return self._sample(key, entries, buffered(self.read, start, end) if is_small else self.read)

    def parse(self, read: Read, start: int, stop: int) -> tuple[str, dict[str, Cell]]:
        if sample := self._plain_sample(read, start, stop):
            return sample
        found = _by_key(self._scan(_Source(read), start, stop, has_end_marker=False))
        if len(found) != 1:
            raise DataError(f"{self._blob.public_url} is damaged at offset {start}: no sample lies there")
        return self._sample(*found[0], read)

    def _plain_sample(self, read: Read, start: int, stop: int) -> tuple[str, dict[str, Cell]] | None:
        """Parse the plain headers that tarloom writes, several times as fast as `TarReader`. Return None for others."""
        cells: dict[str, Cell] = {}
        prefix = ""
        while start + BLOCK <= stop:
            block = read(start, BLOCK)
            # The low half of Adler-32 is one more than the sum of the bytes. A checksum counts itself as eight spaces.
            checksum = (zlib.adler32(block) & 0xFFFF) - 1 - sum(block[148:156]) + 8 * 0x20
            if block[148:157] != b"%06o\0 0" % checksum or not (block.isascii() and _OCTAL_SIZE.match(block, 124)):
                return None
            name, size = block[:100].partition(b"\0")[0].decode(), int(block[124:135], 8)
            prefix = prefix or split_name(name)[0] + "."
            kind = self._suffixes.get(name[len(prefix) :])
            if kind is None or not name.startswith(prefix):
                return None
            cells[kind[0]] = Stored(kind[1], size, partial(_read_from, read, start + BLOCK))
            start += BLOCK + size + -size % BLOCK
        return (unescape_id(clean_name(prefix[:-1])), cells) if cells and start == stop else None

    def _sample(self, key: str, entries: list[Entry], read: Read) -> tuple[str, dict[str, Cell]]:
        cells: dict[str, Cell] = {}
        for entry in entries:
            suffix = entry.name[len(key) + 1 :]
            field, ext = self._suffixes.get(suffix) or (suffix, extension(entry.name))
            cells[field] = Stored(ext, entry.size, partial(_read_from, read, entry.offset))
        return unescape_id(key), cells

    def index_lines(self) -> list[str]:
        index = DaliIndex()
        for _, entries in self._samples:
            for entry in entries:
                index.add_at(entry.name, entry.offset, entry.size)
        return index.lines()


def _by_key(entries: list[Entry]) -> list[tuple[str, list[Entry]]]:
    return [(key, list(own)) for key, own in itertools.groupby(entries, lambda entry: split_name(entry.name)[0])]


def _read_from(read: Read, start: int, offset: int, size: int) -> bytes:
    return read(start + offset, size)
