"""Parses all headers in a buffer at once, with numpy. That takes a third of the time where members are small."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tarloom.names import clean_name
from tarloom.tar.header import BLOCK, checksum_fields

_Blocks = NDArray[np.uint8]
_MAGIC = int.from_bytes(b"ust", "little")
_MTIME = np.frombuffer(b" mtime=", np.uint8)


class Files(NamedTuple):
    names: list[str]
    offsets: list[int]
    sizes: list[int]
    checksums: list[int]


def leading_files(buffer: memoryview, offset: int, end: int) -> Files:
    """The ordinary files that `buffer` opens with. It lies at `offset` in an archive that ends at `end`.

    Any block with ustar's magic is taken for a header, and is believed as long as each one leads to the next.
    """
    blocks = np.frombuffer(buffer, np.uint8, len(buffer) & -BLOCK).reshape(-1, BLOCK)
    rows = np.flatnonzero(blocks.view("<u4")[:, 64] >> 8 == _MAGIC)
    headers = blocks[rows]
    sizes, checksums = _octal(headers[:, 124:136]), _octal(headers[:, 148:155])
    offsets, kinds = offset + (rows + 1) * BLOCK, headers[:, 156]
    fields = checksum_fields(headers)
    headers[:, 148:156] = ord(" ")
    is_file = is_known = ((kinds == ord("0")) | (kinds == 0)) & (headers[:, 0] != 0) & (headers[:, 345] == 0)
    if (is_pax := kinds == ord("x")).any():  # Python's tarfile writes one before each member.
        is_known = is_file | is_pax & _is_only_a_time(blocks[np.minimum(rows + 1, len(blocks) - 1), :100], sizes)
    follows = rows == np.append(0, rows + (sizes + 2 * BLOCK - 1) // BLOCK)[:-1]
    is_sound = (checksums == headers.sum(axis=1, dtype=np.uint32)) & (sizes >= 0) & (offsets + sizes <= end)
    taken = np.flatnonzero(np.logical_and.accumulate(is_known & follows & is_sound) & is_file)
    names = _names(headers[taken, :100])
    taken = taken[: len(names)]
    return Files(names, offsets[taken].tolist(), sizes[taken].tolist(), fields[taken].tolist())


def _octal(fields: _Blocks) -> NDArray[np.int64]:
    """-1 for a field that is not all digits and one terminator."""
    digits = fields[:, :-1] - ord("0")
    is_plain = (digits.max(axis=1) < 8) & (fields[:, -1] | ord(" ") == ord(" "))
    return np.where(is_plain, digits @ 8 ** np.arange(digits.shape[1])[::-1], -1)


def _is_only_a_time(bodies: _Blocks, sizes: NDArray[np.int64]) -> NDArray[np.bool_]:
    is_one_record = (bodies[:, 0] == sizes // 10 + ord("0")) & (bodies[:, 1] == sizes % 10 + ord("0"))
    is_closed = bodies[np.arange(len(bodies)), np.clip(sizes - 1, 0, 99)] == ord("\n")
    return np.asarray((sizes < 100) & is_one_record & is_closed & (bodies[:, 2:9] == _MTIME).all(axis=1))


def _names(fields: _Blocks) -> list[str]:
    """Up to the first that is a folder's."""
    stripped = fields.view("S100").ravel().tolist()
    if b"\0" in b"".join(stripped):
        stripped = [name.partition(b"\0")[0] for name in stripped]
    text = b"\0".join([b"", *stripped, b""]).decode("utf-8", "surrogateescape")
    if (folder := text.find("/\0")) >= 0:
        text = text[: text.rindex("\0", 0, folder) + 1]
    names = text.split("\0")[1:-1]
    return list(map(clean_name, names)) if "\0." in text or "\0/" in text or "//" in text else names
