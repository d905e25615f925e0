"""TFRecord: one `tf.train.Example` a sample."""

from collections.abc import Iterable, Iterator, Sequence

from tarloom.batches import MemberBatch, SampleBatch
from tarloom.columns import Ints
from tarloom.errors import DataError
from tarloom.fields.base import Storage
from tarloom.fields.probe import DECODED_IMAGE
from tarloom.fields.registry import field_type, types_stored_as
from tarloom.formats import example
from tarloom.formats.base import (
    Cell,
    FieldInfos,
    Stored,
    check_columns,
    checked_int64,
    content_size,
    measure_each,
    unsupported_dtype,
)
from tarloom.formats.records import FRAMING, RecordFile, masked
from tarloom.hashing import Buffer, crc32c, raw
from tarloom.model import Fault, Member, Rejection, Sample, Shard
from tarloom.payloads.fetch import content_of, fetch_whole
from tarloom.runtime.stats import Stats
from tarloom.specs import OutputSpec
from tarloom.storage.blob import Blob
from tarloom.storage.compression import CompressedWriter
from tarloom.storage.upload import Upload
from tarloom.wording import printable

LAYOUTS = {"video": ("frames", "height", "width", "depth"), "image": ("height", "width", "depth")}
_LARGEST_EXAMPLE = 2**31 - 1
_BLOCK = 1 << 20

_Feature = tuple[bytes, int, bool]
"""What goes before a member's payload, the payload's size there, and whether it is written as a tensor."""


def laid_out_fields(fields: FieldInfos, layout: str | None) -> list[str]:
    """The fields that a layout writes as `raw_video` or `raw_image`. Each sample has one, such as jpg or png."""
    rank = len(LAYOUTS[layout]) if layout else None
    return [name for name, field in fields.items() if field.dtype == "uint8" and len(field.shape or ()) == rank]


def laid_out_name(fields: FieldInfos, layout: str) -> str:
    """What readers call that array. A record does not tell which of several fields it came from."""
    names = laid_out_fields(fields, layout)
    return names[0] if len(names) == 1 else f"raw_{layout}"


