"""Turns a batch of members into the bytes of a tar.

One at a time, a header and three buffers cost several times as much as a small member's bytes. Here the headers are
built with numpy and laid over the pieces that `PayloadReader` fills, and the padding is wiped in the same way.
"""

from collections.abc import Iterator
from contextlib import closing
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tarloom import columns
from tarloom.batches import MemberBatch
from tarloom.columns import Array, Ints, Mask
from tarloom.payloads.fetch import PayloadReader
from tarloom.tar.header import BLOCK, header_hashes, padded
from tarloom.tar.writer import LARGEST_SIZE, LONGEST_NAME, HeaderBuilder

_HEADERS = HeaderBuilder()
_SIZE, _CHECKSUM = slice(124, 135), slice(148, 154)
_VARYING = 160
"""Plain headers are all alike after so many bytes."""
_BLANK = np.frombuffer(_HEADERS.header("", 0), np.uint8)
_BLANK_SUM = int(_BLANK[_CHECKSUM].tobytes(), 8)
_KEPT_BYTES = ((np.arange(BLOCK) < np.arange(BLOCK)[:, None]) * 255).astype(np.uint8)
"""Row n masks all but the first n bytes of a block."""
_OCTAL = np.array([b"%04o" % number for number in range(8**4)]).view(np.uint8).reshape(-1, 4)
_OCTAL_SUMS = _OCTAL.sum(axis=1, dtype=np.int64) - 4 * ord("0")
_MEMBERS_AT_ONCE = 1 << 14


class TarLayout(NamedTuple):
    targets: Ints
    """Where each payload starts."""
    size: int
    is_pax: Mask
    pax_headers: list[bytes]
    """All that goes before the payload, for each member that needs PAX."""


def pax_members(names: Array, sizes: Ints) -> Mask:
    """Return which members need a PAX header, for their names or their sizes."""
    offsets, letters = columns.offsets_and_bytes(names)
    is_pax = (np.diff(offsets) > LONGEST_NAME) | (sizes > LARGEST_SIZE)
    is_pax[np.searchsorted(offsets, np.flatnonzero(letters > 127), "right") - 1] = True
    return np.asarray(is_pax, np.bool_)


def layout_of(names: Array, sizes: Ints) -> TarLayout:
    is_pax = pax_members(names, sizes)
    headers = list(map(_HEADERS.header, columns.to_texts(names.filter(is_pax)), sizes[is_pax].tolist()))
    header_sizes = np.full(len(sizes), BLOCK)
    header_sizes[is_pax] = list(map(len, headers))
    starts = columns.starts_of(header_sizes + padded(sizes))
    return TarLayout(starts[:-1] + header_sizes, int(starts[-1]), is_pax, headers)


def tar_pieces(names: Array, members: MemberBatch) -> Iterator[memoryview]:
    """Yield the members as tar bytes, without an end marker. A piece is valid until the next one is asked for."""
    for start in range(0, len(members), _MEMBERS_AT_ONCE):
        stop = min(len(members), start + _MEMBERS_AT_ONCE)
        yield from _pieces(names[start:stop], members.slice(start, stop))


def _pieces(names: Array, members: MemberBatch) -> Iterator[memoryview]:
    sizes = members.numbers("size")
    layout = layout_of(names, sizes)
    # All places below count blocks.
    plain_places = layout.targets[~layout.is_pax] // BLOCK - 1
    plain_headers = _header_starts(names.filter(~layout.is_pax), sizes[~layout.is_pax])
    pax_blocks = np.frombuffer(b"".join(layout.pax_headers), np.uint8).reshape(-1, BLOCK)
    pax_counts = np.array(list(map(len, layout.pax_headers)), np.int64) // BLOCK
    pax_places = columns.ranges(layout.targets[layout.is_pax] // BLOCK - pax_counts, pax_counts)
    ends = (layout.targets + sizes)[sizes % BLOCK > 0]
    padded_places, kept_bytes = ends // BLOCK, ends % BLOCK

    with closing(PayloadReader(members, layout.targets)) as reader:
        buffer = np.empty(min(reader.piece_size, layout.size), np.uint8)
        for start in range(0, layout.size, len(buffer)):
            piece = buffer[: layout.size - start]
            reader.fill(piece, start)
            blocks, first = piece.reshape(-1, BLOCK), start // BLOCK
            bounds = first, first + len(blocks)
            rows = slice(*padded_places.searchsorted(bounds))
            places = padded_places[rows] - first
            last_blocks = blocks.take(places, axis=0)
            last_blocks &= _KEPT_BYTES.take(kept_bytes[rows], axis=0)
            blocks[places] = last_blocks
            rows = slice(*plain_places.searchsorted(bounds))
            blocks[plain_places[rows] - first] = _BLANK
            blocks[plain_places[rows] - first, :_VARYING] = plain_headers[rows]
            rows = slice(*pax_places.searchsorted(bounds))
            blocks[pax_places[rows] - first] = pax_blocks[rows]
            yield piece.data


def written_header_hashes(names: Array, sizes: Ints) -> Ints:
    """Return the hash of the header that each of these members has in a shard, or 0 where it needs PAX."""
    rows, hashes = np.flatnonzero(~pax_members(names, sizes)), np.zeros(len(sizes), np.int64)
    hashes[rows] = header_hashes(_header_starts(names.take(rows), sizes[rows]), slice(None))
    return hashes


def _header_starts(names: Array, sizes: Ints) -> NDArray[np.uint8]:
    """Build the part of each header that varies. The names are ASCII, and fit."""
    starts = np.tile(_BLANK[:_VARYING], (len(names), 1))
    offsets, letters = columns.offsets_and_bytes(names)
    lengths = np.diff(offsets)
    width = int(lengths.max(initial=0))
    starts[:, :width][np.arange(width) < lengths[:, None]] = letters
    size_parts = np.stack((sizes >> 24, sizes >> 12 & 4095, sizes & 4095), axis=1)
    starts[:, _SIZE] = _OCTAL[size_parts].reshape(-1, 12)[:, 1:]
    checksums = _BLANK_SUM + columns.run_sums(letters, offsets) + _OCTAL_SUMS[size_parts].sum(axis=1)
    starts[:, _CHECKSUM] = _OCTAL[np.stack((checksums >> 12, checksums & 4095), axis=1)].reshape(-1, 8)[:, 2:]
    return starts
