"""Walks the headers of a plain archive."""

import itertools
import re
import struct
from collections.abc import Callable, Iterator
from typing import Protocol

from isal.isal_zlib import adler32
from msgspec import Struct

from tarloom.names import clean_name
from tarloom.tar import dense, sparse
from tarloom.tar.header import (
    BLOCK,
    Damage,
    checksum_field,
    describe_non_tar,
    header_name,
    is_header,
    padded,
    parse_decimal,
    parse_number,
    pax_records,
)
from tarloom.tar.sparse import Extents
from tarloom.wording import quote

FILE, HARD_LINK, SYMLINK, SPECIAL = "file", "hard link", "symbolic link", "special"
_KINDS = {b"1": HARD_LINK, b"2": SYMLINK, **dict.fromkeys((b"3", b"4", b"6", b"M"), SPECIAL)}
_BODYLESS = (b"1", b"2", b"3", b"4", b"5", b"6")
# Folders, GNU's folder listings, volume labels and old rename lists; Solaris's ACLs and attributes; star's inodes.
_NOT_MEMBERS = (b"5", b"D", b"V", b"N", b"A", b"E", b"I")
_RECORD = 20 * BLOCK
_DENSE_BUFFER = 256 << 10
_EXTENDED = (b"x", b"X", b"g", b"L", b"K")
_NAME_SIZE_CHECKSUM = struct.Struct("100s24x12s12x8s")
_ONLY_A_TIME = re.compile(rb"(\d\d) mtime=[\d.]+\n")


class ByteSource(Protocol):
    """An archive's bytes. The hot loop reads `buffer`, which holds those from `start` on, without a call."""

    buffer: bytes
    start: int

    def read(self, offset: int, size: int) -> bytes:
        """Return the bytes of a range, fewer at the end. This may move the buffer."""


class Entry(Struct, gc=False):
    """Anything in an archive but a folder. `offset` is that of the payload."""

    name: str
    offset: int
    size: int
    ordinal: int
    kind: str = FILE
    target: str = ""
    extents: Extents | None = None
    checksum: int = 0
    """See `Member.checksum`."""


class MissingEndMarker(Damage):
    """The archive stops cleanly after a member, so it may or may not be whole."""


class _AdlerLow(dict[bytes, int]):
    """The low half of Adler-32 (one plus the byte sum) for an ASCII header, by its checksum field."""

    def __missing__(self, field: bytes) -> int:
        try:
            value = 1 + parse_number(field) - 8 * ord(" ") + sum(field)
        except ValueError:
            return -1
        if len(self) < 1 << 16:
            self[field] = value
        return value


_ADLER_LOW = _AdlerLow()


