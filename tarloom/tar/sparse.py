"""The maps of sparse files: old GNU, and GNU's PAX versions 0.0, 0.1 and 1.0."""

from collections.abc import Callable, Iterator

from tarloom.tar.header import BLOCK, parse_decimal, parse_number

Extents = list[tuple[int, int]]
"""The (offset, size) of each stored stretch of a sparse file. The rest is zeros."""
NextBlock = Callable[[], bytes]

_ZEROS = bytes(1 << 20)


def old_gnu_map(header: bytes, next_block: NextBlock) -> tuple[Extents, int]:
    """The extents and the real size. The map goes on in blocks after the header."""
    slots, goes_on = [header[386:482]], header[482]
    while goes_on:
        block = next_block()
        slots.append(block[:504])
        goes_on = block[504]
    pairs = (table[at : at + 24] for table in slots for at in range(0, len(table), 24))
    extents = [(parse_number(pair[:12]), parse_number(pair[12:])) for pair in pairs if any(pair)]
    return extents, parse_number(header[483:495])


def pax_map(records: list[tuple[bytes, bytes]], next_block: NextBlock) -> tuple[Extents, int] | None:
    """The extents and the real size, if the records describe a sparse file. In 1.0 the map leads the payload."""
    values = dict(records)
    size = values.get(b"GNU.sparse.realsize") or values.get(b"GNU.sparse.size")
    if size is None:
        return None
    if values.get(b"GNU.sparse.major") == b"1":
        blocks = [next_block()]
        count = 2 * parse_decimal(blocks[0].partition(b"\n")[0])
        lines = blocks[0].count(b"\n")
        while lines <= count:
            blocks.append(next_block())
            lines += blocks[-1].count(b"\n")
        texts = b"".join(blocks).split(b"\n")[1 : count + 1]
    elif values.get(b"GNU.sparse.map"):
        texts = values[b"GNU.sparse.map"].split(b",")
    else:
        texts = [value for key, value in records if key in (b"GNU.sparse.offset", b"GNU.sparse.numbytes")]
    if len(texts) % 2:
        raise ValueError("a sparse map has an offset without a size")
    numbers = list(map(parse_decimal, texts))
    return list(zip(numbers[::2], numbers[1::2], strict=True)), parse_decimal(size)


def checked(extents: Extents, size: int, stored: int) -> Extents:
    """The extents that hold bytes, once they are known to fit the file and its stored payload."""
    extents = [extent for extent in extents if extent[1]]
    reached = 0
    for offset, length in extents:
        if offset < reached or offset + length > size:
            raise ValueError("a sparse map is out of order or too long for its file")
        reached = offset + length
    if not 0 <= stored - sum(length for _, length in extents) < BLOCK:
        raise ValueError("a sparse map does not fit its stored bytes")
    return extents


def expand(extents: Extents, size: int, stored: Callable[[int, int], Iterator[bytes]]) -> Iterator[bytes]:
    """The content in pieces. `stored` streams an (offset, size) of the stored payload."""
    reached = taken = 0
    for offset, length in (*extents, (size, 0)):
        for at in range(reached, offset, len(_ZEROS)):
            yield _ZEROS[: offset - at]
        if length:
            yield from stored(taken, length)
        reached, taken = offset + length, taken + length
