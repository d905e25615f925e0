"""The one reader of Parquet files, for inputs and for a dataset's shards."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from tarloom.errors import TarloomError
from tarloom.model import Chunk
from tarloom.storage.blob import Blob
from tarloom.storage.range_reader import RangeFile, RangeReader
from tarloom.storage.read import read
from tarloom.tables.parquet_batches import bounded_batches, int96_unit
from tarloom.tar.header import Damage, OtherFormat
from tarloom.wording import printable

_BATCH_BYTES, _BATCH_VALUES = 16 << 20, 1 << 17
_USUAL_FOOTER = 8 << 10
_MAX_READ_WHOLE = 8 << 20
_MAX_PREFETCHED_GROUP = 128 << 20


class RowGroup(NamedTuple):
    number: int
    offset: int
    """About where it starts, for splits and messages."""
    first_row: int
    rows: int
    size: int
    """Without compression."""


class _ExactReader(RangeReader):
    """Reads no byte ahead, since pyarrow takes turns among the columns and buffers each."""

    def read(self, offset: int, size: int) -> bytes:
        return read(self.blob, offset, size)


class ParquetFile:
    """Raises `Damage` where the file cannot be read. Without `is_scanned`, only some row groups will be asked for."""

    def __init__(self, blob: Blob, *, is_scanned: bool = True) -> None:
        is_small = is_scanned and blob.size <= _MAX_READ_WHOLE
        file = pa.BufferReader(read(blob, 0, blob.size)) if is_small else RangeFile(_ExactReader(blob), 0, blob.size)
        with self.reading():
            metadata = _cached_footer(blob) if blob.version and not is_scanned else _footer(file, blob.size)
            self.groups = list(_row_groups(metadata, blob.size))
            # Prefetching merges a group's requests, but holds all of the group.
            prefetches = not blob.is_local and all(group.size <= _MAX_PREFETCHED_GROUP for group in self.groups)
            self.has_distant_times = is_scanned and int96_unit(file, metadata) == "us"
            self._file = pq.ParquetFile(
                file,
                metadata=metadata,
                pre_buffer=prefetches and not is_small,
                buffer_size=1 << 20 if is_scanned else 0,
                page_checksum_verification=True,
                coerce_int96_timestamp_unit="us" if self.has_distant_times else None,
            )
            self._source, self.schema = file, self._file.schema_arrow
            self.names: list[str] = self.schema.names

    @contextmanager
    def reading(self, group: RowGroup | None = None) -> Iterator[None]:
        """Tell pyarrow's errors about the content from those of the storage."""
        part, offset = (f"row group {group.number}", group.offset) if group else ("it", 0)
        try:
            yield
        except TarloomError:
            raise
        except pa.ArrowNotImplementedError as error:
            raise OtherFormat(f"{part} uses a part of Parquet that pyarrow lacks: {_cause(error)}", offset) from None
        except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
            if getattr(error, "errno", None):  # Bad data is an OSError too, but without one.
                raise
            raise Damage(f"{part} cannot be read as Parquet: {_cause(error)}", offset) from None

    def read(self, groups: Sequence[RowGroup], names: Sequence[str]) -> Any:
        """Return these columns of whole row groups as one table."""
        with self.reading(groups[0]):
            return self._file.read_row_groups([group.number for group in groups], names, use_threads=False)

    def batches(self, names: Sequence[str], offsets: range | None) -> Iterator[tuple[RowGroup, int, Any]]:
        """Yield these columns of the row groups at these offsets, each batch with its last group and its first row."""
        groups = [group for group in self.groups if offsets is None or group.offset in offsets]
        held: list[Any] = []
        first, size, values = groups[0].first_row if groups else 0, 0, 0
        try:
            for group in groups:
                for batch in self._group_batches(group, names):
                    held.append(batch)
                    size, values = size + batch.nbytes, values + len(batch) * len(names)
                    if 2 * size >= _BATCH_BYTES or 2 * values >= _BATCH_VALUES:
                        full, held, size, values = self._joined(held, group), [], 0, 0
                        yield group, first, full
                        first += len(full)
        except Damage:
            if held:
                yield group, first, self._joined(held, group)
            raise
        if held:
            yield group, first, self._joined(held, group)

    def _joined(self, batches: list[Any], group: RowGroup) -> Any:
        with self.reading(group):
            return pa.concat_batches(batches) if len(batches) > 1 else batches[0]

    def _group_batches(self, group: RowGroup, names: Sequence[str]) -> Iterator[Any]:
        found, most = 0, _BATCH_VALUES // max(len(names), 1)
        with self.reading(group):
            for batch in bounded_batches(self._source, self._file, group.number, names, _BATCH_BYTES, most):
                found += len(batch)
                yield batch
        if found != group.rows:
            raise Damage(f"row group {group.number} has {found:,} rows, not {group.rows:,}", group.offset)


def _footer(file: Any, file_size: int) -> Any:
    # pyarrow alone would take the last 64 KiB, which may be much of a small file.
    file.seek(max(0, file_size - _USUAL_FOOTER))
    tail = file.read(_USUAL_FOOTER)
    size = int.from_bytes(tail[-8:-4], "little") + 8
    return pq.read_metadata(pa.BufferReader(tail) if size <= len(tail) else file)


@lru_cache(maxsize=256)
def _cached_footer(blob: Blob) -> Any:
    """Few files stay open, and random access opens the others again and again."""
    return _footer(RangeFile(_ExactReader(blob), 0, blob.size), blob.size)


def _cause(error: Exception) -> str:
    return printable(str(error).strip().rstrip(".")[:300])


def _row_groups(metadata: Any, file_size: int) -> Iterator[RowGroup]:
    # The true offsets are in `group.column`, but on some damaged footers that call aborts the process.
    groups = list(map(metadata.row_group, range(metadata.num_row_groups)))
    sizes = [max(group.total_byte_size, 0) for group in groups]
    total, before, first_row = sum(sizes) + 1, 0, 0
    for number, (group, size) in enumerate(zip(groups, sizes, strict=True)):
        yield RowGroup(number, file_size * before // total, first_row, group.num_rows, size)
        before, first_row = before + size, first_row + group.num_rows


def split_starts(chunk: Chunk, size: int) -> list[int]:
    """Return the offsets of row groups that lie about `size` apart."""
    try:
        offsets = [group.offset for group in ParquetFile(chunk.blob).groups] if chunk.blob.ranged else []
    except Damage:  # The scan of the whole file reports it.
        return []
    return [next(own) for _, own in itertools.groupby(offsets, lambda offset: offset // size)]
