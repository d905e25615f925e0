"""Makes one member of the files that a config's `list` names, such as `7.frames.0.jpg` and `7.frames.1.jpg`."""

import hashlib
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tarloom import columns
from tarloom.batches import MemberBatch, SampleBatch
from tarloom.fields import lists
from tarloom.fields.base import FieldType
from tarloom.fields.json import parse_json
from tarloom.fields.registry import is_gzipped
from tarloom.fields.spec import Fields
from tarloom.hashing import Buffer
from tarloom.model import Chunk, Fault, Member, Rejection
from tarloom.payloads.content import GzippedContent, in_memory
from tarloom.payloads.fetch import fetch_whole
from tarloom.samples.values import BLOCK_BYTES, payload_name
from tarloom.sources.examine import content_hash
from tarloom.sources.settings import FieldRules, item_of
from tarloom.storage.folder import Folder


def with_lists(samples: SampleBatch, fields: Fields, rules: FieldRules, staging: Folder) -> Iterator[SampleBatch]:
    """Yield the samples with their lists examined and stored in staging. The items stay as entries that are counted."""
    for name in (name for name, spec in fields.items() if spec.is_list):
        samples = _with_item_fields(samples, name, rules)
    sizes = samples.sums(samples.members.numbers("size") * (_item_lists(samples.members, fields) != ""))
    for part in samples.slices(sizes, BLOCK_BYTES):
        yield _gathered(part, fields, rules, staging)


def _with_item_fields(samples: SampleBatch, name: str, rules: FieldRules) -> SampleBatch:
    """Name the items of members that were exploded without `fields`."""
    codes, kinds = samples.members.kinds
    owners = [owner if item_of(owner := rules.owner(field) or "")[0] == name else field for field, _ in kinds]
    if owners == [field for field, _ in kinds]:
        return samples
    fields = columns.from_texts(owner or None for owner in owners).take(codes)
    return samples.with_members(samples.members.with_columns(field=fields))


def _item_lists(members: MemberBatch, fields: Fields) -> Any:
    """Return the list that each member is to go into, or an empty name."""
    codes, kinds = members.kinds
    names = [item_of(field)[0] if ext != lists.LIST_EXTENSION else "" for field, ext in kinds]
    return columns.spread([name if name in fields and fields[name].is_list else "" for name in names], codes, object)


def _gathered(samples: SampleBatch, fields: Fields, rules: FieldRules, staging: Folder) -> SampleBatch:
    members, names = samples.members, _item_lists(samples.members, fields)
    rows = np.flatnonzero((names != "") & ~samples.is_faulty[samples.owners])
    if not len(rows):
        return samples
    items = members.take(rows)
    found = zip(samples.owners[rows].tolist(), names[rows], items.to_members(), fetch_whole(items), strict=True)
    owners, made, block, faults = [], [], bytearray(), dict[int, Fault]()
    for (owner, name), group in itertools.groupby(sorted(found, key=lambda each: each[:2]), lambda each: each[:2]):
        own, probe = [each[2:] for each in group], rules.probe(name, lists.LIST_EXTENSION)
        assert probe is not None
        try:
            payload = _payload(own, fields[name].field_type, probe.limit)
        except Rejection as rejection:
            faults.setdefault(owner, Fault(rejection.fault.reason, f"{name}: {rejection.fault.detail}"))
            continue
        member = Member(own[0][0].id, name, lists.LIST_EXTENSION, len(payload), None, len(block), payload_name(payload))
        member.facts = probe.examine(*in_memory(payload))
        owners.append(owner)
        made.append(member)
        block += payload
    chunk = Chunk.of(staging.write(f"values/{hashlib.sha256(block).hexdigest()[:32]}.bin", block), -1)
    for member in made:
        member.chunk = chunk
    added = MemberBatch.from_members(made)
    if members.has_any("hash"):
        payloads = (block[member.offset : member.offset + member.size] for member in made)
        added = added.with_columns(hash=columns.binary(content_hash([payload]) for payload in payloads))
    unset = {key: columns.replaced(members[key], rows, pa.nulls(len(rows))) for key in ("field", "facts", "value")}
    samples = samples.with_members(members.with_columns(**unset))
    return samples.adding_members(np.array(owners, np.int64), added).with_faults(faults)


def _payload(items: Sequence[tuple[Member, Buffer]], type: FieldType[Any], limit: int) -> bytes:
    """Join the items in the order of their numbers. A file without a number is the only item, or a JSON array."""
    numbers = [item_of(member.field)[1] for member, _ in items]
    if len(set(numbers)) < len(numbers) or (None in numbers and len(numbers) > 1):
        raise Rejection("duplicate_field", "expected numbered items, found one without a number beside others")
    parts = [
        _unpacked(*item, limit) for _, item in sorted(zip(numbers, items, strict=True), key=lambda pair: pair[0] or 0)
    ]
    if numbers == [None] and parts[0][0] == lists.EMPTY_EXTENSION:
        return type.from_value(parse_json(bytes(parts[0][1])))
    return lists.joined(parts)


def _unpacked(member: Member, payload: Buffer, limit: int) -> tuple[str, Buffer]:
    if not is_gzipped(member.ext):
        return member.ext, payload
    return member.ext.removesuffix("gz").rstrip(".") or "bin", GzippedContent(*in_memory(bytes(payload)), limit).whole()
