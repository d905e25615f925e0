"""The records of a TFRecord file as members."""

from collections.abc import Iterator
from typing import Any

from tarloom.batches import MemberBatch
from tarloom.formats.tfrecord.parser import ExampleParser, Malformed, Record
from tarloom.formats.tfrecord.records import FRAMING, masked
from tarloom.hashing import crc32c
from tarloom.model import Chunk
from tarloom.sources.base import Split
from tarloom.sources.record_scan import RecordScan
from tarloom.sources.records.features import Example, FeatureReader
from tarloom.sources.records.rows import Schema
from tarloom.storage.range_reader import RangeReader
from tarloom.tar.header import Damage, OtherFormat

_HEAD = 12
_ZLIB_STARTS = (b"\x78\x01", b"\x78\x5e", b"\x78\x9c", b"\x78\xda")
_BATCH_BYTES, _BATCH_VALUES = 4 << 20, 1 << 15


def is_frame_start(head: bytes) -> bool:
    """Whether these bytes start with a record's length and its checksum."""
    return head[8:_HEAD] == masked(crc32c(head[:8]))


class ExampleRows:
    """The Examples of a plain file as members."""

    def __init__(self, scan: RecordScan, chunk: Chunk, schema: Schema) -> None:
        self._scan, self._chunk, self._features = scan, chunk, FeatureReader(scan, chunk, schema)
        self.count = 0
        """The records that were read."""

    def members(self, split: Split | None) -> Iterator[MemberBatch]:
        with RangeReader(self._chunk.blob) as reader:
            for examples in self._batches(reader):
                try:
                    members = self._features.members(examples)
                except Malformed as error:
                    raise _no_example(
                        f"record {self.count - len(examples)} or a later one", error, examples[0].offset
                    ) from None
                yield members

    def _batches(self, reader: RangeReader) -> Iterator[list[Example]]:
        held: list[Example] = []
        parser, start, values = ExampleParser(), 0, 0
        try:
            for offset, record in _records(reader):
                try:
                    held.append(Example(offset, record, parser.features(record)))
                except Malformed as error:
                    raise _no_example(f"record {self.count}", error, offset) from None
                self.count += 1
                values += len(held[-1].features) + 1
                if offset + len(record) - start >= _BATCH_BYTES or values >= _BATCH_VALUES:
                    yield held
                    held, start, values = [], offset + len(record), 0
                    if self._chunk is self._scan.chunk:
                        self._scan.on_progress(start)
        except Damage as damage:
            self._scan.note(damage)
        if held:
            yield held


def _no_example(which: str, error: Malformed, offset: int) -> OtherFormat:
    """Its checksums are right, so the file is not damaged."""
    return OtherFormat(f"{which} is no tf.train.Example: {error}", offset - _HEAD)


class _LargeRecord:
    """A record that stays in its file, and is read as it is parsed."""

    def __init__(self, reader: RangeReader, offset: int, size: int) -> None:
        self._reader, self._offset, self._size = reader, offset, size

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, place: int | slice) -> Any:
        if isinstance(place, slice):
            return self._reader.read(self._offset + place.start, place.stop - place.start)
        return self._reader.read(self._offset + place, 1)[0]


def _records(reader: RangeReader) -> Iterator[tuple[int, Record]]:
    """Yield each record with its offset, once both of its checksums are found right."""
    offset, end = 0, reader.blob.size
    while offset < end:
        head = reader.read(offset, _HEAD)
        if not is_frame_start(head):
            if not offset and head.startswith(_ZLIB_STARTS):
                raise OtherFormat("it is compressed with ZLIB; write it again with GZIP, or without compression")
            raise Damage("a record is cut short" if len(head) < _HEAD else "a record's length is wrong", offset)
        start, size = offset + _HEAD, int.from_bytes(head[:8], "little")
        if offset + size + FRAMING > end:
            raise Damage("a record is cut short", offset)
        record: Record
        if size <= _BATCH_BYTES:
            record = data = reader.read(start, size)
            crc = crc32c(data)
        else:
            record, crc = _LargeRecord(reader, start, size), 0
            for piece in reader.stream(start, size):
                crc = crc32c(piece, crc)
        if reader.read(start + size, 4) != masked(crc):
            raise Damage("a record's checksum is wrong", offset)
        yield start, record
        offset += size + FRAMING
