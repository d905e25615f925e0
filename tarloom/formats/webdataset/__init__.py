"""WebDataset: a tar in which each sample's members are adjacent."""

import itertools
import json
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from tarloom import columns
from tarloom.batches import SampleBatch
from tarloom.columns import Ints
from tarloom.errors import DataError
from tarloom.formats.base import Cell, FieldInfos, Stored
from tarloom.formats.card import CARD, by_split, dataset_card
from tarloom.formats.webdataset.tar_blocks import pax_members, tar_pieces
from tarloom.formats.webdataset.tar_names import ShardNames, naming_faults, warn_of_names
from tarloom.model import Fault, Shard
from tarloom.names import extension, member_suffix, unescape_id
from tarloom.payloads.unpack import PlainCopy
from tarloom.runtime.stats import Stats
from tarloom.specs import Limits, OutputSpec
from tarloom.storage import urls
from tarloom.storage.blob import Blob
from tarloom.storage.compression import CompressedWriter
from tarloom.storage.range_reader import RangeReader
from tarloom.storage.read import read
from tarloom.storage.upload import Upload
from tarloom.tar.entries import Entry
from tarloom.tar.header import BLOCK, Damage, padded
from tarloom.tar.reader import TarReader
from tarloom.tar.writer import END_MARKER, member_size
from tarloom.wording import quote_some


class WebDataset:
    default_size = 500 * 10**6
    inferred_types: frozenset[str] = frozenset()

    def __init__(self, spec: OutputSpec) -> None:
        self._compress, self._makes_index = spec.compress, spec.dali_index

    def default_pattern(self, count: int) -> str:
        return "{split}-{index:06d}.tar" + (f".{self._compress}" if self._compress else "")

    def measure(self, samples: SampleBatch, stats: Stats) -> tuple[Ints, dict[int, Fault]]:
        named, payload_sizes = ShardNames.of(samples), samples.members.numbers("size")
        faults, is_pax = naming_faults(samples, named), pax_members(named.names, payload_sizes)
        warn_of_names(samples, named.names, is_pax, ~np.isin(samples.owners, list(faults)), stats)
        sizes = BLOCK + padded(payload_sizes)
        pax_names = columns.to_texts(named.names.filter(is_pax))
        sizes[is_pax] = list(map(member_size, pax_names, payload_sizes[is_pax].tolist()))
        return samples.sums(sizes), faults

    def check(self, fields: FieldInfos, samples: int) -> list[str]:
        warnings = []
        if uneven := [name for name, field in fields.items() if field.samples < samples or len(field.extensions) > 1]:
            warnings.append(
                "Hugging Face datasets refuses shards whose first samples differ in their members, and drops fields "
                f"that first appear later. These are not in every sample under one name: {quote_some(uneven)}"
            )
        if self._compress:
            warnings.append("wids and DALI cannot read compressed shards")
        if self._compress == "zst":
            warnings.append(
                "Hugging Face datasets cannot read zst shards, and webdataset reads them only through a pipe, "
                'as in "pipe:zstd -dc FILE"'
            )
        return warnings

    def write(self, segments: Iterable[SampleBatch], fields: FieldInfos, upload: Upload) -> list[str]:
        out, index = CompressedWriter(upload.write, self._compress), _Index()
        for samples in segments:
            names, order = ShardNames.of(samples)
            names, members = names.take(order), samples.members.take(order)
            if self._makes_index:
                index.add(zip(columns.to_texts(names), members["size"].to_pylist(), strict=True))
            for piece in tar_pieces(names, members):
                out.write(piece)
        out.write(END_MARKER)
        out.finish()
        return index.lines() if self._makes_index else []

    def sidecars(self, shards: Sequence[Shard]) -> dict[str, bytes]:
        sizes: defaultdict[str, dict[str, int]] = defaultdict(dict)
        for shard in shards:
            folder, name = posixpath.split(shard.path)
            sizes[posixpath.join(folder, "sizes.json")][name] = shard.samples
        documents: dict[str, object] = {**sizes, "shardindex.json": _wids_index(shards)}
        if len(splits := by_split(shards)) > 1:
            documents |= {f"shardindex-{split}.json": _wids_index(own) for split, own in splits.items()}
        files = {name: json.dumps(document, indent=1).encode() + b"\n" for name, document in documents.items()}
        return files | {CARD: dataset_card(shards)}

    def open(self, blob: Blob, fields: FieldInfos) -> "_Reader":
        return _Reader(blob, fields)


def _wids_index(shards: Sequence[Shard]) -> dict[str, object]:
    listed = [{"url": shard.path, "nsamples": shard.samples, "filesize": shard.bytes} for shard in shards]
    return {"__kind__": "wids-shard-index-v1", "wids_version": 1, "shardlist": listed}


def _split_name(name: str) -> tuple[str, str]:
    dot = name.find(".", name.rfind("/") + 1)
    return (name, "") if dot < 0 else (name[:dot], name[dot + 1 :])


class _Index:
    """DALI's index, version 1.2."""

    def __init__(self) -> None:
        self._end = 0
        self._samples: dict[str, list[str]] = {}

    def add(self, members: Iterable[tuple[str, int]]) -> None:
        for name, size in members:
            self._end += member_size(name, size)
            self.add_at(name, self._end - padded(size), size)

    def add_at(self, name: str, offset: int, size: int) -> None:
        key, suffix = _split_name(name)
        self._samples.setdefault(key, []).append(f"{suffix} {offset} {size} {name}")

    def lines(self) -> list[str]:
        return [f"v1.2 {len(self._samples)}", *map(" ".join, self._samples.values())]


class _Reader:
    def __init__(self, blob: Blob, fields: FieldInfos) -> None:
        self._copy = PlainCopy(blob, Limits())
        self._fields = {member_suffix(name, ext): (name, ext) for name in fields for ext in fields[name].extensions}
        with RangeReader(self._copy.blob) as range_reader:
            try:
                limits = Limits()
                entries = list(
                    TarReader(range_reader, 0, self._copy.blob.size, limits.extended_header, limits.unpacked_chunk)
                )
            except Damage as damage:
                raise DataError(f"{urls.public(blob.url)} is damaged {damage}") from None
        self._samples = [(key, list(own)) for key, own in itertools.groupby(entries, lambda e: _split_name(e.name)[0])]

    def __len__(self) -> int:
        return len(self._samples)

    def sample(self, number: int) -> tuple[str, dict[str, Cell]]:
        key, entries = self._samples[number]
        start, end = entries[0].offset, entries[-1].offset + entries[-1].size
        whole = read(self._copy.blob, start, end - start) if end - start < 512 * BLOCK else None

        def part(entry: Entry, offset: int, size: int) -> bytes:
            at = entry.offset + offset
            return read(self._copy.blob, at, size) if whole is None else whole[at - start : at - start + size]

        cells: dict[str, Cell] = {}
        for entry in entries:
            suffix = entry.name[len(key) + 1 :]
            field, ext = self._fields.get(suffix) or (suffix, extension(entry.name))
            cells[field] = Stored(ext, entry.size, partial(part, entry))
        return unescape_id(key), cells

    def index_lines(self) -> list[str]:
        index = _Index()
        for _, entries in self._samples:
            for entry in entries:
                index.add_at(entry.name, entry.offset, entry.size)
        return index.lines()
