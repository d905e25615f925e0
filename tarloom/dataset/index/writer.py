"""Makes one shard's part of the index, from the references that the shard is written from."""

import itertools
from collections.abc import Iterable, Iterator

import msgspec
import numpy as np
import pyarrow as pa

from tarloom import columns, packing
from tarloom.batches import Batch, MemberBatch, SampleBatch
from tarloom.columns import Array, Ints
from tarloom.dataset.index.layout import (
    GROUP,
    MAGIC,
    SEAL,
    Block,
    Kind,
    Page,
    id_hashes,
    pack_numbers,
    page_offset,
    seal,
)
from tarloom.formats.base import FieldInfos, Format
from tarloom.formats.members import is_number
from tarloom.formats.places import INDEXED_VALUE_TYPES, Form, Places
from tarloom.hashing import raw
from tarloom.model import Facts


class PartWriter:
    """Takes a shard's samples in order. The result does not depend on how they are cut into batches."""

    def __init__(self, format: Format, fields: FieldInfos) -> None:
        self._format, self._fields = format, fields
        self._kinds: list[Kind] = []
        self._kind_numbers: dict[Kind, int] = {}
        self._waiting: list[tuple[Batch, Batch]] = []
        """The samples that do not fill a group yet, and their members."""
        self._pages: list[Page] = []
        self._blocks: list[bytes] = []
        self._samples = self._shard_offset = 0
        self.has_lineage = False

    def watch(self, segments: Iterable[SampleBatch]) -> Iterator[SampleBatch]:
        """Pass the shard's samples on, and add them."""
        for samples in segments:
            self.add(samples)
            yield samples

    def add(self, samples: SampleBatch, spans: Ints | None = None) -> None:
        """Add samples whose class labels are numbers. `spans` replaces the sizes that the format works out."""
        self._add(samples, self._format.places(samples, self._fields), spans)

    def add_indexed(self, samples: SampleBatch) -> None:
        """Add samples from the index of another shard, whose bytes this one repeats."""
        members, starts = samples.members, samples.numbers("start")
        offsets = np.where(members.numbers("offset") < 0, -1, members.numbers("offset") - starts[samples.owners])
        spans, order = samples.numbers("stop") - starts, np.arange(len(members))
        sizes, forms = members.numbers("size"), members.numbers("form")
        self._add(samples, Places(samples["id"], spans, order, offsets, sizes, forms, keeps_gzip=True), None)

    def _add(self, samples: SampleBatch, places: Places, spans: Ints | None) -> None:
        kinds, has_value = self._kinds_of(samples.members, places)
        values = _values(places.members or samples.members, np.where(has_value, places.order, -1))
        spans = places.spans if spans is None else spans
        rows = Batch.of(id=places.ids, count=samples["count"], span=spans, lineage=samples["lineage"])
        self._waiting.append((rows, Batch.of(kind=kinds, offset=places.offsets, size=places.sizes, value=values)))
        self._samples += len(samples)
        if self._samples >= (len(self._pages) + 1) * GROUP:
            self._encode_waiting(self._samples // GROUP * GROUP)

    def finish(self, shard_crc32c: str) -> bytes:
        """Return the file."""
        self._encode_rest()
        offset, pages = page_offset(len(self._pages), self._samples), []
        for page, block in zip(self._pages, self._blocks, strict=True):
            pages.append(page._replace(block_start=offset, block_stop=offset + len(block) + SEAL).encode())
            offset += len(block) + SEAL
        sealed = (piece for data in (*pages, *self._blocks) for piece in (data, seal(data, shard_crc32c)))
        return b"".join([MAGIC, *sealed])

    def spans(self) -> Iterator[tuple[int, int]]:
        """Yield where each sample starts and stops in the uncompressed shard. None may be added afterwards."""
        self._encode_rest()
        for page in self._pages:
            yield from itertools.pairwise(page.starts.tolist())

    def _encode_rest(self) -> None:
        if self._samples > len(self._pages) * GROUP:
            self._encode_waiting(self._samples)

    def _kinds_of(self, members: MemberBatch, places: Places) -> tuple[Ints, columns.Mask]:
        """Return the number of each member's kind, and whether its value is kept."""
        (name_codes, names), (facts_codes, facts) = members.kinds, members.facts
        combined = (facts_codes * len(names) + name_codes)[places.order] * len(Form) + places.forms
        codes, found = columns.distinct(combined)
        numbers, has_value = [], []
        for (number,) in found:
            rest, form = divmod(number, len(Form))
            field, ext = names[rest % len(names)]
            kind = self._kind(field, ext, form, facts[rest // len(names)], places)
            if kind not in self._kind_numbers:
                self._kind_numbers[kind] = len(self._kinds)
                self._kinds.append(kind)
            numbers.append(self._kind_numbers[kind])
            # A tar's array without an axis is a number too, which a source then need not fetch for a filter.
            has_value.append(kind.type in INDEXED_VALUE_TYPES or (kind.shape == () and form == Form.PAYLOAD))
        return columns.spread(numbers, codes), columns.spread(has_value, codes, bool)

    def _kind(self, field: str, ext: str, form: int, facts: Facts | None, places: Places) -> Kind:
        name, info = raw(places.renamed.get(field, field)), self._fields.get(field)
        if facts and form == Form.ARRAY:
            return Kind(name, b"npy", form, "npy", facts.dtype, facts.shape)
        if facts and facts.size is not None and not places.keeps_gzip:
            ext = ext.removesuffix("gz").rstrip(".")
        if facts is None or facts.fault or (form == Form.PAYLOAD and not (info and info.checked)):
            return Kind(name, raw(ext), form)
        unpacked_size = facts.size if places.keeps_gzip else None
        return Kind(name, raw(ext), form, facts.type, facts.dtype, facts.shape, unpacked_size)

    def _encode_waiting(self, up_to: int) -> None:
        """Encode the waiting samples before this row of the shard."""
        samples, members = (Batch.concat(batches) for batches in zip(*self._waiting, strict=True))
        starts, count = columns.starts_of(samples.numbers("count")), up_to - len(self._pages) * GROUP
        for start in range(0, count, GROUP):
            stop = min(count, start + GROUP)
            self._encode(samples.slice(start, stop), members.slice(int(starts[start]), int(starts[stop])))
        self._waiting = [(samples.slice(count, len(samples)), members.slice(int(starts[count]), len(members)))]

    def _encode(self, samples: Batch, members: Batch) -> None:
        id_offsets, ids = columns.offsets_and_bytes(samples["id"])
        value_offsets, values = columns.offsets_and_bytes(members["value"])
        codes, used = columns.distinct(members["kind"])
        block = Block(
            ids=ids.tobytes(),
            id_sizes=pack_numbers(np.diff(id_offsets)),
            counts=pack_numbers(samples.numbers("count")),
            kinds=[self._kinds[number] for (number,) in used],
            kind_numbers=pack_numbers(codes),
            offsets=pack_numbers(members.numbers("offset") + 1),
            sizes=pack_numbers(members.numbers("size")),
            values=values.tobytes(),
            value_sizes=pack_numbers(np.diff(value_offsets)),
        )
        if not self.has_lineage and samples["lineage"].null_count < len(samples):
            self._begin_lineages()
        if self.has_lineage:
            offsets, lineages = columns.offsets_and_bytes(samples["lineage"])
            block.lineages = lineages.tobytes(), pack_numbers(np.diff(offsets))
        data = msgspec.msgpack.encode(block)
        starts = self._shard_offset + columns.starts_of(samples.numbers("span"))
        self._blocks.append(pa.compress(data, "zstd", asbytes=True))
        self._pages.append(Page(0, 0, len(data), starts, id_hashes(samples["id"])))
        self._shard_offset = int(starts[-1])

    def _begin_lineages(self) -> None:
        """Let the blocks so far say that their samples have none. A block that says nothing may have lost them."""
        self.has_lineage = True
        for number, page in enumerate(self._pages):
            data = pa.decompress(self._blocks[number], page.block_size, "zstd", asbytes=True)
            block = msgspec.msgpack.decode(data, type=Block)
            block.lineages = b"", pack_numbers(np.zeros(GROUP, np.int64))
            data = msgspec.msgpack.encode(block)
            self._blocks[number] = pa.compress(data, "zstd", asbytes=True)
            self._pages[number] = page._replace(block_size=len(data))


def _values(members: MemberBatch, rows: Ints) -> Array:
    """Return the packed value of the member in each row, and null for a row of -1 or a member without a value."""
    if (rows < 0).all():
        return pa.nulls(len(rows))
    values = columns.taken(members["value"], rows)
    # A number that tarloom made, such as a class's, has only its payload.
    unpacked = np.flatnonzero((rows >= 0) & ~columns.is_set(values) & is_number(members)[rows])
    if len(unpacked):
        codes, numbers = members.values(rows[unpacked])
        values = columns.replaced(values, unpacked, columns.binary(map(packing.pack, numbers)).take(codes))
    return values
