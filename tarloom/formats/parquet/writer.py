"""Writes a Parquet shard, one row group at a time."""

import io
from collections.abc import Iterable
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tarloom.batches import SampleBatch
from tarloom.fields.base import Storage
from tarloom.formats.base import FieldInfos
from tarloom.formats.parquet.row_groups import build_columns, row_groups
from tarloom.formats.parquet.schema import column_for, schema_of
from tarloom.storage.upload import Upload


class _Sink(io.RawIOBase):
    """Holds a row group's bytes, so that no storage fault has to pass through Arrow."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        self._pieces.append(bytes(data))
        return len(self._pieces[-1])

    def drain(self, upload: Upload) -> None:
        pieces, self._pieces = self._pieces, []
        for piece in pieces:
            upload.write(piece)


def write_shard(segments: Iterable[SampleBatch], fields: FieldInfos, codec: str | None, upload: Upload) -> None:
    columns = {name: column_for(name, info) for name, info in fields.items()}
    schema, sink = schema_of(columns), _Sink()
    # Arrays and media gain little from a codec, dictionary or statistics, which would halve the speed.
    scalars = ["id", *(name for name, column in columns.items() if column.type.storage is Storage.INT64)]
    texts = ["id", *(name for name, column in columns.items() if column.type.storage is Storage.STRING)]
    codecs = codec or dict.fromkeys(texts, "snappy")
    with pq.ParquetWriter(sink, schema, compression=codecs, use_dictionary=False, write_statistics=scalars) as writer:
        for samples in row_groups(segments):
            # Kept under no name, so that this group is freed before the next is read.
            writer.write_table(pa.table(build_columns(samples, columns), schema=schema), row_group_size=len(samples))
            sink.drain(upload)
    sink.drain(upload)
