"""Reads Parquet safely: in batches whose decoded size is bounded, and with times that do not wrap around."""

from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

_LEEWAY = 8
"""A batch is sized by the rows before it. Larger rows may make it so many times as large."""
_VALUE_BYTES = 8
_FEW_ROWS, _FEW_BYTES = 16, 128 << 10
"""Batches of this size still cost little more than their bytes."""


def int96_unit(source: Any, metadata: Any) -> str:
    """Return the unit in which to read Spark's old timestamps. As nanoseconds, the year 9999 would wrap around."""
    indices = [index for index in range(metadata.num_columns) if metadata.schema.column(index).physical_type == "INT96"]
    if indices:
        file = pq.ParquetFile(source, metadata=metadata, coerce_int96_timestamp_unit="us", buffer_size=1 << 20)
        for index in indices:
            groups = range(metadata.num_row_groups)
            for batch in file.reader.iter_batches(1 << 12, groups, column_indices=[index], use_threads=False):
                if (pc.max(pc.abs(_leaves(batch.column(0)).cast(pa.int64()))).as_py() or 0) >= 2**63 // 1000:
                    return "us"
    return "ns"


def _leaves(values: Any) -> Any:
    while pa.types.is_nested(values.type):
        values = values.field(0) if pa.types.is_struct(values.type) else values.values
    return values


def bounded_batches(
    source: Any, file: Any, number: int, names: Sequence[str] | None, size: int, max_rows: int
) -> Iterator[Any]:
    """Yield these columns of a row group in batches of about `size` bytes. `file` is the `ParquetFile` of `source`."""
    group, most = file.metadata.row_group(number), 0
    for batch in file.iter_batches(1, [number], names, use_threads=False):
        if not most:  # Only now, since on a damaged footer `group.column` aborts the process where the reader raises.
            planned = max(1, min(max_rows, size * group.num_rows // max(group.total_byte_size, 1)))
            most = max(1, min(planned, _safe_rows(source, file, number, names, planned, size * _LEEWAY)))
        fitting = size * len(batch) // max(batch.nbytes, 1)
        file.reader.set_batch_size(max(1, min(most, fitting)))
        yield batch


def _safe_rows(source: Any, file: Any, number: int, names: Sequence[str] | None, planned: int, limit: int) -> int:
    """Return how many rows can be decoded at once. A repeated value is stored once, and a run of values as one."""
    group, wanted = file.metadata.row_group(number), None if names is None else set(names)
    rows, total, uneven, shared = max(group.num_rows, 1), 0, 0, 0
    has_small_rows = group.total_byte_size * _FEW_ROWS < rows * _FEW_BYTES
    for index, path in enumerate(file.reader.column_paths):
        if wanted is not None and path[0] not in wanted:
            continue
        chunk, leaf = group.column(index), file.schema.column(index)
        stored, width = chunk.total_uncompressed_size, _VALUE_BYTES + max(leaf.length, 0)
        if leaf.physical_type == "BYTE_ARRAY" and any("DICTIONARY" in name for name in chunk.encodings):
            may_matter = stored * planned * chunk.num_values > limit * rows // _LEEWAY
            longest = _longest_in_dictionary(source, file, number, index) if may_matter and has_small_rows else None
            width += stored if longest is None else longest
        total += chunk.num_values * width
        # These bytes may all lie in a few rows.
        uneven += stored + (chunk.num_values * width if leaf.max_repetition_level else 0)
        if "DELTA_BYTE_ARRAY" in chunk.encodings:  # Each value may repeat most of the one before it.
            shared += stored
    safe = min(limit * rows // max(total, 1), max(_FEW_ROWS, limit // max(shared, 1)))
    if uneven > limit:
        safe = min(safe, max(_FEW_ROWS, _FEW_BYTES * rows // uneven))
    return int(safe)


def _longest_in_dictionary(source: Any, file: Any, number: int, index: int) -> int | None:
    """Return the size of the longest value in a column's dictionary, which comes whole with the first row."""
    path = file.schema.column(index).path
    coded = pq.ParquetFile(
        source, metadata=file.metadata, read_dictionary=[path], buffer_size=1 << 16, pre_buffer=False
    )
    values = next(coded.reader.iter_batches(1, [number], column_indices=[index], use_threads=False)).column(0)
    values = _leaves(values)
    longest: int | None = None
    if pa.types.is_dictionary(values.type):
        longest = pc.max(pc.binary_length(values.dictionary)).as_py()
    return longest