class TarReader:
    """Yields the whole entries of the archive in `start:end`, then raises `Damage` if there is any."""

    def __init__(
        self, source: ByteSource, start: int, end: int, max_extended_header: int, max_sparse_size: int
    ) -> None:
        self._source, self._start, self._end = source, start, end
        self._max_extended_header, self._max_sparse_size = max_extended_header, max_sparse_size
        self._at = start
        self._count = 0
        self._global: dict[bytes, bytes] = {}
        self.trailing: int | None = None
        """Where bytes start that follow the end marker and are no archive."""

    def __iter__(self) -> Iterator[Entry]:
        while True:
            if not self._global:
                yield from self._plain_files()
            block = self._block()
            if any(block) or not block:
                if entry := self._entry(block):
                    yield entry
            elif not self._seek_next_archive():
                return

    def _plain_files(self) -> Iterator[Entry]:
        """The hot loop. It stops at the first header that is not an ordinary file's, which `_entry` then takes.

        The bytes of an ASCII header sum to less than 65521, so Adler-32 gives their exact sum.
        """
        source, end, unpack, sums = self._source, self._end, _NAME_SIZE_CHECKSUM.unpack_from, _ADLER_LOW
        at = self._at
        while at + BLOCK <= end:
            start = at - source.start
            block = source.buffer[start : start + BLOCK] if start >= 0 else b""
            if len(block) < BLOCK:
                block = source.read(at, BLOCK)
                if files := self._dense_files(at):
                    yield from files
                    at = self._at
                    continue
            name, digits, checksum = unpack(block)
            if not block.isascii() or adler32(block) & 0xFFFF != sums[checksum] or block[345]:
                return
            digits = digits.rstrip(b" \0")
            if not digits.isdigit():
                return
            try:
                size = int(digits, 8)
            except ValueError:
                return
            offset = at + BLOCK
            at = offset + (size + 511 & -512)
            if block[156] == 120 and size < 100:  # "x": Python's tarfile writes one before each member.
                record = _ONLY_A_TIME.fullmatch(source.read(offset, size))
                if record and int(record[1]) == size and offset == self._at + BLOCK:
                    continue
            text = name.partition(b"\0")[0].decode()
            if block[156] not in (48, 0) or offset + size > end or text[-1:] in "/":
                return
            if text[0] in "./" or "//" in text:
                text = clean_name(text)
            self._at = at
            self._count += 1
            yield Entry(text, offset, size, self._count, checksum=checksum_field(block))

    def _dense_files(self, at: int) -> list[Entry]:
        """The files at the start of a new buffer. The source's buffer is long only if members are small."""
        source = self._source
        if len(source.buffer) < _DENSE_BUFFER:
            return []
        names, offsets, sizes, checksums = dense.leading_files(
            memoryview(source.buffer)[at - source.start :], at, self._end
        )
        first = self._count + 1
        if names:
            self._at, self._count = offsets[-1] + padded(sizes[-1]), self._count + len(names)
        defaults = map(itertools.repeat, (FILE, "", None))
        return list(map(Entry, names, offsets, sizes, itertools.count(first), *defaults, checksums))

    def _block(self) -> bytes:
        return self._source.read(self._at, min(BLOCK, self._end - self._at)) if self._at < self._end else b""

    def _entry(self, block: bytes) -> Entry | None:
        """Read one entry of any dialect, with the extended headers before it."""
        first = self._at
        try:
            block, records = self._after_extended_headers(block)
            return self._described_by(block, records) if block else None
        except Damage:
            raise
        except ValueError as error:
            raise Damage(f"a header is malformed: {error}", first) from None

    def _after_extended_headers(self, block: bytes) -> tuple[bytes, list[tuple[bytes, bytes]]]:
        first = self._at
        records: list[tuple[bytes, bytes]] = []
        while True:
            self._check(block, is_continuation=self._at > first)
            kind = block[156:157]
            if kind not in _EXTENDED:
                return block, records
            size = parse_number(block[124:136])
            self._check_extension(first, self._at + size - first)
            if self._at + BLOCK + size > self._end:
                raise Damage("the archive is cut short within an extended header", self._at)
            data = self._source.read(self._at + BLOCK, size)
            self._at += BLOCK + padded(size)
            if kind == b"g":
                self._global |= {
                    key: value for key, value in pax_records(data) if key in (b"path", b"linkpath", b"size")
                }
                if not records:
                    return b"", []
            elif kind in b"xX":
                records += pax_records(data)
            else:  # A PAX name outranks a GNU one.
                records.append((b"GNU.longname" if kind == b"L" else b"GNU.longlink", data.partition(b"\0")[0]))
            block = self._block()

    def _check_extension(self, offset: int, size: int) -> None:
        if size > self._max_extended_header:
            raise Damage(f"an extended header of {size:,} bytes is over limits.extended_header", offset)

    def _check(self, block: bytes, is_continuation: bool) -> None:
        if is_header(block):
            return
        if self._at == self._start:
            raise Damage(describe_non_tar(block), self._at)
        if not block and not is_continuation and self._at == self._end:
            raise MissingEndMarker("the end marker is missing, so the archive may be cut short", self._end)
        if len(block) < BLOCK:
            raise Damage("the archive is cut short", min(self._at, self._end))
        raise Damage("a header's checksum is wrong", self._at)

    def _described_by(self, block: bytes, records: list[tuple[bytes, bytes]]) -> Entry | None:
        first, kind = self._at, block[156:157]
        values = self._global | dict(records)
        name = values.get(b"GNU.sparse.name") or values.get(b"path", values.get(b"GNU.longname", header_name(block)))
        target = values.get(b"linkpath", values.get(b"GNU.longlink", block[157:257].partition(b"\0")[0]))
        text = name.decode("utf-8", "surrogateescape")
        stored = parse_decimal(values[b"size"]) if values.get(b"size") else parse_number(block[124:136])
        self._at += BLOCK
        if kind in _BODYLESS and not (kind == b"1" and self._link_has_body(block, stored)):
            stored = 0

        body = self._at
        sparse_map: tuple[Extents, int] | None
        if kind == b"S":
            sparse_map = sparse.old_gnu_map(block, self._map_reader(first))
        else:
            sparse_map = sparse.pax_map(records, self._map_reader(first))
            stored -= self._at - body
        offset = self._at
        if stored < 0 or offset + stored > self._end:
            found = max(0, self._end - offset)
            raise Damage(f"the archive is cut short: {quote(text)} has {found:,} of its {stored:,} bytes", first)
        self._at = offset + padded(stored)
        if kind in _NOT_MEMBERS or (kind not in _KINDS and text.endswith("/")):
            return None

        self._count += 1
        entry = Entry(clean_name(text), offset, stored, self._count)
        if kind in _KINDS and not (kind == b"1" and stored):
            entry.kind, entry.target = _KINDS[kind], target.decode("utf-8", "surrogateescape")
        elif sparse_map:
            extents, entry.size = sparse_map
            entry.extents = sparse.checked(extents, entry.size, stored)
            if entry.size > self._max_sparse_size:
                raise Damage(f"the sparse file {quote(text)} is over limits.unpacked_chunk", first)
        else:
            entry.checksum = checksum_field(block)
        return entry

    def _link_has_body(self, block: bytes, size: int) -> bool:
        """PAX lets a hard link carry its bytes, while old tars gave it a size and no bytes."""
        following = self._block()
        return size > 0 and block[257:263] == b"ustar\0" and any(following) and not is_header(following)

    def _map_reader(self, header_offset: int) -> Callable[[], bytes]:
        def next_block() -> bytes:
            block = self._block()
            self._check_extension(header_offset, self._at - header_offset)
            if len(block) < BLOCK:
                raise Damage("the archive is cut short within a sparse map", header_offset)
            self._at += BLOCK
            return block

        return next_block

    def _seek_next_archive(self) -> bool:
        """Pass the end marker and its padding. True if another archive follows."""
        marker = self._at
        if self._end - marker < BLOCK:
            raise Damage("the archive is cut short within its end marker", marker)
        while self._at < self._end:
            piece = self._source.read(self._at, min(64 * BLOCK, self._end - self._at))
            zeros = len(piece) - len(piece.lstrip(b"\0"))
            if zeros < len(piece):
                self._at += zeros & -BLOCK
                return self._judge_bytes_after(marker)
            self._at += zeros
        return False

    def _judge_bytes_after(self, marker: int) -> bool:
        block = self._block()
        if (self._at - marker == BLOCK and len(block) == BLOCK) or (marker == self._start and not is_header(block)):
            # An end marker is two blocks. One alone, or a file that opens with zeros, is a wiped header.
            raise Damage("a header is all zeros, but the archive goes on", marker)
        if self._is_stale_padding():
            self.trailing = self._at
            return False
        if is_header(block):
            self._global = {}
            return True
        if block[257:262] == b"ustar":
            raise Damage("a further archive starts with a broken header", self._at)
        if self._header_follows():
            raise Damage("a stretch of zeros hides part of the archive, which goes on after it", marker)
        self.trailing = self._at
        return False

    def _is_stale_padding(self) -> bool:
        """Some writers fill their last record with what was in their buffer. No end marker follows that."""
        is_in_last_record = (self._end - self._start) % _RECORD == 0 and self._end - self._at < _RECORD
        return is_in_last_record and any(self._source.read(self._end - 2 * BLOCK, 2 * BLOCK))

    def _header_follows(self) -> bool:
        """Whether any later block is a header, as when a download left a hole."""
        for offset in range(self._at, self._end, 256 * BLOCK):
            piece = self._source.read(offset, min(256 * BLOCK, self._end - offset))
            blocks = (
                piece[at : at + BLOCK] for at in range(0, len(piece), BLOCK) if piece[at + 257 : at + 262] == b"ustar"
            )
            if any(map(is_header, blocks)):
                return True
        return False
