"""Between samples and dicts of Python values."""

import copy
import hashlib
import itertools
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from typing import Any

import numpy as np
from msgspec.structs import replace

from tarloom.batches import SampleBatch
from tarloom.dataset.reader import Values, with_id
from tarloom.errors import DataError
from tarloom.fields.base import Storage
from tarloom.fields.codec import decode_field, encode_field
from tarloom.fields.probe import Probe, as_array_need
from tarloom.fields.registry import field_type, is_gzipped, types_stored_as
from tarloom.hashing import Buffer, raw
from tarloom.model import Chunk, Facts, Fault, Member, Sample
from tarloom.payloads.content import Span
from tarloom.payloads.fetch import fetch_whole
from tarloom.storage.blob import Blob
from tarloom.storage.folder import Folder
from tarloom.storage.range_reader import RangeReader
from tarloom.wording import printable, quote

_MEMBERS_AT_ONCE = 20_000
_STAGED_BLOCK = 32 << 20
_CHECKED_ANYWAY = types_stored_as(Storage.TENSOR, Storage.INT64, Storage.STRING)


def load(samples: SampleBatch) -> Iterator[tuple[Sample, Callable[[], Values]]]:
    """Yield each sample with a function that decodes it. The reads happen here, so those functions touch no storage."""
    ordered = samples.take(np.argsort(samples.numbers("position"), kind="stable"))  # Neighbours share their reads.
    for part in ordered.slices(ordered.numbers("count"), _MEMBERS_AT_ONCE):
        payloads = fetch_whole(part.fields_only().members)
        for sample in part.to_samples():
            yield sample, partial(_decode_sample, sample, list(itertools.islice(payloads, len(sample.members))))


def _decode_sample(sample: Sample, payloads: list[Buffer]) -> Values:
    return with_id(sample.id, {m.field: _value(m, p) for m, p in zip(sample.members, payloads, strict=True)})


def _value(member: Member, payload: Buffer) -> Any:
    if member.facts and field_type(member.facts.type).has_classes:
        return member.facts.value
    return decode_field(member.ext, member.facts.type if member.facts else None, payload, limit_depth=True)


def _is_same(a: Any, b: Any) -> bool:
    if type(a) is not type(b):
        return False
    if isinstance(a, np.ndarray):
        return (a.dtype, a.shape) == (b.dtype, b.shape) and a.tobytes() == b.tobytes()
    if isinstance(a, dict):
        return list(a) == list(b) and all(_is_same(a[key], b[key]) for key in a)
    if isinstance(a, list):
        return len(a) == len(b) and all(map(_is_same, a, b))
    return bool(a == b)


def _id_of(values: Any) -> str:
    given = values.get("__key__", values.get("id")) if isinstance(values, Mapping) else None
    id = "" if given is None else _id_text(given)
    if not id:
        raise DataError(f"WriteShards takes samples, or dicts with an id or a __key__, not {quote(repr(values), 80)}.")
    return id


def _id_text(id: Any) -> str:
    return (id.decode(errors="surrogateescape") if isinstance(id, bytes) else str(id)).lstrip("/")


class _MemoryRangeReader(RangeReader):
    def __init__(self, data: bytes) -> None:
        super().__init__(Blob("", len(data)))
        self.buffer = data

    def stream(self, offset: int, size: int) -> Iterator[bytes]:
        return iter((self.buffer[offset : offset + size],))


