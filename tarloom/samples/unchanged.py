"""Gives dicts the members that they were loaded from, wherever a user's steps left a value alone.

A dict carries nothing hidden, so a step may copy or rebuild it. It finds its sample by id, and values by their hashes.
"""

import hashlib
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from tarloom import packing
from tarloom.batches import SampleBatch
from tarloom.fields.pictures.write import LOST_INDEXES
from tarloom.fields.registry import LABEL_TYPES
from tarloom.hashing import raw
from tarloom.model import Fault, Sample
from tarloom.runtime.stats import Stats
from tarloom.samples.loading import Loaded
from tarloom.samples.values import NO_FIELDS, payload_name
from tarloom.wording import printable

_UNMATCHED = "Dicts whose id matches no single loaded sample were encoded anew, and got no other fields"


def _hash(value: Any) -> str:
    """Hash a value of the types that decoding gives. Any other counts by its type alone, and so equals none of them."""
    digest = hashlib.sha256(type(value).__qualname__.encode())
    if isinstance(value, np.ndarray) and not value.dtype.hasobject:
        digest.update(repr((value.dtype, value.shape)).encode())
        digest.update(value.tobytes())
    elif isinstance(value, dict | list | tuple):
        for item in value.items() if isinstance(value, dict) else value:
            digest.update(_hash(item).encode())
    elif isinstance(value, bytes):
        digest.update(value)
    elif isinstance(value, str | int | float):
        digest.update(raw(repr(value)))
    else:
        return "" if value is not None else "null"
    return digest.hexdigest()[:32]


def hash_values(values: Mapping[Any, Any]) -> bytes:
    """Return the hash of each value in a dict, by its field."""
    hashes = {}
    for key, value in values.items():
        try:
            hashes[str(key).lower()] = _hash(value)
        except (RecursionError, ValueError):  # Too deep or too long a number to have been decoded.
            hashes[str(key).lower()] = ""
    return packing.pack(hashes)


def hash_loaded(sample: Loaded, is_decoded: bool) -> bytes:
    """Return the hashes of each loaded field's value and payload. A value's is empty if it is always encoded anew.

    The third item says whether an edit would lose the indexes of a mask.
    """
    hashes = {}
    for field, value in sample.values.items():
        is_label = is_decoded and sample.kinds[field].type in LABEL_TYPES  # A dict's label is written as text.
        name = payload_name(sample.payloads[field]) if is_decoded else ""
        hashes[field] = ("" if is_label else _hash(value), name, sample.is_mask_in_colours(field))
    return packing.pack(hashes)


def restore_unchanged(
    staged: SampleBatch, originals: SampleBatch | None, takes_entries: bool, stats: Stats
) -> SampleBatch:
    """Give the samples that were dicts their unchanged members, and the fields that were not loaded.

    With `takes_entries`, each also accounts for all archive entries of its original. Both batches have `value_hashes`.
    """
    by_id: defaultdict[str, list[tuple[Sample, bytes]]] = defaultdict(list)
    if originals:
        for original, hashes in zip(originals.to_samples(), originals["value_hashes"].to_pylist(), strict=True):
            by_id[original.id].append((original, hashes))
    samples, taken = staged.to_samples(), set()
    for sample, hashes in zip(samples, staged["value_hashes"].to_pylist(), strict=True):
        if hashes is None:
            continue
        if len(by_id[sample.id]) != 1:
            stats.warn(_UNMATCHED, sample.id)
        elif sample.id not in taken:  # Dicts that share an id are rejected, and their entries count once.
            taken.add(sample.id)
            ((original, loaded),) = by_id[sample.id]
            _restore(sample, packing.unpack(hashes), original, packing.unpack(loaded))
            sample.origin, sample.source = original.entries if takes_entries else None, original.source
            sample.lineage = original.lineage
        faults = [member.facts.fault for member in sample.members if member.facts and member.facts.fault]
        if faults or not sample.members:
            sample.fault = sample.fault or (faults[0] if faults else Fault("bad_payload", NO_FIELDS))
    return SampleBatch.from_samples(samples)


def _restore(sample: Sample, hashes: dict[str, str], original: Sample, loaded: dict[str, list[Any]]) -> None:
    members = sample.fields
    for field, member in original.fields.items():
        if field not in loaded:
            if field not in hashes:
                members[field] = member
            continue
        value_hash, name, is_mask = loaded[field]
        is_encoded_alike = bool(name) and field in members and members[field].name == name
        if is_encoded_alike and (facts := members[field].facts) and facts.type in ("float", "bool"):
            is_encoded_alike = member.facts is not None and member.facts.type == facts.type  # It may have been JSON.
        if value_hash and value_hash == hashes.get(field) and not is_encoded_alike:
            members[field] = member
        elif is_mask and field in members and not is_encoded_alike:
            sample.fault = sample.fault or Fault("bad_payload", f"{printable(field)}: {LOST_INDEXES}")
    sample.members = list(members.values())
