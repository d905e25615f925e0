"""TFRecord: one `tf.train.Example` a sample."""

from collections.abc import Iterable

import numpy as np

from tarloom import columns
from tarloom.batches import SampleBatch
from tarloom.columns import Ints
from tarloom.errors import DataError
from tarloom.fields.base import Storage
from tarloom.fields.probe import DECODED_IMAGE
from tarloom.fields.registry import types_stored_as
from tarloom.formats.base import Faults, FieldInfos, Format, ShardReader
from tarloom.formats.members import check_schema, value_faults
from tarloom.formats.places import Form, Places, field_order
from tarloom.formats.tfrecord.example import TENSOR_DTYPES
from tarloom.formats.tfrecord.layouts import LAYOUTS, layout_field_name, layout_fields, layout_members
from tarloom.formats.tfrecord.reader import TFRecordReader
from tarloom.formats.tfrecord.records import FRAMING
from tarloom.formats.tfrecord.writer import Examples, record_pieces, sorted_by_field
from tarloom.model import Fault, FieldInfo
from tarloom.runtime.stats import Stats
from tarloom.specs import OutputSpec
from tarloom.storage.blob import Blob
from tarloom.storage.compression import CompressedWriter
from tarloom.storage.upload import Upload

_MAX_EXAMPLE_SIZE = 2**31 - 1


class TFRecord(Format):
    name = "tfrecord"
    extension = "tfrecords"
    other_endings = (r"tfrecords?([-.][^/]*)?",)
    default_size = 100 << 20
    compressions = ("gz",)
    layouts = tuple(LAYOUTS)
    has_dali_index = True
    has_exact_sizes = True
    has_spans = True

    def __init__(self, spec: OutputSpec) -> None:
        super().__init__(spec)
        self.inferred_types = frozenset(types_stored_as(Storage.TENSOR, Storage.INT64))
        if spec.layout == "image":
            self.inferred_types |= {DECODED_IMAGE}

    def default_pattern(self, count: int) -> str:
        return f"{{split}}.{self.extension}-{{index:0{len(str(count))}d}}-of-{{count}}"

    def measure(self, samples: SampleBatch, stats: Stats) -> tuple[Ints, Faults]:
        in_layout, layout_faults = layout_members(samples, self.spec.layout)
        examples = Examples.of(samples, self.spec.layout, in_layout)
        faults = value_faults(samples, TENSOR_DTYPES, "TensorFlow") | layout_faults
        for row in np.flatnonzero(examples.sizes > _MAX_EXAMPLE_SIZE).tolist():
            detail = f"expected an Example under 2 GiB, found {examples.sizes[row]:,} bytes"
            faults.setdefault(row, Fault("too_large", detail))
        return examples.sizes + FRAMING, faults

    def check(self, fields: FieldInfos, samples: int) -> list[str]:
        layout, reserved = self.spec.layout, ["id"]
        in_layout = layout_fields(fields, layout)
        if layout:
            if sum(fields[name].samples for name in in_layout) != samples:
                raise DataError(
                    f"A field holds the {layout} in some samples, and something else in others. "
                    "Give it the dtype uint8 and a shape under fields, so that the others are rejected."
                )
            reserved += [*LAYOUTS[layout], f"raw_{layout}"]
        check_schema({name: field for name, field in fields.items() if name not in in_layout}, reserved, "TFRecord")
        return ["DALI cannot read compressed TFRecord shards"] if self.spec.compress else []

    def write(self, segments: Iterable[SampleBatch], fields: FieldInfos, upload: Upload) -> list[str]:
        out = CompressedWriter(upload.write, self.spec.compress)
        index: list[str] = []
        offset = 0
        for samples in map(sorted_by_field, segments):
            in_layout, _ = layout_members(samples, self.spec.layout)
            examples = Examples.of(samples, self.spec.layout, in_layout)
            for piece in record_pieces(samples, examples):
                out.write(piece)
            if self.spec.dali_index:
                for size in (examples.sizes + FRAMING).tolist():
                    index.append(f"{offset} {size}")
                    offset += size
        out.finish()
        return index

    def places(self, samples: SampleBatch, fields: FieldInfos) -> Places:
        layout, order = self.spec.layout, field_order(samples)
        in_layout, _ = layout_members(samples, layout)
        examples = Examples.of(samples, layout, in_layout)
        bodies, is_int, is_list = examples.body_sizes[order], examples.is_number[order], examples.is_list[order]
        # A record ends with its last member's body, and four bytes of checksum.
        ends = columns.starts_of(columns.lengths(examples.prefixes)[order] + bodies)
        spans = examples.sizes + FRAMING
        offsets = (spans - 4 - ends[samples.starts[1:]])[samples.owners] + ends[1:] - bodies
        return Places(
            samples["id"],
            spans,
            order,
            offsets=np.where(is_int | is_list, -1, offsets),
            sizes=np.where(is_int | is_list, samples.members.content_sizes[order], bodies),
            forms=np.select(
                [is_int, is_list, examples.is_tensor[order]], [Form.INT, Form.LIST, Form.ARRAY], Form.PAYLOAD
            ),
            renamed={name: layout_field_name(fields, layout or "") for name in layout_fields(fields, layout)},
        )

    def open(self, blob: Blob, fields: FieldInfos) -> ShardReader:
        return TFRecordReader(blob, fields, self.spec.layout, is_gzipped=bool(self.spec.compress))

    def stored_fields(self, fields: FieldInfos) -> FieldInfos:
        names = layout_fields(fields, self.spec.layout)
        if not self.spec.layout or len(names) == 1:
            return fields
        merged = FieldInfo("npy", True, [], sum(fields[name].samples for name in names), 0, "uint8")
        others = {name: field for name, field in fields.items() if name not in names}
        return others | {layout_field_name(fields, self.spec.layout): merged}

    def loading_code(self) -> tuple[str, str]:
        compression = "GZIP" if self.spec.compress else ""
        return "import tensorflow as tf", f"tf.data.TFRecordDataset(shards, compression_type={compression!r})"
