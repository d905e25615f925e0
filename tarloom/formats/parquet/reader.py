"""Reads the samples of a Parquet shard."""

import bisect
import itertools
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tarloom.columns import Ints
from tarloom.errors import DataError, TarloomError
from tarloom.fields.base import Storage
from tarloom.fields.registry import field_type
from tarloom.formats.base import Cell, FieldInfos, ShardReader, Stored
from tarloom.model import FieldInfo
from tarloom.payloads.unpack import PlainCopy
from tarloom.specs import Limits
from tarloom.storage import urls
from tarloom.storage.blob import Blob
from tarloom.storage.range_reader import RangeFile, RangeReader
from tarloom.wording import printable

_USUAL_FOOTER = 8 << 10


class ParquetReader(ShardReader):
    """Keeps in memory the row group that was last read."""

    def __init__(self, blob: Blob, fields: FieldInfos) -> None:
        self._copy = None if blob.ranged else PlainCopy(blob, Limits())
        self._blob, self.fields = self._copy.blob if self._copy else blob, fields
        self._metadata = _cached_footer(self._blob) if self._blob.version else _footer(self._blob)
        counts = (self._metadata.row_group(number).num_rows for number in range(self._metadata.num_row_groups))
        self._starts = list(itertools.accumulate(counts, initial=0))
        self._loaded: tuple[int, Any] = (-1, None)
        self._kept: dict[tuple[int, tuple[str, ...] | None], Any] = {}

    def __len__(self) -> int:
        return int(self._starts[-1])

    def sample(self, number: int) -> tuple[str, dict[str, Cell]]:
        group = bisect.bisect_right(self._starts, number) - 1
        loaded, table = self._loaded
        if loaded != group:
            table = self._read_row_group(group)
            self._loaded = group, table
        return _sample(table, number - self._starts[group], self.fields)

    def load(self, rows: Ints, fields: Container[str] | None) -> list[Callable[[], tuple[str, dict[str, Cell]]]]:
        """Read only the wanted columns, and keep the row groups until a call does not need them."""
        wanted = {name: info for name, info in self.fields.items() if fields is None or name in fields}
        names = None if len(wanted) == len(self.fields) else ("id", *wanted)
        groups = (np.searchsorted(self._starts, rows, "right") - 1).tolist()
        self._kept = {(group, names): self._kept.get((group, names)) for group in dict.fromkeys(groups)}
        self._kept |= {key: self._read_row_group(*key) for key, table in self._kept.items() if table is None}
        return [
            partial(_sample, self._kept[group, names], row - self._starts[group], wanted)
            for group, row in zip(groups, rows.tolist(), strict=True)
        ]

    def tables_without(self, rows: Ints) -> Iterator[Any]:
        """Yield each row group without these rows of the shard, unless none is left."""
        for group, (start, stop) in enumerate(itertools.pairwise(self._starts)):
            is_kept = ~np.isin(np.arange(start, stop), rows)
            if is_kept.any():
                yield self._read_row_group(group).filter(is_kept)

    def _read_row_group(self, number: int, names: tuple[str, ...] | None = None) -> Any:
        with _opened(self._blob) as range_reader:
            if not (names or self._blob.is_local):  # Its columns are adjacent, so one request gets them all.
                group = self._metadata.row_group(number)
                size = sum(group.column(column).total_compressed_size for column in range(group.num_columns))
                range_reader.cover(group.column(0).data_page_offset, size)
            file = pq.ParquetFile(RangeFile(range_reader, 0, self._blob.size), metadata=self._metadata)
            return file.read_row_group(number, names and list(names), use_threads=False).combine_chunks()


def _sample(table: Any, number: int, fields: FieldInfos) -> tuple[str, dict[str, Cell]]:
    row = table.slice(number, 1)
    cells = {name: _cell(row[name].chunk(0), info) for name, info in fields.items()}
    return row["id"][0].as_py(), {name: cell for name, cell in cells.items() if cell is not None}


@contextmanager
def _opened(blob: Blob) -> Iterator[RangeReader]:
    with RangeReader(blob) as range_reader:
        try:
            yield range_reader
        except TarloomError:
            raise
        except (pa.ArrowException, OSError) as error:
            raise DataError(f"{urls.public(blob.url)} is damaged: {printable(str(error)[:200])}") from None


def _footer(blob: Blob) -> Any:
    with _opened(blob) as range_reader:
        # pyarrow alone would take the last 64 KiB, which may be much of a small shard.
        tail = range_reader.read(max(0, blob.size - _USUAL_FOOTER), _USUAL_FOOTER)
        size = min(blob.size, int.from_bytes(tail[-8:-4], "little") + 8)
        return pq.read_metadata(RangeFile(range_reader, blob.size - size, size))


# Only a few readers stay open, and random access opens the others again and again.
_cached_footer = lru_cache(maxsize=1024)(_footer)


def _cell(values: Any, info: FieldInfo) -> Cell | None:
    """Convert an Arrow array of one row. A null gives None."""
    if values.null_count:
        return None
    if info.checked and field_type(info.type).storage is Storage.TENSOR:
        shape = []
        for known in info.shape or ():
            values = getattr(values, "storage", values)  # An extension type, where `datasets` is loaded.
            shape.append(len(values[0]) if len(values) else known or 0)
            values = values.flatten()
        return np.array(values.to_numpy(zero_copy_only=False), info.dtype).reshape(shape)
    value = values[0].as_py()
    if isinstance(value, int):
        return value
    if isinstance(value, dict):
        return Stored.of(value["bytes"], info)
    return Stored.of(value.encode() if isinstance(value, str) else value, info)
