"""Reads the samples of a TFRecord shard."""

from tarloom.fields.base import Storage
from tarloom.fields.registry import field_type
from tarloom.formats.base import Cell, FieldInfos, Read, ShardReader, Stored
from tarloom.formats.tfrecord import example
from tarloom.formats.tfrecord.layouts import LAYOUTS, layout_field_name
from tarloom.formats.tfrecord.records import RecordFile
from tarloom.storage.blob import Blob


class TFRecordReader(ShardReader):
    def __init__(self, file: RecordFile, fields: FieldInfos, layout: str | None) -> None:
        self._file, self._fields, self._layout = file, fields, layout
        self._layout_field = layout_field_name(fields, layout) if layout else ""

    def __len__(self) -> int:
        return len(self._file.ranges)

    def plain(self) -> Blob:
        return self._file.plain

    def span(self, number: int) -> tuple[int, int]:
        offset, size = self._file.ranges[number]
        return offset, offset + size

    def sample(self, number: int) -> tuple[str, dict[str, Cell]]:
        return self.parse(self.read, *self.span(number))

    def parse(self, read: Read, start: int, stop: int) -> tuple[str, dict[str, Cell]]:
        record = self._file.record_in(read(start, stop - start), start)
        try:
            features = example.parse_example(record)
            id = str(memoryview(features.pop("id")), "utf-8", "surrogateescape")  # type: ignore[arg-type]
            return id, self._cells(features)
        except (LookupError, ValueError, TypeError):
            raise self._file.damaged(start, "tarloom did not write this record") from None

    def _cells(self, features: dict[str, memoryview | int]) -> dict[str, Cell]:
        cells: dict[str, Cell] = {}
        for name, value in features.items():
            field = self._fields.get(name)
            if isinstance(value, int):
                if name not in LAYOUTS.get(self._layout or "", ()):
                    cells[name] = value
            elif self._layout and name == f"raw_{self._layout}":
                cells[self._layout_field] = example.parse_tensor(value)
            elif field and field.checked and field_type(field.type).storage is Storage.TENSOR:
                cells[name] = example.parse_tensor(value)
            else:
                cells[name] = Stored.of(bytes(value), field)
        return cells

    def index_lines(self) -> list[str]:
        return [f"{offset} {size}" for offset, size in self._file.ranges]
