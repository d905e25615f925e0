"""Parquet for Hugging Face: a row a sample, and one schema in all shards."""

import bisect
import io
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tarloom.batches import MemberBatch, SampleBatch
from tarloom.columns import Ints
from tarloom.errors import DataError, TarloomError
from tarloom.fields.base import Storage
from tarloom.fields.registry import field_type, types_stored_as
from tarloom.formats import columns
from tarloom.formats.base import (
    Cell,
    FieldInfos,
    check_columns,
    checked_int64,
    content_size,
    measure_each,
    unsupported_dtype,
)
from tarloom.formats.card import CARD, dataset_card
from tarloom.hashing import raw
from tarloom.model import Fault, Rejection, Sample, Shard
from tarloom.payloads.fetch import content_of, fetch_whole
from tarloom.payloads.unpack import PlainCopy
from tarloom.runtime.stats import Stats
from tarloom.specs import Limits, OutputSpec
from tarloom.storage import urls
from tarloom.storage.blob import Blob
from tarloom.storage.range_reader import RangeFile, RangeReader
from tarloom.storage.upload import Upload
from tarloom.wording import printable, quote

ROW_GROUP_SIZE = 32 << 20
_ROW_OVERHEAD = 256  # Tiny rows cost memory as objects before they are columns.
_LARGEST_SAMPLE = 2**31 - (64 << 20)  # Arrow's offsets and Parquet's pages have 31 bits.
_CODECS = {"gz": "gzip", "zst": "zstd"}
_LOOKS_ESCAPED = re.compile(r"\\(?=x(?:[89a-f][0-9a-f]|5c))")


def _stored_id(id: str) -> str:
    """Spell bytes that are not UTF-8 as \\xNN, and also a backslash that would read as one, so no two ids meet."""
    if id.isascii() and "\\" not in id:
        return id
    return columns.as_utf8(raw(_LOOKS_ESCAPED.sub(r"\\x5c", id)))


def _size(sample: Sample) -> int:
    return len(sample.id) + sum(map(content_size, sample.members))


def _row_groups(samples: Iterable[Sample]) -> Iterator[list[Sample]]:
    group: list[Sample] = []
    total = 0
    for sample in samples:
        size = _size(sample) + _ROW_OVERHEAD
        if group and total + size > ROW_GROUP_SIZE:
            yield group
            group, total = [], 0
        group.append(sample)
        total += size
    yield group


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


class Parquet:
    default_size = 500 * 10**6
    inferred_types = frozenset(types_stored_as(Storage.TENSOR, Storage.INT64, Storage.STRING))

    def __init__(self, spec: OutputSpec) -> None:
        self._codec = _CODECS.get(spec.compress or "")

    def default_pattern(self, count: int) -> str:
        return "{split}-{index:06d}.parquet"

    def measure(self, samples: SampleBatch, stats: Stats) -> tuple[Ints, dict[int, Fault]]:
        return measure_each(samples, lambda sample: self._measure(sample, stats))

    def _measure(self, sample: Sample, stats: Stats) -> int:
        for member in sample.members:
            if member.facts is None:
                continue
            type = field_type(member.facts.type)
            if type.storage is Storage.INT64 and not type.has_classes:
                checked_int64(member)
            elif type.storage is Storage.TENSOR and member.facts.dtype not in columns.ARRAY_DTYPES:
                raise unsupported_dtype(member, "Parquet")
        if _stored_id(sample.id) != sample.id:
            if _LOOKS_ESCAPED.search(sample.id):
                stats.warn("In Parquet's ids \\xNN stands for a byte, so its backslash is spelt as \\x5c", sample.id)
            else:
                stats.warn("Parquet's ids must be UTF-8, so other bytes are spelt as \\xNN", sample.id)
        size = _size(sample)
        if size > _LARGEST_SAMPLE:
            raise Rejection("too_large", f"expected a row of at most {_LARGEST_SAMPLE:,} bytes, found {size:,}")
        return size

    def check(self, fields: FieldInfos, samples: int) -> list[str]:
        check_columns(fields, ["id"], "Parquet")
        for name, field in fields.items():
            if (
                field.checked
                and field_type(field.type).storage is Storage.TENSOR
                and (field.shape is None or field.dtype not in columns.ARRAY_DTYPES)
            ):
                mixed = "ranks" if field.shape is None else f"dtypes ({printable(field.dtype or '')})"
                raise DataError(
                    f"Field {quote(name)} has arrays of mixed {mixed}, and a Parquet column has one type. "
                    "Give it a dtype and a shape under fields, so that the others are rejected."
                )
        return []

    def write(self, segments: Iterable[SampleBatch], fields: FieldInfos, upload: Upload) -> list[str]:
        layout = {name: columns.column_for(name, info) for name, info in fields.items()}
        features = {"id": {"dtype": "string", "_type": "Value"}} | {name: c.feature for name, c in layout.items()}
        schema = pa.schema(
            [pa.field("id", pa.string()), *(column.field for column in layout.values())],
            metadata={"huggingface": json.dumps({"info": {"features": features}})},
        )
        # Arrays and media gain little from a codec, dictionary or statistics, which would halve the speed.
        scalars = ["id", *(name for name, column in layout.items() if column.type.storage is Storage.INT64)]
        texts = ["id", *(name for name, column in layout.items() if column.type.storage is Storage.STRING)]
        codecs = self._codec or dict.fromkeys(texts, "snappy")
        sink = _Sink()
        with pq.ParquetWriter(
            sink, schema, compression=codecs, use_dictionary=False, write_statistics=scalars
        ) as writer:
            for group in _row_groups(itertools.chain.from_iterable(map(SampleBatch.to_samples, segments))):
                writer.write_table(_table(group, layout, schema), row_group_size=len(group))
                sink.drain(upload)
        sink.drain(upload)
        return []

    def sidecars(self, shards: Sequence[Shard]) -> dict[str, bytes]:
        return {CARD: dataset_card(shards)}

    def open(self, blob: Blob, fields: FieldInfos) -> "_Reader":
        return _Reader(blob, fields)


