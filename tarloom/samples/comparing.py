"""Short keys by which samples are compared. Keys are equal if, and only if, what they stand for is."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from tarloom import columns
from tarloom.batches import MemberBatch, SampleBatch
from tarloom.columns import Array
from tarloom.expressions.evaluate import Evaluated, evaluate
from tarloom.expressions.paths import MISSING
from tarloom.fields.registry import LABEL_TYPES
from tarloom.hashing import raw
from tarloom.model import Fault
from tarloom.payloads.fetch import fetch_whole
from tarloom.runtime.stats import FieldUsage
from tarloom.samples.usage import field_usage
from tarloom.sources.examine import content_hash
from tarloom.sources.keys import Key

_MAX_LITERAL = 40
_HASH_SIZE = len(content_hash([]))
# A key is a line of JSON, or one of these and a hash of fixed length. So keys stay apart when they are joined.
_PAYLOAD, _LONG_VALUE = b"#", b"="
_to_json = json.JSONEncoder(sort_keys=True, default=repr).encode


def value_keys(found: Evaluated) -> Array:
    """Return a key for each sample's value, or a null where that is missing, null, NaN or an empty cell."""
    return columns.binary(map(_value_key, found.values)).take(found.codes).cast(columns.BINARY)


def is_literal(key: bytes) -> bool:
    """Whether the key is its value's JSON, and so can be shown."""
    return not key.startswith((_PAYLOAD, _LONG_VALUE))


def payload_hash(key: bytes) -> bytes | None:
    """Return the hash in a key that stands for one payload alone."""
    return key[1:] if len(key) == 1 + _HASH_SIZE and key.startswith(_PAYLOAD) else None


def _value_key(value: Any) -> bytes | None:
    if value is MISSING or value is None or value == "" or value != value:
        return None
    text = _to_json(_with_whole_numbers(value)).encode()
    return text if len(text) <= _MAX_LITERAL else _LONG_VALUE + content_hash([text])


def _with_whole_numbers(value: Any) -> Any:
    """Spell 7.0 as 7, which expressions hold equal."""
    if isinstance(value, float):
        return int(value) if value.is_integer() else value
    if isinstance(value, list | tuple):
        return list(map(_with_whole_numbers, value))
    if isinstance(value, dict):
        return {key: _with_whole_numbers(item) for key, item in value.items()}
    return value


def joint_keys(
    keys: Sequence[Key], samples: SampleBatch, usage: FieldUsage, faults: dict[int, Fault] | None = None
) -> Array:
    """Return one key for all of `keys` together, or a null for a sample that lacks any of them.

    A sample with a value that an expression cannot take gets a null too, and an entry under its row in `faults`.
    """
    faults = {} if faults is None else faults
    parts = [part for key in keys for part in (b"\n", _own_keys(key, samples, usage, faults))]
    return columns.joined(*parts[1:])


def _own_keys(key: Key, samples: SampleBatch, usage: FieldUsage, faults: dict[int, Fault]) -> Array:
    codes, kinds = samples.members.kinds
    rows = samples.first_member(columns.spread([key.names_field(*kind) for kind in kinds], codes, bool))
    holders, others = np.flatnonzero(rows >= 0), np.flatnonzero(rows < 0)

    found, seen = pa.nulls(len(samples), columns.BINARY), set()
    if len(holders):
        found = columns.replaced(found, holders, columns.joined(_PAYLOAD, _hashes(samples.members.take(rows[holders]))))
    if len(others) and key.expression:
        values = evaluate(key.expression, samples.filter(rows < 0))
        found, seen = columns.replaced(found, others, value_keys(values)), values.seen
        is_bad = np.isin(values.codes, list(values.faults))
        faults.update(zip(others[is_bad].tolist(), map(values.faults.__getitem__, values.codes[is_bad]), strict=True))

    usage.merge(field_usage(key.paths, samples, seen))
    if len(holders) or (len(samples) and not key.expression):
        # A field's name, such as a-b, may look like an expression.
        usage.sightings.update(dict.fromkeys(list(map(str, key.paths)) or [key.text], len(holders)))
    return found


def _hashes(members: MemberBatch) -> Array:
    """Return the hash of each payload. Only those that no scan has hashed are read."""
    hashes = members["hash"]
    # A class is its label, which two datasets may store under different numbers.
    labelled = np.flatnonzero(members.has_type(*LABEL_TYPES))
    codes, labels = members.values(labelled)
    label_hashes = columns.binary(content_hash([raw(str(label))]) for label in labels)
    hashes = columns.replaced(hashes, labelled, label_hashes.take(codes))

    unread = np.flatnonzero(~columns.is_set(hashes))
    if len(unread):
        payloads = fetch_whole(members.take(unread))
        hashes = columns.replaced(hashes, unread, columns.binary(content_hash([payload]) for payload in payloads))
    return hashes