class TFRecord:
    default_size = 100 << 20

    def __init__(self, spec: OutputSpec) -> None:
        self._compress, self._layout, self._makes_index = spec.compress, spec.layout, spec.dali_index
        self.inferred_types = frozenset(types_stored_as(Storage.TENSOR, Storage.INT64))
        if spec.layout == "image":
            self.inferred_types |= {DECODED_IMAGE}

    def default_pattern(self, count: int) -> str:
        return f"{{split}}.tfrecords-{{index:0{len(str(count))}d}}-of-{{count}}"

    def _laid_out(self, sample: Sample) -> Member | None:
        if self._layout is None:
            return None
        rank = len(LAYOUTS[self._layout])
        arrays = [(m, m.facts) for m in sample.members if m.facts and field_type(m.facts.type).has_array]
        ranked = [(member, facts) for member, facts in arrays if len(facts.shape or ()) == rank]
        fitting = [member for member, facts in ranked if facts.dtype == "uint8"]
        if len(fitting) == 1:
            return fitting[0]
        found = ", ".join(printable(f"{member.field} {facts.dtype} {facts.shape}") for member, facts in arrays)
        reason = "duplicate_field" if fitting else "bad_dtype" if ranked else "bad_shape" if arrays else "missing_field"
        raise Rejection(reason, f"expected one uint8 array of rank {rank}, found {found or 'no array'}")

    def _features(self, sample: Sample, members: list[Member]) -> tuple[bytes, list[_Feature], int]:
        """The opening of the Example up to its first member, each member's feature, and the Example's size."""
        laid_out = self._laid_out(sample)
        id = raw(sample.id)
        start = example.bytes_feature("id", len(id)) + id
        features = [self._feature(member, member is laid_out) for member in members]
        size = len(start) + sum([len(opening) + size for opening, size, _ in features])
        opening = example.example_opening(size)
        return opening + start, features, len(opening) + size

    def _feature(self, member: Member, is_laid_out: bool) -> _Feature:
        facts = member.facts
        type = field_type(facts.type if facts else None)
        if type.has_classes:  # Its number is not known until the plan is made.
            return example.int_feature(member.field, 0), 0, False
        if type.storage is Storage.INT64:
            return example.int_feature(member.field, checked_int64(member)), 0, False
        if not facts or not (is_laid_out or type.storage is Storage.TENSOR):
            size = content_size(member)
            return example.bytes_feature(member.field, size), size, False
        if facts.dtype not in example.TENSOR_DTYPES:
            raise unsupported_dtype(member, "TensorFlow")
        name, sizes = member.field, b""
        if is_laid_out and self._layout:
            name = f"raw_{self._layout}"
            sizes = b"".join(map(example.int_feature, LAYOUTS[self._layout], facts.shape or ()))
        opening, size = example.tensor_feature(name, facts.dtype, facts.shape)
        return sizes + opening, size, True

    def measure(self, samples: SampleBatch, stats: Stats) -> tuple[Ints, dict[int, Fault]]:
        return measure_each(samples, lambda sample: self._measure(sample, stats))

    def _measure(self, sample: Sample, stats: Stats) -> int:
        size = self._features(sample, sample.members)[2]
        if size > _LARGEST_EXAMPLE:
            raise Rejection("too_large", f"expected an Example under 2 GiB, found {size:,} bytes")
        return size + FRAMING

    def check(self, fields: FieldInfos, samples: int) -> list[str]:
        laid_out = laid_out_fields(fields, self._layout)
        if self._layout and sum(fields[name].samples for name in laid_out) != samples:
            raise DataError(
                f"A field holds the {self._layout} in some samples, and something else in others. "
                "Give it the dtype uint8 and a shape under fields, so that the others are rejected."
            )
        reserved = ["id", *LAYOUTS[self._layout], f"raw_{self._layout}"] if self._layout else ["id"]
        check_columns({name: field for name, field in fields.items() if name not in laid_out}, reserved, "TFRecord")
        return ["DALI cannot read compressed TFRecord shards"] if self._compress else []

    def write(self, segments: Iterable[SampleBatch], fields: FieldInfos, upload: Upload) -> list[str]:
        out = CompressedWriter(upload.write, self._compress)
        index: list[str] = []
        block, offset = bytearray(), 0
        for run in map(SampleBatch.to_samples, segments):
            ordered = [sorted(sample.members, key=lambda member: member.field) for sample in run]
            payloads = fetch_whole(MemberBatch.from_members([member for members in ordered for member in members]))
            for sample, members in zip(run, ordered, strict=True):
                start = offset
                for part in self._record(sample, members, payloads):
                    offset += len(part)
                    if len(block) + len(part) > _BLOCK:
                        out.write(block)
                        block = bytearray()
                    if len(part) > _BLOCK:
                        out.write(part)
                    else:
                        block += part
                if self._makes_index:
                    index.append(f"{start} {offset - start}")
        out.write(block)
        out.finish()
        return index

    def _record(self, sample: Sample, members: list[Member], payloads: Iterator[Buffer]) -> list[Buffer]:
        opening, features, size = self._features(sample, members)
        parts: list[Buffer] = [opening]
        for member, (start, length, is_tensor), payload in zip(members, features, payloads, strict=False):
            parts.append(start)
            if length:
                content = content_of(member.facts, payload)
                if is_tensor and member.facts:
                    array = field_type(member.facts.type).to_array(content)
                    content = array.reshape(-1).view("u1").data
                parts.append(content)
        if size < _BLOCK:
            parts = [b"".join(parts)]
        if sum(map(len, parts)) != size:
            raise DataError(f"Sample {printable(sample.id)} does not have the size that its headers gave.")
        crc, length_bytes = 0, size.to_bytes(8, "little")
        for part in parts:
            crc = crc32c(part, crc)
        return [length_bytes + masked(crc32c(length_bytes)), *parts, masked(crc)]

    def sidecars(self, shards: Sequence[Shard]) -> dict[str, bytes]:
        return {}

    def open(self, blob: Blob, fields: FieldInfos) -> "_Reader":
        return _Reader(RecordFile(blob, is_gzipped=bool(self._compress)), fields, self._layout)


class _Reader:
    def __init__(self, file: RecordFile, fields: FieldInfos, layout: str | None) -> None:
        self._file, self._fields, self._layout = file, fields, layout
        self._laid_out_name = laid_out_name(fields, layout) if layout else ""

    def __len__(self) -> int:
        return len(self._file.ranges)

    def sample(self, number: int) -> tuple[str, dict[str, Cell]]:
        record = self._file.record(number)
        try:
            features = example.parse_example(record)
            id = str(memoryview(features.pop("id")), "utf-8", "surrogateescape")  # type: ignore[arg-type]
            return id, self._cells(features)
        except (LookupError, ValueError, TypeError):
            raise self._file.damaged(self._file.ranges[number][0], "tarloom did not write this record") from None

    def _cells(self, features: dict[str, memoryview | int]) -> dict[str, Cell]:
        cells: dict[str, Cell] = {}
        for name, value in features.items():
            field = self._fields.get(name)
            if isinstance(value, int):
                if name not in LAYOUTS.get(self._layout or "", ()):
                    cells[name] = value
            elif self._layout and name == f"raw_{self._layout}":
                cells[self._laid_out_name] = example.parse_tensor(value)
            elif field and field.checked and field_type(field.type).storage is Storage.TENSOR:
                cells[name] = example.parse_tensor(value)
            else:
                cells[name] = Stored.of(bytes(value), field)
        return cells

    def index_lines(self) -> list[str]:
        return [f"{offset} {size}" for offset, size in self._file.ranges]
