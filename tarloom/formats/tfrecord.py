"""TFRecord: one `tf.train.Example` a sample."""

import struct
from collections.abc import Iterable, Iterator, Sequence

from tarloom.checks.media import image_array
from tarloom.checks.npy import as_array
from tarloom.compression import CompressedWriter
from tarloom.errors import DataError
from tarloom.formats import example
from tarloom.formats.base import Cell, FieldInfos, Stored, check_columns, checked_int64, unsupported_dtype
from tarloom.hashing import Buffer, crc32c, raw
from tarloom.manifest import Shard
from tarloom.model import Member, Rejection, Sample
from tarloom.payloads import content_of, content_size, fetch_whole
from tarloom.scan.settings import DECODED_IMAGE
from tarloom.specs import Limits, OutputSpec
from tarloom.storage import urls
from tarloom.storage.blob import Blob
from tarloom.storage.read import read
from tarloom.storage.upload import Upload
from tarloom.storage.window import Window
from tarloom.tally import Tally
from tarloom.tar.listing import PlainCopy
from tarloom.wording import printable

LAYOUTS = {"video": ("frames", "height", "width", "depth"), "image": ("height", "width", "depth")}
_FRAMING = 16
_LARGEST_EXAMPLE = 2**31 - 1
_BLOCK = 1 << 20

_Feature = tuple[bytes, int, bool]
"""What goes before a member's payload, the payload's size there, and whether it is written as a tensor."""


def _masked(crc: int) -> bytes:
    return ((crc >> 15 | crc << 17) + 0xA282EAD8 & 0xFFFFFFFF).to_bytes(4, "little")


def laid_out_field(fields: FieldInfos, layout: str | None) -> str | None:
    """The field that a layout writes as `raw_video` or `raw_image`."""
    rank = len(LAYOUTS.get(layout or "", ()))
    fitting = (name for name, field in fields.items() if field.dtype == "uint8" and len(field.shape or ()) == rank)
    return next(fitting, None) if layout else None


class TFRecord:
    default_size = 100 << 20

    def __init__(self, spec: OutputSpec) -> None:
        self._compress, self._layout, self._makes_index = spec.compress, spec.layout, spec.dali_index
        self.inferred_types = frozenset(("npy", "int", *[DECODED_IMAGE] * (spec.layout == "image")))

    def default_pattern(self, count: int) -> str:
        return f"{{split}}.tfrecords-{{index:0{len(str(count))}d}}-of-{{count}}"

    def _laid_out(self, sample: Sample) -> Member | None:
        if self._layout is None:
            return None
        rank = len(LAYOUTS[self._layout])
        arrays = [(m, m.facts) for m in sample.members if m.facts and m.facts.type in ("npy", "image")]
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
        if facts and facts.type == "int":
            return example.int_feature(member.field, checked_int64(member)), 0, False
        if facts and facts.type == "class":  # Its number is not known until the plan is made.
            return example.int_feature(member.field, 0), 0, False
        if not facts or not (is_laid_out or facts.type == "npy"):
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

    def measure(self, sample: Sample, tally: Tally) -> int:
        size = self._features(sample, sample.members)[2]
        if size > _LARGEST_EXAMPLE:
            raise Rejection("too_large", f"expected an Example under 2 GiB, found {size:,} bytes")
        return size + _FRAMING

    def check(self, fields: FieldInfos, samples: int) -> list[str]:
        laid_out = laid_out_field(fields, self._layout)
        reserved = ["id", *LAYOUTS[self._layout], f"raw_{self._layout}"] if self._layout else ["id"]
        check_columns({name: field for name, field in fields.items() if name != laid_out}, reserved, "TFRecord")
        return ["DALI cannot read compressed TFRecord shards"] if self._compress else []

    def write(self, runs: Iterable[list[Sample]], fields: FieldInfos, upload: Upload) -> list[str]:
        out = CompressedWriter(upload.write, self._compress)
        index: list[str] = []
        block, offset = bytearray(), 0
        for run in runs:
            ordered = [sorted(sample.members, key=lambda member: member.field) for sample in run]
            payloads = fetch_whole(member for members in ordered for member in members)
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
                content = content_of(member, payload)
                if is_tensor:
                    array = as_array(content) if member.facts and member.facts.type == "npy" else image_array(content)
                    content = array.reshape(-1).view("u1").data
                parts.append(content)
        if size < _BLOCK:
            parts = [b"".join(parts)]
        if sum(map(len, parts)) != size:
            raise DataError(f"Sample {printable(sample.id)} does not have the size that its headers gave.")
        crc, length_bytes = 0, size.to_bytes(8, "little")
        for part in parts:
            crc = crc32c(part, crc)
        return [length_bytes + _masked(crc32c(length_bytes)), *parts, _masked(crc)]

    def sidecars(self, shards: Sequence[Shard]) -> dict[str, bytes]:
        return {}

    def open(self, blob: Blob, fields: FieldInfos) -> "_Reader":
        return _Reader(blob, fields, self._layout, is_compressed=bool(self._compress))


class _Reader:
    def __init__(self, blob: Blob, fields: FieldInfos, layout: str | None, is_compressed: bool) -> None:
        # A record's length may look like a magic number, so the manifest says whether to unpack.
        self._copy = PlainCopy(blob, Limits()) if is_compressed or not blob.ranged else None
        self._blob = self._copy.blob if self._copy else blob
        self._place, self._fields, self._layout = urls.public(blob.url), fields, layout
        self._records: list[tuple[int, int]] = []
        with Window(self._blob) as window:
            offset = 0
            while offset < self._blob.size:
                frame = window.read(offset, 12).ljust(12, b"\0")
                size = struct.unpack_from("<Q", frame)[0] + _FRAMING
                if frame[8:] != _masked(crc32c(frame[:8])) or offset + size > self._blob.size:
                    raise DataError(f"{self._place} is damaged at offset {offset}: a record's length is wrong")
                self._records.append((offset, size))
                offset += size

    def __len__(self) -> int:
        return len(self._records)

    def sample(self, number: int) -> tuple[str, dict[str, Cell]]:
        offset, size = self._records[number]
        record = read(self._blob, offset + 12, size - 12)
        if record[-4:] != _masked(crc32c(memoryview(record)[:-4])):
            raise DataError(f"{self._place} is damaged at offset {offset}: a record's checksum is wrong")
        features = example.parse_example(memoryview(record)[:-4])
        id = features.pop("id")
        assert isinstance(id, memoryview)
        cells: dict[str, Cell] = {}
        for name, value in features.items():
            field = self._fields.get(name)
            if isinstance(value, int):
                if field:
                    cells[name] = value
            elif self._layout and name == f"raw_{self._layout}":
                cells[laid_out_field(self._fields, self._layout) or name] = example.parse_tensor(value)
            elif field and field.checked and field.type == "npy":
                cells[name] = example.parse_tensor(value)
            else:
                cells[name] = Stored.of(bytes(value), field)
        return str(id, "utf-8", "surrogateescape"), cells

    def index_lines(self) -> list[str]:
        return [f"{offset} {size}" for offset, size in self._records]
