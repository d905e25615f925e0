"""Turns many small local members into tar bytes at once, with numpy.

One at a time, a header and three buffers cost several times as much as the member's bytes. Here payloads are read
straight to their places in the output. Members that follow each other in their chunk take one read together, and the
chunk's own headers and padding, which come along, are checked and overwritten.
"""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import closing

import numpy as np
from numpy.typing import NDArray

from tarloom.model import Member
from tarloom.payloads.fetch import wrong_header
from tarloom.storage.local import LocalFiles
from tarloom.tar.header import BLOCK, checksum_fields
from tarloom.tar.writer import LONGEST_NAME, HeaderBuilder

_PIECE = 2 << 20  # Within the processor's cache.
_LARGEST, _MIN_MEMBERS = 1 << 20, 32
_SIZE, _CHECKSUM, _VARYING = slice(124, 135), slice(148, 154), 160
_BLANK = np.frombuffer(HeaderBuilder().header("", 0), np.uint8)
_BLANK_SUM = int(_BLANK[_CHECKSUM].tobytes(), 8)
_KEPT_BYTES = ((np.arange(BLOCK) < np.arange(BLOCK)[:, None]) * 255).astype(np.uint8).view(np.uint64)
"""Row n masks all but the first n bytes of a block."""


def suits(names: Sequence[str], members: Sequence[Member]) -> bool:
    chunks = {id(member.chunk): member.chunk for member in members}.values()
    return (
        len(members) >= _MIN_MEMBERS
        and all(chunk is None or (chunk.blob.is_local and not chunk.blob.parts) for chunk in chunks)
        and not [member for member in members if member.size > _LARGEST or member.extents is not None]
        and max(map(len, names)) <= LONGEST_NAME
        and "".join(names).isascii()
    )


def _octal_digits(numbers: NDArray[np.int64], place: slice) -> NDArray[np.int64]:
    shifts = 3 * np.arange(place.stop - place.start)[::-1]
    return np.asarray(numbers[:, None] >> shifts & 7, np.int64)


def _header_starts(names: Sequence[str], sizes: NDArray[np.int64]) -> NDArray[np.uint8]:
    """The first bytes of each header. The rest is the same in all."""
    starts = np.tile(_BLANK[:_VARYING], (len(names), 1))
    letters = np.array(names, f"S{LONGEST_NAME}").view(np.uint8).reshape(-1, LONGEST_NAME)
    digits = _octal_digits(sizes, _SIZE)
    starts[:, :LONGEST_NAME], starts[:, _SIZE] = letters, digits + ord("0")
    checksums = _BLANK_SUM + letters.sum(axis=1, dtype=np.int64) + digits.sum(axis=1)
    starts[:, _CHECKSUM] = _octal_digits(checksums, _CHECKSUM) + ord("0")
    return starts


def tar_pieces(names: Sequence[str], members: Sequence[Member]) -> Iterator[memoryview]:
    """For members that `suits` passed. Each piece is valid until the next one is asked for."""
    sizes, offsets = np.array([m.size for m in members]), np.array([m.offset for m in members])
    chunks = np.array([id(m.chunk) if m.chunk else 0 for m in members])
    ends = np.cumsum((sizes + 2 * BLOCK - 1) // BLOCK)  # In blocks, as are `rows`.
    rows, headers = np.concatenate(([0], ends)), _header_starts(names, sizes)
    places = (rows[:-1] + 1) * BLOCK
    piece_of = rows[:-1] // (_PIECE // BLOCK)
    opens_piece = np.diff(piece_of, prepend=-1) != 0
    opens_read = opens_piece | (chunks == 0)
    opens_read[1:] |= (np.diff(chunks) != 0) | (np.diff(offsets - places) != 0)
    checksums = np.array([m.checksum for m in members], np.uint64)
    has_header = ~opens_read & (checksums != 0)

    buffer = np.empty(((_PIECE + _LARGEST) // BLOCK + 2, BLOCK), np.uint8)
    view, words = buffer.reshape(-1).data, buffer.view(np.uint64)
    bounds = [*np.flatnonzero(opens_piece).tolist(), len(members)]
    with closing(LocalFiles()) as files:
        for start, stop in itertools.pairwise(bounds):
            firsts = start + np.flatnonzero(opens_read[start:stop])
            lasts, base = np.append(firsts[1:], stop) - 1, rows[start]
            starts, stops = places[firsts] - base * BLOCK, places[lasts] + sizes[lasts] - base * BLOCK
            _fill(view, [members[first] for first in firsts.tolist()], starts.tolist(), stops.tolist(), files)
            own_rows, rests = rows[start:stop] - base, sizes[start:stop] % BLOCK
            differs = has_header[start:stop] & (checksum_fields(buffer[own_rows]) != checksums[start:stop])
            for member in (members[at] for at in (start + np.flatnonzero(differs)).tolist()):
                if member.chunk and member.chunk.blob.is_input:
                    raise wrong_header(member)
            words[(ends[start:stop] - 1 - base)[rests > 0]] &= _KEPT_BYTES[rests[rests > 0]]
            buffer[own_rows, :_VARYING], buffer[own_rows, _VARYING:] = headers[start:stop], _BLANK[_VARYING:]
            yield view[: (ends[stop - 1] - base) * BLOCK]


def _fill(view: memoryview, firsts: list[Member], starts: list[int], stops: list[int], files: LocalFiles) -> None:
    """Fill each span of `view` from where its first member lies."""
    reads: dict[int, tuple[Member, list[tuple[int, memoryview]]]] = {}
    for member, start, stop in zip(firsts, starts, stops, strict=True):
        if member.chunk is None:
            view[start:stop] = member.data or b""
        else:
            reads.setdefault(id(member.chunk), (member, []))[1].append((member.offset, view[start:stop]))
    for member, targets in reads.values():
        assert member.chunk is not None
        files.read_into(member.chunk.blob, targets)
