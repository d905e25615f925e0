"""Samples as a shard holds them: a batch of columns, each with a cell for every sample."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, Self, overload

import numpy as np

from tarloom.fields.registry import is_gzipped
from tarloom.model import FieldInfo

_PIECE = 4 << 20

Read = Callable[[int, int], bytes]
"""Takes an offset and a size."""


class Unread:
    """Bytes that stay in their file until they are sliced."""

    __slots__ = ("_offset", "_read", "_size")

    def __init__(self, read: Read, offset: int, size: int) -> None:
        self._read, self._offset, self._size = read, offset, size

    def __len__(self) -> int:
        return self._size

    @overload
    def __getitem__(self, place: int) -> int: ...
    @overload
    def __getitem__(self, place: slice) -> bytes: ...
    def __getitem__(self, place: int | slice) -> int | bytes:
        if isinstance(place, int):
            return self._read(self._offset + place, 1)[0]
        start, stop, _ = place.indices(self._size)
        return self._read(self._offset + start, stop - start) if stop > start else b""

    def part(self, start: int, stop: int) -> "Unread":
        return Unread(self._read, self._offset + start, stop - start)


Payload = bytes | Unread
"""`payload[:]` gives the bytes of either."""
Cell = Payload | np.ndarray[Any, Any] | int | float
"""A field of one sample. Formats with typed columns give arrays, numbers and bools as such. A list is a payload."""
Kind = tuple[str, str]
"""A field and an extension."""


def pieces_of(payload: Payload) -> Iterator[bytes]:
    return (payload[at : at + _PIECE] for at in range(0, len(payload), _PIECE))


def stored_extension(field: FieldInfo | None) -> str:
    """Return a field's extension in a format that keeps no names, and stores checked payloads without their gzip."""
    ext = field.extensions[0] if field and field.extensions else ""
    if field and field.checked and field.type != "bytes" and is_gzipped(ext):
        return ext.removesuffix("gz").rstrip(".")
    return ext


@dataclass
class StoredBatch:
    """Some samples of a dataset. A cell is None where a sample lacks that kind of member."""

    ids: list[str]
    columns: dict[Kind, list[Any]] = field(default_factory=dict)

    @classmethod
    def blank(cls, count: int) -> Self:
        return cls([""] * count)

    def __len__(self) -> int:
        return len(self.ids)

    def column(self, kind: Kind) -> list[Any]:
        """Return a column, which is added if it is new."""
        cells = self.columns.get(kind)
        if cells is None:
            cells = self.columns[kind] = [None] * len(self.ids)
        return cells

    def rows_with(self, kind: Kind) -> Sequence[int]:
        cells = self.columns[kind]
        if type(None) not in set(map(type, cells)):
            return range(len(cells))
        return [row for row, cell in enumerate(cells) if cell is not None]

    def cells_in(self, kind: Kind, rows: Sequence[int]) -> list[Any]:
        """Return the cells in these different rows, which are in order."""
        cells = self.columns[kind]
        return cells if len(rows) == len(cells) else [cells[row] for row in rows]

    def sample(self, row: int) -> dict[Kind, Cell]:
        return {kind: cells[row] for kind, cells in self.columns.items() if cells[row] is not None}

    def put(self, places: Sequence[int], other: "StoredBatch") -> None:
        """Give the samples at these places the ids and the cells of another batch."""
        pairs = [(self.ids, other.ids), *((self.column(kind), cells) for kind, cells in other.columns.items())]
        for own, given in pairs:
            if isinstance(places, range):
                own[places.start : places.stop] = given
            else:
                for place, value in zip(places, given, strict=True):
                    own[place] = value

    def lay_over(self, added: "StoredBatch") -> None:
        """Take the cells of the same samples in a later layer, in place of those of the same fields."""
        for kind, cells in added.columns.items():
            others = [own for other, own in self.columns.items() if other[0] == kind[0]]
            if not others:
                self.columns[kind] = cells
                continue
            column = self.column(kind)
            for row, cell in enumerate(cells):
                if cell is not None:
                    for own in others:
                        own[row] = None
                    column[row] = cell
