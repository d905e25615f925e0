"""WebDataset: a tar in which each sample's members are adjacent."""

import itertools
import json
import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from operator import attrgetter

from tarloom.errors import DataError
from tarloom.formats import tar_blocks
from tarloom.formats.base import Cell, FieldInfos, Stored
from tarloom.formats.card import CARD, by_split, dataset_card
from tarloom.hashing import Buffer
from tarloom.model import Member, Rejection, Sample, Shard
from tarloom.names import escape_id, extension, member_suffix, unescape_id
from tarloom.payloads.fetch import fetch, stream_member
from tarloom.payloads.unpack import PlainCopy
from tarloom.runtime.stats import Stats
from tarloom.specs import Limits, OutputSpec
from tarloom.storage import urls
from tarloom.storage.blob import Blob
from tarloom.storage.compression import CompressedWriter
from tarloom.storage.range_reader import RangeReader
from tarloom.storage.read import read
from tarloom.storage.upload import Upload
from tarloom.tar.header import BLOCK, Damage, padded
from tarloom.tar.reader import Entry, TarReader
from tarloom.tar.writer import END_MARKER, PADDINGS, HeaderBuilder, member_size, needs_pax
from tarloom.wording import quote, quote_some

_HEADERS = HeaderBuilder()
_NEEDS_PAX = (
    "Some names (over 100 bytes or not ASCII) or sizes (8 GiB or more) need PAX headers, which wids and DALI "
    "cannot take; webdataset and datasets can"
)
_KEY_TRAPS = {
    "webdataset and Energon skip names whose first part looks like __x__": re.compile(r"^__[^/]*__/"),
    "Hugging Face datasets skips file names that start with __": re.compile(r"(^|/)__[^/]*$"),
    "DALI's index cannot hold names with white space": re.compile(r"\s"),
}
_ORDINARY_KEY = re.compile(r"(?!_)[\w+=,@-]+(?:/(?!_)[\w+=,@-]+)*", re.ASCII).fullmatch


class _Naming:
    """How the members of samples with the same fields are named and ordered."""

    def __init__(self, fields: tuple[tuple[str, str], ...]) -> None:
        suffixes = [f".{member_suffix(field, ext)}" for field, ext in fields]
        self.suffixes = suffixes
        self.sorted = sorted(zip(suffixes, range(len(fields)), strict=True))
        self.clash = next((a for (a, _), (b, _) in itertools.pairwise(self.sorted) if a == b), None)
        is_ordinary = all(_ORDINARY_KEY("x" + suffix.replace(".", "")) for suffix in suffixes)
        self.longest_plain_key = 100 - max(map(len, suffixes)) if is_ordinary else -1


_field_and_extension = attrgetter("field", "ext")
_naming_of = lru_cache(maxsize=1024)(_Naming)


def _naming(members: list[Member]) -> _Naming:
    return _naming_of(tuple(map(_field_and_extension, members)))


class WebDataset:
    default_size = 500 * 10**6
    inferred_types: frozenset[str] = frozenset()

    def __init__(self, spec: OutputSpec) -> None:
        self._compress, self._makes_index = spec.compress, spec.dali_index

    def default_pattern(self, count: int) -> str:
        return "{split}-{index:06d}.tar" + (f".{self._compress}" if self._compress else "")

    def measure(self, sample: Sample, stats: Stats) -> int:
        naming = _naming(sample.members)
        if naming.clash:
            raise Rejection("duplicate_field", f"expected one member that ends in {quote(naming.clash)}, found two")
        size = 0
        for member in sample.members:
            size += member.size + 1023 & -512
        if len(sample.id) <= naming.longest_plain_key and size < 1 << 33 and _ORDINARY_KEY(sample.id):
            return size
        return self._measure_unusual(sample, naming, stats)

    def _measure_unusual(self, sample: Sample, naming: _Naming, stats: Stats) -> int:
        key = escape_id(sample.id)
        if key.endswith("/") or "\0" in key + "".join(naming.suffixes):
            raise Rejection("bad_payload", f"expected an id that can start a file name, found {quote(sample.id)}")
        sized = [(key + suffix, member.size) for suffix, member in zip(naming.suffixes, sample.members, strict=True)]
        if long_name := next((name for name, size in sized if needs_pax(name, size)), None):
            stats.warn(_NEEDS_PAX, long_name)
        for warning, trap in _KEY_TRAPS.items():
            if name := next((name for name, _ in sized if trap.search(name)), None):
                stats.warn(warning, name)
        return sum(member_size(name, size) for name, size in sized)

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

    def write(self, runs: Iterable[list[Sample]], fields: FieldInfos, upload: Upload) -> list[str]:
        out, index = CompressedWriter(upload.write, self._compress), _Index()
        for run in runs:
            names, members = _named_members(run)
            if self._makes_index:
                index.add((name, member.size) for name, member in zip(names, members, strict=True))
            for piece in (tar_blocks.tar_pieces if tar_blocks.suits(names, members) else _tar_pieces)(names, members):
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


def _named_members(samples: list[Sample]) -> tuple[list[str], list[Member]]:
    names, members = [], []
    for sample in samples:
        key, own = escape_id(sample.id), sample.members
        for suffix, number in _naming(own).sorted:
            names.append(key + suffix)
            members.append(own[number])
    return names, members


def _tar_pieces(names: Sequence[str], members: Sequence[Member]) -> Iterator[Buffer]:
    """For any members: remote, large or sparse, and with any names."""
    header, remaining_names = _HEADERS.header, iter(names)
    for batch, payloads in fetch(members):
        parts: list[Buffer] = []
        for member, payload, name in zip(batch, payloads, remaining_names, strict=False):
            size = member.size
            if payload is None:
                yield b"".join([*parts, header(name, size)])
                yield from stream_member(member)
                parts = [PADDINGS[size & 511]]
            else:
                parts += header(name, size), payload, PADDINGS[size & 511]
        yield b"".join(parts)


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