class Stager:
    """Encodes values, and stores them in staging in blocks, so that they travel as references like any member."""

    def __init__(self, staging: Folder, inferred_types: frozenset[str]) -> None:
        self._staging, self._inferred_types = staging, inferred_types
        self._samples: list[Sample] = []
        self._size = self.staged_bytes = 0

    def add_values(self, values: Mapping[str, Any]) -> None:
        """A new sample. Its id is `__key__`, or else `id`."""
        sample = Sample(_id_of(values), [], split=values.get("__split__"))
        try:
            sample.members = self._encoded(sample, values, {})
        except DataError as error:
            sample.fault = Fault("bad_payload", str(error))
        self._add(sample)

    def add_mapped(
        self, sample: Sample, decode_sample: Callable[[], Values], function: Callable[[Values], Any]
    ) -> bool:
        """The sample as `function` changes it. False if that returns None, which drops the sample."""
        try:
            before = decode_sample()
            after = function(copy.deepcopy(before))
            if after is None:
                return False
            if not isinstance(after, Mapping):
                raise TypeError(f"expected the function to return a dict, found {type(after).__name__}")
            if str(after.get("__key__", sample.id)) != sample.id:
                raise ValueError("the function must not change the id")
            self._add(replace(sample, members=self._encoded(sample, after, before), origin=sample.entries))
        except MemoryError:
            raise
        except Exception as error:  # noqa: BLE001 - whatever the user's function raises is its sample's reject
            self._add(replace(sample, fault=Fault("map_failed", printable(f"{type(error).__name__}: {error}"[:500]))))
        return True

    def _encoded(self, sample: Sample, values: Mapping[str, Any], before: Values) -> list[Member]:
        old, members = sample.fields, {}
        for key, value in values.items():
            field = str(key).lower()
            if field == "id" and "id" not in old:
                if _id_text(value) != sample.id and before:
                    raise DataError("the function must not change the id")
                if _id_text(value) == sample.id:
                    continue
            if field.startswith("__") or value is None:
                continue
            if field in members or "/" in field or not field:
                raise DataError(f"{quote(str(key))} must differ from the other keys in lower case, and hold no /")
            # A value that was left alone keeps its bytes, and a JPEG is not encoded twice.
            is_kept = field in old and _is_same(value, before[field])
            members[field] = old[field] if is_kept else self._member(sample.id, field, value, old.get(field))
        if not members:
            raise DataError("expected at least one field, found none")
        return list(members.values())

    def _member(self, id: str, field: str, value: Any, old: Member | None) -> Member:
        old_type = old.facts.type if old and old.facts else None
        if old_type and field_type(old_type).has_classes:
            label, ext = str(value), field_type(old_type).default_extension
            return Member.holding(id, field, ext, raw(label), Facts(old_type, value=label))
        ext, type, data = encode_field(field, value, old.ext if old else None, old_type)
        # A field that the scan left unchecked stays so, like the members that were not changed.
        was_unchecked = old and not old_type and old.ext == ext
        as_array = as_array_need(type) in self._inferred_types
        is_wanted = type in _CHECKED_ANYWAY or type == old_type or as_array
        facts = None
        if type and is_wanted and not was_unchecked:
            probe = Probe(type, is_gzipped(ext), as_array=as_array, limit=1 << 62)
            facts = probe.examine(_MemoryRangeReader(data), Span(0, len(data)))
        if facts and facts.fault:
            raise DataError(f"{printable(field)}: {facts.fault.detail}")
        # Its name is its hash, which stands for it in the identity of a job without a config.
        return Member(id, field, ext, len(data), name=hashlib.sha256(data).hexdigest()[:16], facts=facts, data=data)

    def _add(self, sample: Sample) -> None:
        self._samples.append(sample)
        self._size += sum(len(member.data or b"") + 500 for member in sample.members)

    @property
    def is_full(self) -> bool:
        return self._size >= _STAGED_BLOCK

    def drain(self) -> list[Sample]:
        samples, self._samples, self._size = self._samples, [], 0
        members = [
            m for sample in samples for m in sample.members if m.data is not None and m.name and not sample.fault
        ]
        if members:
            name = hashlib.sha256("".join(member.name for member in members).encode()).hexdigest()[:32]
            chunk = Chunk.of(self._staging.write(f"values/{name}.bin", b"".join(m.data or b"" for m in members)), -1)
            offset = 0
            for member in members:
                member.chunk, member.offset, member.data = chunk, offset, None
                offset += member.size
            self.staged_bytes += offset
        return samples
