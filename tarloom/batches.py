"""Members and samples as Arrow columns: the form in which they travel from the scan to the write."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import msgspec
import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tarloom import columns, packing
from tarloom.columns import Array, Ints, Mask
from tarloom.hashing import Buffer, raw
from tarloom.model import Chunk, Facts, Fault, Member, Sample
from tarloom.names import unescape_id

Columns = Mapping[str, Array | NDArray[Any]]

_MEMBER_COLUMNS = {
    "id": None,
    "field": None,  # Null for an archive entry that `map` has replaced. It is only counted.
    "ext": None,
    "name": None,
    "size": 0,
    "chunk": -1,  # A place in `chunks`. With -1, the payload is `data`.
    "offset": 0,
    "position": -1,
    "header": 0,
    "facts": None,  # Without the value, so that the members of a field share them.
    "value": None,
    "groups": None,
    "extents": None,
    "data": None,
}
"""Each column with its default. They mean what the attributes of `Member` mean."""
_MIN_COMPRESSED = 16 << 10
_PLAIN = pa.ipc.IpcWriteOptions(use_threads=False)
_COMPRESSED = pa.ipc.IpcWriteOptions(use_threads=False, compression="lz4")
_READ = pa.ipc.IpcReadOptions(use_threads=False)
_unpack_parts = msgspec.msgpack.Decoder(tuple[list[bytes], list[memoryview]]).decode


def _to_ipc(table: Any) -> memoryview:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(
        sink, table.schema, options=_COMPRESSED if table.nbytes > _MIN_COMPRESSED else _PLAIN
    ) as out:
        out.write_batch(table)
    return memoryview(sink.getvalue())


def _from_ipc(data: Buffer) -> Any:
    return pa.ipc.open_stream(pa.py_buffer(data), options=_READ).read_next_batch()


def _concat_tables(tables: Sequence[Any]) -> Any:
    whole = pa.concat_tables([pa.Table.from_batches([table]) for table in tables], promote_options="default")
    return pa.record_batch([column.combine_chunks() for column in whole.columns], names=whole.column_names)


@dataclass(frozen=True, eq=False)
class Batch:
    """Rows of any kind. A batch is never changed: its methods return new ones."""

    table: Any
    """A `pyarrow.RecordBatch`."""

    @classmethod
    def of(cls, **named: Array | NDArray[Any]) -> Self:
        return cls(pa.record_batch(named))

    def __len__(self) -> int:
        return int(self.table.num_rows)

    def __getitem__(self, name: str) -> Array:
        return self.table.column(name)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.decode, (self.encode(),)

    def numbers(self, name: str) -> NDArray[Any]:
        return np.asarray(self[name].to_numpy())

    @property
    def nbytes(self) -> int:
        return int(self.table.nbytes)

    def with_columns(self, **named: Array | NDArray[Any]) -> Self:
        present = dict(zip(self.table.schema.names, self.table.columns, strict=True))
        return replace(self, table=pa.record_batch(present | named))

    def without(self, *names: str) -> Self:
        return replace(self, table=self.table.drop_columns(names))

    def take(self, rows: Ints) -> Self:
        return replace(self, table=self.table.take(rows))

    def slice(self, start: int, stop: int) -> Self:
        return replace(self, table=self.table.slice(start, stop - start))

    def filter(self, is_kept: Mask) -> Self:
        return self if is_kept.all() else self.take(np.flatnonzero(is_kept))

    def groups(self, keys: NDArray[Any]) -> Iterator[tuple[int, Self]]:
        """Yield each key in order with its rows, which keep their order."""
        ordered = self
        if (keys[1:] < keys[:-1]).any():
            is_short = keys.min() >= 0 and keys.max() < 1 << 16  # numpy sorts these by radix.
            order = np.argsort(keys.astype(np.uint16) if is_short else keys, kind="stable")
            ordered, keys = self.take(order), keys[order]
        for start, stop in itertools.pairwise(columns.run_starts(keys).tolist()):
            yield int(keys[start]), ordered.slice(start, stop)

    def slices(self, sizes: Ints, limit: int) -> Iterator[Self]:
        """Cut the batch so that the `sizes` in a slice add up to about `limit`."""
        if sizes.sum() <= limit:
            return iter([self] if len(self) else [])
        return (part for _, part in self.groups(columns.starts_of(sizes)[:-1] // limit))

    @classmethod
    def concat(cls, batches: Sequence[Self]) -> Self:
        return batches[0] if len(batches) == 1 else cls(_concat_tables([batch.table for batch in batches]))

    def encode(self) -> bytes:
        """Serialize as compressed Arrow IPC, with the chunks that the rows refer to."""
        chunks, tables = self._parts()
        return msgspec.msgpack.encode(([chunk.token for chunk in chunks], list(map(_to_ipc, tables))))

    @classmethod
    def decode(cls, data: Buffer) -> Self:
        tokens, tables = _unpack_parts(data)
        return cls._from_parts(list(map(Chunk.from_token, tokens)), list(map(_from_ipc, tables)))

    def _parts(self) -> tuple[Sequence[Chunk], list[Any]]:
        return (), [self.table]

    @classmethod
    def _from_parts(cls, chunks: Sequence[Chunk], tables: list[Any]) -> Self:
        return cls(tables[0])


@dataclass(frozen=True, eq=False)
class MemberBatch(Batch):
    """A row for each member."""

    chunks: Sequence[Chunk] = ()

    @classmethod
    def build(cls, count: int, given: Columns, chunks: Sequence[Chunk] = ()) -> Self:
        """Make a batch in which the columns that are not given have their defaults."""
        named = {
            name: pa.nulls(count) if default is None else np.full(count, default)
            for name, default in _MEMBER_COLUMNS.items()
            if name not in given
        }
        named |= given
        return cls(pa.record_batch({name: named[name] for name in _MEMBER_COLUMNS}), chunks)

    @classmethod
    def holding(cls, ids: Array, field: str, ext: str, type: str, data: Array) -> Self:
        """Make members whose payloads lie in no chunk, such as labels or a table's rows."""
        constants = {"field": raw(field), "ext": raw(ext), "facts": packing.pack_facts(Facts(type))}
        given = {name: columns.repeated(value, len(ids)) for name, value in constants.items()}
        return cls.build(len(ids), given | {"id": ids, "size": columns.lengths(data), "data": data})

    @classmethod
    def from_members(cls, members: Sequence[Member]) -> Self:
        numbers: dict[bytes, int] = {}
        chunks = [numbers.setdefault(m.chunk.token, len(numbers)) if m.chunk else -1 for m in members]
        given = {
            **{key: columns.from_texts([getattr(m, key) for m in members]) for key in ("id", "field", "ext", "name")},
            **{
                key: np.array([getattr(m, key) for m in members], np.int64)
                for key in ("size", "offset", "position", "header")
            },
            **facts_columns([m.facts for m in members]),
            "chunk": np.array(chunks, np.int64),
            "groups": columns.binary(packing.pack(m.groups) if m.groups else None for m in members),
            "extents": columns.binary(None if m.extents is None else packing.pack(m.extents) for m in members),
            "data": columns.binary(m.data for m in members),
        }
        return cls.build(len(members), given, list(map(Chunk.from_token, numbers)))

    def to_members(self) -> list[Member]:
        members = []
        for row in zip(*(self[name].to_pylist() for name in _MEMBER_COLUMNS), strict=True):
            id, field, ext, name, size, chunk, offset, position, header, facts, value, groups, extents, data = row
            member = Member(columns.text(id or b""), columns.text(field or b""), columns.text(ext), size, data=data)
            member.chunk = self.chunks[chunk] if chunk >= 0 else None
            member.name, member.offset, member.position = columns.text(name or b""), offset, position
            member.header = header
            member.facts = packing.unpack_facts_with_value(facts, value, data)
            member.groups = groups and packing.unpack(groups)
            member.extents = packing.unpack_extents(extents)
            members.append(member)
        return members

    def with_facts(self, rows: Ints, facts: Sequence[Facts | None]) -> Self:
        new = facts_columns(facts)
        return self.with_columns(**{name: columns.replaced(self[name], rows, new[name]) for name in new})

    @cached_property
    def kinds(self) -> tuple[Ints, list[tuple[str, str]]]:
        """Each member's code, and the field and extension of each code. A replaced entry's field is empty."""
        codes, kinds = columns.distinct(self["field"], self["ext"])
        return codes, [(columns.text(field or b""), columns.text(ext)) for field, ext in kinds]

    @cached_property
    def facts(self) -> tuple[Ints, list[Facts | None]]:
        """Each member's code, and the facts of each code. They have no value, and must not be changed."""
        codes, packed = columns.distinct(self["facts"])
        return codes, [packing.unpack_facts(facts) for (facts,) in packed]

    def has_field(self, name: str) -> Mask:
        codes, kinds = self.kinds
        return columns.spread([field == name for field, _ in kinds], codes, bool)

    def has_type(self, *types: str) -> Mask:
        codes, facts = self.facts
        return columns.spread([each is not None and each.type in types for each in facts], codes, bool)

    def values(self, rows: Ints) -> tuple[Ints, list[Any]]:
        """Return a code for each of these rows, and the `Facts.value` of each code."""
        codes, packed = columns.distinct(*(self[name].take(rows) for name in ("facts", "value", "data")))
        found = (packing.unpack_facts_with_value(*parts) for parts in packed)
        return codes, [facts and facts.value for facts in found]

    @property
    def is_remote(self) -> Mask:
        return columns.spread([*(not chunk.blob.is_local for chunk in self.chunks), False], self.numbers("chunk"), bool)

    @property
    def content_sizes(self) -> Ints:
        """The sizes, but unpacked for members that were checked by their gzipped content."""
        codes, facts = self.facts
        unpacked = columns.spread([-1 if each is None or each.size is None else each.size for each in facts], codes)
        return np.where(unpacked < 0, self.numbers("size"), unpacked)

    def moved_to(self, rows: Ints, chunk: Chunk, offsets: Ints) -> Self:
        """Point these rows at copies of their payloads in another chunk."""
        named = {name: self.numbers(name).copy() for name in ("chunk", "offset", "header")}
        named["chunk"][rows], named["offset"][rows], named["header"][rows] = len(self.chunks), offsets, 0
        moved = self.with_columns(**named, data=columns.replaced(self["data"], rows, pa.nulls(len(rows))))
        return replace(moved, chunks=[*self.chunks, chunk])

    @classmethod
    def concat(cls, batches: Sequence[Self]) -> Self:
        if len(batches) == 1:
            return batches[0]
        places: dict[bytes, int] = {}
        numbers = []
        for batch in batches:
            renumbered = [places.setdefault(chunk.token, len(places)) for chunk in batch.chunks]
            numbers.append(columns.spread([*renumbered, -1], batch.numbers("chunk")))
        whole = cls(_concat_tables([batch.table for batch in batches]), list(map(Chunk.from_token, places)))
        return whole.with_columns(chunk=np.concatenate(numbers))

    def _parts(self) -> tuple[Sequence[Chunk], list[Any]]:
        if len(self.chunks) <= 1:
            return self.chunks, [self.table]
        codes, used = columns.distinct(self["chunk"])
        kept = [number for (number,) in used if number >= 0]
        places = {number: place for place, number in enumerate(kept)}
        numbers = columns.spread([places.get(number, -1) for (number,) in used], codes)
        return [self.chunks[number] for number in kept], [self.with_columns(chunk=numbers).table]

    @classmethod
    def _from_parts(cls, chunks: Sequence[Chunk], tables: list[Any]) -> Self:
        return cls(tables[0], chunks)


