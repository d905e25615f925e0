"""Reads the samples of a tar shard."""

import itertools
from functools import partial

from tarloom.errors import DataError
from tarloom.formats.base import Cell, FieldInfos, ShardReader, Stored
from tarloom.formats.webdataset.index import DaliIndex, split_name
from tarloom.names import extension, member_suffix, unescape_id
from tarloom.payloads.unpack import PlainCopy
from tarloom.specs import Limits
from tarloom.storage import urls
from tarloom.storage.blob import Blob
from tarloom.storage.range_reader import RangeReader
from tarloom.storage.read import read
from tarloom.tar.entries import Entry
from tarloom.tar.header import Damage
from tarloom.tar.reader import TarReader

_MAX_READ_WHOLE = 256 << 10
"""A smaller sample takes one read. Of a larger one, only the parts that are asked for are read."""


class WebDatasetReader(ShardReader):
    def __init__(self, blob: Blob, fields: FieldInfos) -> None:
        limits = Limits()
        self._copy = PlainCopy(blob, limits)
        self._fields = {member_suffix(name, ext): (name, ext) for name in fields for ext in fields[name].extensions}
        with RangeReader(self._copy.blob) as range_reader:
            try:
                entries = list(
                    TarReader(range_reader, 0, self._copy.blob.size, limits.extended_header, limits.unpacked_chunk)
                )
            except Damage as damage:
                raise DataError(f"{urls.public(blob.url)} is damaged {damage}") from None
        self._samples = [(key, list(own)) for key, own in itertools.groupby(entries, lambda e: split_name(e.name)[0])]

    def __len__(self) -> int:
        return len(self._samples)

    def sample(self, number: int) -> tuple[str, dict[str, Cell]]:
        key, entries = self._samples[number]
        start, end = entries[0].offset, entries[-1].offset + entries[-1].size
        whole = read(self._copy.blob, start, end - start) if end - start < _MAX_READ_WHOLE else None

        def read_part(entry: Entry, offset: int, size: int) -> bytes:
            at = entry.offset + offset
            return read(self._copy.blob, at, size) if whole is None else whole[at - start : at - start + size]

        cells: dict[str, Cell] = {}
        for entry in entries:
            suffix = entry.name[len(key) + 1 :]
            field, ext = self._fields.get(suffix) or (suffix, extension(entry.name))
            cells[field] = Stored(ext, entry.size, partial(read_part, entry))
        return unescape_id(key), cells

    def index_lines(self) -> list[str]:
        index = DaliIndex()
        for _, entries in self._samples:
            for entry in entries:
                index.add_at(entry.name, entry.offset, entry.size)
        return index.lines()
