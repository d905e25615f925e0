"""Parses all ordinary headers in a buffer at once, with numpy. Small members would spend most of a scan in Python."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tarloom.tar.header import BLOCK, header_hashes, padded

_Bytes = NDArray[np.uint8]
_Ints = NDArray[np.int64]
_MAGIC = int.from_bytes(b"ust", "little")
_MTIME = np.frombuffer(b" mtime=", np.uint8)
_FILE, _FOLDER, _PAX = ord("0"), ord("5"), ord("x")


class PlainFiles(NamedTuple):
    """Consecutive files that need none of the general parser's rules."""

    names: NDArray[np.bytes_]
    """As they are stored. Each ends at its first NUL."""
    offsets: _Ints
    sizes: _Ints
    headers: _Ints
    last_header: int
    """The offset of the last header that was read, which may be a folder's."""
    end: int
    """Where the next header starts."""


def leading_files(buffer: memoryview, offset: int, end: int, stop: int) -> PlainFiles | None:
    """Parse the files and folders that `buffer` opens with, up to the first whose header lies at `stop` or beyond.

    The buffer lies at `offset` in an archive that ends at `end`. Any block with ustar's magic is taken for a header,
    and is believed if the chain of headers leads to it.
    """
    blocks = np.frombuffer(buffer, np.uint8, len(buffer) & -BLOCK).reshape(-1, BLOCK)
    rows = np.flatnonzero(blocks.view("<u4")[:, 64] >> 8 == _MAGIC)
    if not len(rows) or rows[0]:
        return None
    headers = blocks.take(rows, axis=0)
    hashes = header_hashes(headers, slice(None))
    sizes, checksums = _octal(headers[:, 124:136]), _octal(headers[:, 148:155])
    offsets, kinds = offset + (rows + 1) * BLOCK, headers[:, 156]
    is_file = ((kinds == _FILE) | (kinds == 0)) & (headers[:, 345] == 0) & _is_file_name(headers)
    is_entry = is_known = is_file | (kinds == _FOLDER) & (sizes == 0)
    if (is_pax := kinds == _PAX).any():  # Python's tarfile writes one before each member.
        is_known = is_entry | is_pax & _is_only_a_time(blocks[np.minimum(rows + 1, len(blocks) - 1), :100], sizes)
    is_sound = is_known & (sizes >= 0) & (offsets + sizes <= end) & (checksums == _checksums(headers))
    chain = _chain(rows, rows + 1 + padded(sizes) // BLOCK, is_sound)
    entries = chain[is_entry[chain]]
    entries = entries[: np.searchsorted(offsets[entries] - BLOCK, stop) + 1]
    if not len(entries):
        return None
    files, last = entries[is_file[entries]], entries[-1]
    names = headers[files, :100].view("S100").ravel()
    next_header = int(offsets[last] + padded(sizes[last]))
    return PlainFiles(names, offsets[files], sizes[files], hashes[files], int(offsets[last]) - BLOCK, next_header)


def _chain(rows: _Ints, next_rows: _Ints, is_sound: NDArray[np.bool_]) -> _Ints:
    """Follow sound headers from the first. Candidates that it passes over lay in payloads."""
    if (rows[1:] == next_rows[:-1]).all():
        return np.flatnonzero(np.logical_and.accumulate(is_sound))
    candidates = dict(zip(rows[is_sound].tolist(), np.flatnonzero(is_sound).tolist(), strict=True))
    chain, following, row = [], next_rows.tolist(), 0
    while (candidate := candidates.get(row)) is not None:
        chain.append(candidate)
        row = following[candidate]
    return np.array(chain, np.int64)


def _checksums(headers: _Bytes) -> _Ints:
    """Sum each header's bytes, with blanks for its checksum field."""
    sums = headers.sum(axis=1, dtype=np.uint32) - headers[:, 148:156] @ np.ones(8, np.int64)
    return np.asarray(sums + 8 * ord(" "), np.int64)


def _octal(fields: _Bytes) -> _Ints:
    """Parse octal fields. One that is not all digits and a terminator gives -1."""
    digits = fields[:, :-1] - ord("0")
    is_plain = fields[:, -1] | ord(" ") == ord(" ")
    if digits.max() > 7:
        is_plain &= digits.max(axis=1) < 8
    return np.where(is_plain, digits @ 8 ** np.arange(digits.shape[1])[::-1], -1)


def _is_file_name(headers: _Bytes) -> NDArray[np.bool_]:
    """An empty name, or one that ends in a slash as old tars mark folders, is left to the general parser."""
    lengths = (headers[:, :101] == 0).argmax(axis=1)
    lengths[(lengths == 0) & (headers[:, 0] != 0)] = 100
    return np.asarray((lengths > 0) & (headers[np.arange(len(headers)), lengths - 1] != ord("/")))


def _is_only_a_time(bodies: _Bytes, sizes: _Ints) -> NDArray[np.bool_]:
    is_one_record = (bodies[:, 0] == sizes // 10 + ord("0")) & (bodies[:, 1] == sizes % 10 + ord("0"))
    is_closed = bodies[np.arange(len(bodies)), np.clip(sizes - 1, 0, 99)] == ord("\n")
    return np.asarray((sizes < 100) & is_one_record & is_closed & (bodies[:, 2:9] == _MTIME).all(axis=1))
