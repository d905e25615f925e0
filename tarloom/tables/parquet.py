"""Reads Parquet in batches. Import this module only when it is needed, as pyarrow loads slowly."""

import base64
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from tarloom.errors import DataError, TarloomError
from tarloom.specs import TableSpec
from tarloom.storage import compression
from tarloom.tables.cells import FloatParser, finite_or_null
from tarloom.tables.columns import key_column, resolve_header
from tarloom.tables.format import Record, Warnings
from tarloom.tables.source import TableSource
from tarloom.wording import printable, quote

_BATCH_BYTES = 8 << 20
_MAX_BATCH_ROWS = 4096
_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


def read_parquet(source: TableSource, spec: TableSpec, warnings: Warnings) -> Iterator[Record]:
    with _open_parquet(source) as table:
        schema = table.schema_arrow
        names, key = resolve_header(schema.names, spec, source.place, warnings), key_column(spec)
        converters = [
            make_converter(field.type, finite_or_null(warnings, f"a cell of {quote(field.name)}")) for field in schema
        ]
        is_decimal_key = pa.types.is_decimal(schema.field(names.index(key)).type)
        number = 0
        for batch in _read_batches(table):
            columns = [converter.values(column) for converter, column in zip(converters, batch.columns, strict=True)]
            for cells in zip(*columns, strict=True):
                row = dict(zip(names, cells, strict=True))
                number += 1
                yield Record("row", number, _trim_zeros(row[key] or "") if is_decimal_key else row[key], row)


def column_names(source: TableSource) -> list[str]:
    with _open_parquet(source) as table:
        return list(table.schema_arrow.names)


@contextmanager
def _open_parquet(source: TableSource) -> Iterator[Any]:
    """Open the file, and turn pyarrow's errors about its content into a `DataError`."""
    with ExitStack() as stack:
        file = stack.enter_context(source.open())
        if compression.detect(file.read(16)):  # Parquet is read from its end, so it is decompressed to disk first.
            file = stack.enter_context(tempfile.TemporaryFile())
            file.writelines(source.pieces())
        file.seek(0)
        try:
            # Without these two settings, pyarrow holds a whole row group or more in memory.
            yield pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        except (pa.ArrowException, OSError, ValueError, OverflowError) as error:
            # pyarrow reports bad data as an OSError too, but with no errno.
            if isinstance(error, TarloomError) or getattr(error, "errno", None):
                raise
            raise DataError(
                f"{source.place} cannot be read as Parquet ({printable(str(error).strip()[:300])}). "
                "It may be cut short, a Git LFS pointer or of another format. Fetch or write it again."
            ) from None


def _read_batches(table: Any) -> Iterator[Any]:
    for index in range(table.num_row_groups):
        group = table.metadata.row_group(index)
        rows = min(max(_BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1), 1), _MAX_BATCH_ROWS)
        yield from table.iter_batches(rows, row_groups=[index], use_threads=False)


@dataclass(frozen=True)
class Converter:
    """Converts a column to JSON values: an Arrow cast, then a function of each Python value."""

    cast: Any
    convert: Callable[[Any], Any] | None = None

    def value(self, item: Any) -> Any:
        return item if item is None or self.convert is None else self.convert(item)

    def values(self, column: Any) -> list[Any]:
        items: list[Any] = (column if column.type == self.cast else column.cast(self.cast)).to_pylist()
        return list(map(self.value, items)) if self.convert else items


def make_converter(kind: Any, parse_float: FloatParser) -> Converter:
    types = pa.types
    if types.is_dictionary(kind):
        return make_converter(kind.value_type, parse_float)
    if isinstance(kind, pa.BaseExtensionType):
        is_uuid = kind.extension_name == "arrow.uuid"
        return Converter(kind, str) if is_uuid else make_converter(kind.storage_type, parse_float)
    if types.is_nested(kind):
        return _make_nested_converter(kind, parse_float)
    # Times are taken as numbers or text, because Python's own types hold no nanoseconds and no year past 9999.
    if types.is_timestamp(kind):
        zone = "Z" if kind.tz else ""
        return Converter(pa.int64(), lambda ticks: _trim_zeros(str(np.datetime64(ticks, kind.unit))) + zone)
    if types.is_duration(kind):
        return Converter(pa.int64(), lambda ticks: ticks / _PER_SECOND[kind.unit])
    if types.is_date(kind) or types.is_time(kind):
        return Converter(pa.string(), _trim_zeros)
    if types.is_floating(kind):
        return Converter(kind, parse_float)
    is_plain = types.is_integer(kind) or types.is_boolean(kind) or types.is_string(kind) or types.is_large_string(kind)
    return Converter(kind, None if is_plain else _convert_other)


def _make_nested_converter(kind: Any, parse_float: FloatParser) -> Converter:
    if pa.types.is_struct(kind):
        parts = {field.name: make_converter(field.type, parse_float) for field in kind}
        cast = pa.struct([field.with_type(parts[field.name].cast) for field in kind])
        return Converter(cast, lambda items: {name: parts[name].value(item) for name, item in items.items()})
    if pa.types.is_map(kind):
        key, item = make_converter(kind.key_type, parse_float), make_converter(kind.item_type, parse_float)
        cast = pa.map_(key.cast, item.cast)
        return Converter(cast, lambda pairs: {str(key.value(name)): item.value(value) for name, value in pairs})
    inner = make_converter(kind.value_type, parse_float)
    cast = kind if inner.cast == kind.value_type else pa.large_list(inner.cast)
    return Converter(cast, (lambda items: list(map(inner.value, items))) if inner.convert else None)


def _trim_zeros(text: str) -> str:
    """Remove the zeros that end a fraction."""
    return text.rstrip("0").rstrip(".") if "." in text else text


def _convert_other(value: Any) -> Any:
    if isinstance(value, Decimal):
        return format(value, "f")
    if not isinstance(value, bytes):
        return str(value)
    # Older writers store text as bytes.
    try:
        return value.decode()
    except UnicodeDecodeError:
        return {"base64": base64.b64encode(value).decode()}