def facts_columns(facts: Sequence[Facts | None]) -> dict[str, Array]:
    return {
        "facts": columns.binary(packing.pack_facts(each) if each else None for each in facts),
        "value": columns.binary(packing.pack(each.value) if each else None for each in facts),
    }


def name_keys(ids: Array) -> Array:
    """Return the ids in a form that is equal for those that would share a name in a tar shard."""
    rows = np.flatnonzero(columns.contains(ids, b"%2E"))
    return columns.replaced(ids, rows, columns.from_texts(map(unescape_id, columns.to_texts(ids.take(rows)))))


_NO_MEMBERS = MemberBatch(None)


@dataclass(frozen=True, eq=False)
class SampleBatch(Batch):
    """A row for each sample, with `id`, `position`, `split`, `fault`, and the `count` of its rows in `members`."""

    members: MemberBatch = _NO_MEMBERS
    """In the order of their samples."""

    @classmethod
    def build(cls, ids: Array, positions: Ints, counts: Ints, members: MemberBatch) -> Self:
        unset = pa.nulls(len(ids))
        named = {"id": ids, "position": positions, "count": counts, "split": unset, "fault": unset}
        return cls(pa.record_batch(named), members)

    @classmethod
    def from_samples(cls, samples: Sequence[Sample]) -> Self:
        rows = [[*sample.members, *_replaced_entries(sample)] for sample in samples]
        members = MemberBatch.from_members([member for own in rows for member in own])
        is_replaced = np.flatnonzero(members.has_field(""))
        members = members.with_columns(
            field=columns.replaced(members["field"], is_replaced, pa.nulls(len(is_replaced)))
        )
        ids, positions = columns.from_texts(s.id for s in samples), np.array([s.position for s in samples], np.int64)
        return cls.build(ids, positions, np.array(list(map(len, rows)), np.int64), members).with_columns(
            split=columns.from_texts(sample.split for sample in samples),
            fault=columns.binary(packing.pack_fault(s.fault) if s.fault else None for s in samples),
        )

    def to_samples(self) -> list[Sample]:
        members, samples = iter(self.members.to_members()), []
        names = ("id", "position", "count", "split", "fault")
        for id, position, count, split, fault in zip(*(self[name].to_pylist() for name in names), strict=True):
            own = list(itertools.islice(members, count))
            sample = Sample(columns.text(id), [member for member in own if member.field], position)
            sample.split = None if split is None else columns.text(split)
            sample.fault = fault and packing.unpack_fault(fault)
            if len(sample.members) < count:
                sample.origin = sorted((m for m in own if m.position >= 0), key=lambda member: member.position)
            samples.append(sample)
        return samples

    @cached_property
    def starts(self) -> Ints:
        """Where each sample's rows start in `members`, followed by the end of the last."""
        return columns.starts_of(self.numbers("count"))

    @cached_property
    def owners(self) -> Ints:
        """Each member's sample."""
        return np.repeat(np.arange(len(self)), self.numbers("count"))

    @property
    def nbytes(self) -> int:
        return super().nbytes + self.members.nbytes

    @property
    def is_faulty(self) -> Mask:
        return columns.is_set(self["fault"])

    @property
    def entry_count(self) -> int:
        """How many archive entries these samples account for."""
        return int(np.count_nonzero(self.members.numbers("position") >= 0))

    def sums(self, values: NDArray[Any]) -> NDArray[Any]:
        """Add up a value of each member for each sample."""
        return columns.run_sums(values, self.starts)

    def first_member(self, is_wanted: Mask) -> Ints:
        """Return the row of each sample's first wanted member, or -1."""
        wanted = np.flatnonzero(is_wanted)[::-1]
        rows = np.full(len(self), -1)
        rows[self.owners[wanted]] = wanted
        return rows

    def with_faults(self, faults: Mapping[int, Fault]) -> Self:
        """Give samples faults, by their rows. One that has a fault already keeps it."""
        if not faults:
            return self
        rows = np.fromiter(faults, np.int64, len(faults))
        rows = rows[~self.is_faulty[rows]]
        packed = columns.binary(packing.pack_fault(faults[row]) for row in rows.tolist())
        return self.with_columns(fault=columns.replaced(self["fault"], rows, packed))

    def with_faults_by_code(self, rows: Ints, codes: Ints, faults: Mapping[int, Fault]) -> Self:
        """Give the sample in each of these rows the fault of the code beside it, if that has one."""
        pairs = zip(rows.tolist(), codes.tolist(), strict=True) if faults else ()
        return self.with_faults({row: faults[code] for row, code in pairs if code in faults})

    def with_members(self, members: MemberBatch) -> Self:
        """Replace the members row for row."""
        return replace(self, members=members)

    def keeping_members(self, is_kept: Mask) -> Self:
        """Drop the other members. Every sample stays, even one that is left without any."""
        if is_kept.all():
            return self
        return self.with_members(self.members.filter(is_kept)).with_columns(count=self.sums(is_kept))

    def fields_only(self) -> Self:
        """Leave out the archive entries that `map` has replaced."""
        return self.keeping_members(columns.is_set(self.members["field"]))

    def adding_members(self, owners: Ints, members: MemberBatch) -> Self:
        """Append each member to the sample in the same place of `owners`."""
        if not len(members):
            return self
        all_owners = np.concatenate((self.owners, owners))
        merged = MemberBatch.concat([self.members, members]).take(np.argsort(all_owners, kind="stable"))
        return self.with_members(merged).with_columns(count=np.bincount(all_owners, minlength=len(self)))

    def take(self, rows: Ints) -> Self:
        member_rows = columns.ranges(self.starts[rows], self.numbers("count")[rows])
        return type(self)(self.table.take(rows), self.members.take(member_rows))

    def slice(self, start: int, stop: int) -> Self:
        members = self.members.slice(int(self.starts[start]), int(self.starts[stop]))
        return type(self)(self.table.slice(start, stop - start), members)

    @classmethod
    def concat(cls, batches: Sequence[Self]) -> Self:
        if len(batches) == 1:
            return batches[0]
        members = MemberBatch.concat([batch.members for batch in batches])
        return cls(_concat_tables([batch.table for batch in batches]), members)

    def _parts(self) -> tuple[Sequence[Chunk], list[Any]]:
        chunks, tables = self.members._parts()
        return chunks, [self.table, *tables]

    @classmethod
    def _from_parts(cls, chunks: Sequence[Chunk], tables: list[Any]) -> Self:
        return cls(tables[0], MemberBatch(tables[1], chunks))


def _replaced_entries(sample: Sample) -> list[Member]:
    """The archive entries that a sample accounts for but no longer holds, without a field."""
    if sample.origin is None:
        return []
    held = {member.position for member in sample.members}
    gone = (member for member in sample.origin if member.position not in held)
    return [msgspec.structs.replace(member, field="", facts=None) for member in gone]
