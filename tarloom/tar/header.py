"""The 512-byte header block, and the records of extended headers."""

import re
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from tarloom.errors import DataError

BLOCK = 512
_Size = TypeVar("_Size", int, NDArray[np.int64])
_HASH_FACTORS = np.cumprod(np.full(20, 0x9E3779B97F4A7C15, np.uint64))

_OCTAL = re.compile(rb"[ \0]*([0-7]*)(?: *\0.*| *)", re.DOTALL)
_PAX_LENGTH = re.compile(rb"(\d{1,19}) ")
_IMPOSTORS = (
    (re.compile(rb"version https://git-lfs"), "it is a Git LFS pointer; fetch the file with: git lfs pull"),
    (re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype html|html|head|body)", re.I),
     "it is an HTML page, perhaps a failed download"),
    (re.compile(rb"\s*<(\?xml|Error)"), "it is an XML document, perhaps a failed download"),
)  # fmt: skip
_OTHER_FORMATS = (
    (re.compile(rb"7z\xbc\xaf"), "it is a 7z file, not a tar; repack it"),
    (re.compile(rb"Rar!\x1a"), "it is a RAR file, not a tar; repack it"),
    (re.compile(rb"PAR1"), "it is a Parquet file, not a tar"),
    (re.compile(rb"\x04\x22\x4d\x18|\x1f\x9d|LZIP"), "it is compressed with lz4, compress or lzip; unpack it first"),
    (re.compile(rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a"), "it is an image"),
    (re.compile(rb"\x93NUMPY|\x89HDF\r\n|ARROW1|SQLite format 3"), "it is a NumPy, HDF5, Arrow or SQLite file"),
)  # fmt: skip


class Damage(DataError):
    """An archive cannot be read past `offset`."""

    def __init__(self, cause: str, offset: int = 0) -> None:
        super().__init__(cause, offset)
        self.cause, self.offset = cause, offset

    def __str__(self) -> str:
        return f"at offset {self.offset}: {self.cause}"


class NoArchive(Damage):
    """A file does not even start like an archive. Only its name can say that it should have."""


class OtherFormat(NoArchive):
    """A file starts like one of another kind, so nothing suggests that it is damaged."""


def padded(size: _Size) -> _Size:
    return (size + BLOCK - 1) & -BLOCK


def parse_number(field: bytes) -> int:
    """An octal or base-256 number. Raises ValueError for anything else, and for negative numbers."""
    if field[0] & 0xC0 == 0x80:
        return int.from_bytes(bytes((field[0] & 0x3F,)) + field[1:])
    match = _OCTAL.fullmatch(field)
    if not match:
        raise ValueError(f"{field!r} is no number")
    return int(match[1] or b"0", 8)


def parse_decimal(text: bytes) -> int:
    if not text.strip().isdigit() or len(text) > 30:
        raise ValueError(f"{text[:30]!r} is no number")
    return int(text)


def is_header(block: bytes) -> bool:
    """Whether the checksum holds. Some old tars summed signed bytes."""
    if len(block) < BLOCK:
        return False
    try:
        stored = parse_number(block[148:156])
    except ValueError:
        return False
    counted = block[:148] + b" " * 8 + block[156:BLOCK]
    return stored == sum(counted) or (stored != 0 and stored == sum(memoryview(counted).cast("b")))


def header_hashes(blocks: NDArray[np.uint8], rows: NDArray[np.int64] | slice) -> NDArray[np.int64]:
    """Hash the name, size and checksum of the headers in these rows. No hash is 0."""
    words = blocks.view("<u8")[rows, : len(_HASH_FACTORS)]
    return np.asarray(words @ _HASH_FACTORS >> np.uint64(33) | np.uint64(1), np.int64)


def header_hash(block: bytes) -> int:
    return int(header_hashes(np.frombuffer(block, np.uint8).reshape(1, BLOCK), slice(None))[0])


def header_name(block: bytes) -> bytes:
    """The name, with its prefix. GNU keeps times where ustar has the prefix, and star has a shorter one."""
    name = block[:100].partition(b"\0")[0]
    if block[257:263] != b"ustar\0":
        return name
    prefix = block[345 : 476 if block[508:512] == b"tar\0" else 500].partition(b"\0")[0]
    return prefix + b"/" + name if prefix else name


def pax_records(data: bytes) -> list[tuple[bytes, bytes]]:
    """The records `LENGTH key=value\\n`, in order, since sparse maps repeat their keys."""
    records, at = [], 0
    while at < len(data) and data[at]:
        length = _PAX_LENGTH.match(data, at)
        end = at + int(length[1]) if length else 0
        if not length or end <= length.end() or data[end - 1 : end] != b"\n":
            raise ValueError("a PAX record has a wrong length")
        key, equals, value = data[length.end() : end - 1].partition(b"=")
        if not equals:
            raise ValueError("a PAX record has no '='")
        records.append((key, value))
        at = end
    return records


def describe_non_tar(head: bytes, offset: int) -> Damage:
    """Say why a file that starts with these bytes is no tar."""
    if not head:
        return Damage("the file is empty (0 bytes)", offset)
    if head[257:262] == b"ustar" and len(head) == BLOCK:
        return Damage("a header's checksum is wrong", offset)
    for kind, signatures in ((NoArchive, _IMPOSTORS), (OtherFormat, _OTHER_FORMATS)):
        for signature, description in signatures:
            if signature.match(head):
                return kind(description, offset)
    if len(head) < BLOCK:
        return NoArchive(f"it is too short for a tar ({len(head)} bytes)", offset)
    return NoArchive("it does not start with a tar header", offset)