def _table(samples: list[Sample], layout: dict[str, columns.Column], schema: Any) -> Any:
    rows: dict[str, list[columns.Content]] = {name: [None] * len(samples) for name in layout}
    payloads = fetch_whole(MemberBatch.from_members([member for sample in samples for member in sample.members]))
    for number, sample in enumerate(samples):
        for member, payload in zip(sample.members, payloads, strict=False):
            member.id = sample.id
            rows[member.field][number] = member, content_of(member.facts, payload)
    ids = pa.array([_stored_id(sample.id) for sample in samples], pa.string())
    built = [columns.build(column, rows.pop(name)) for name, column in layout.items()]
    return pa.Table.from_arrays([ids, *built], schema=schema)


class _Reader:
    """Keeps the row group that was last read."""

    def __init__(self, blob: Blob, fields: FieldInfos) -> None:
        self._copy = None if blob.ranged else PlainCopy(blob, Limits())
        self._blob, self._fields = self._copy.blob if self._copy else blob, fields
        self._metadata = None
        self._metadata = self._with_file(lambda file: file.metadata)
        counts = (self._metadata.row_group(number).num_rows for number in range(self._metadata.num_row_groups))
        self._starts = list(itertools.accumulate(counts, initial=0))
        self._loaded: tuple[int, Any] = (-1, None)

    def _with_file(self, action: Any) -> Any:
        with RangeReader(self._blob) as range_reader:
            try:
                return action(pq.ParquetFile(RangeFile(range_reader, 0, self._blob.size), metadata=self._metadata))
            except TarloomError:
                raise
            except (pa.ArrowException, OSError) as error:
                raise DataError(f"{urls.public(self._blob.url)} is damaged: {printable(str(error)[:200])}") from None

    def __len__(self) -> int:
        return int(self._starts[-1])

    def sample(self, number: int) -> tuple[str, dict[str, Cell]]:
        group = bisect.bisect_right(self._starts, number) - 1
        loaded, table = self._loaded
        if loaded != group:
            table = self._with_file(lambda file: file.read_row_group(group, use_threads=False)).combine_chunks()
            self._loaded = group, table
        row = table.slice(number - self._starts[group], 1)
        cells = {name: columns.cell_of(row[name].chunk(0), info) for name, info in self._fields.items()}
        return row["id"][0].as_py(), {name: cell for name, cell in cells.items() if cell is not None}

    def index_lines(self) -> list[str]:
        return []
