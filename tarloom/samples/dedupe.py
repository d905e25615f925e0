"""Keeps the first of the samples that share a key."""

import json
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow.compute as pc

from tarloom import columns
from tarloom.batches import Batch, SampleBatch
from tarloom.model import Fault
from tarloom.runtime.stats import Stats
from tarloom.samples.comparing import joint_keys
from tarloom.sources.keys import Key


def with_keys(samples: SampleBatch, keys: Sequence[Key], stats: Stats) -> SampleBatch:
    """Add the column `key`. It is null for samples that are not compared: those that lack it, and faulty ones."""
    is_sound = ~samples.is_faulty
    sound = samples.filter(is_sound)
    faults: dict[int, Fault] = {}
    found = joint_keys(keys, sound, stats.usage["dedupe"], faults)
    rows = np.flatnonzero(is_sound).tolist() if faults else []
    samples = samples.with_faults({rows[row]: fault for row, fault in faults.items()})
    names = " or ".join(key.text for key in keys)
    is_lacking = ~columns.is_set(found) & ~samples.is_faulty[is_sound]
    stats.warn_of(f"dedupe keeps the samples that have no {names}", sound["id"].filter(is_lacking))
    if "hash" in samples.members.table.schema.names:
        samples = samples.with_members(samples.members.without("hash"))
    return samples.with_columns(key=columns.taken(found, np.where(is_sound, np.cumsum(is_sound) - 1, -1)))


def first_of_each_key(batches: Iterable[Batch]) -> Batch:
    """Return the `key`, `position` and `id` of each key's first sample. Memory follows the keys, not the samples."""
    firsts: list[Batch] = []
    for samples in batches:
        rows = Batch.concat([*firsts, Batch(samples.table.select(["key", "position", "id"]).drop_null())])
        order = pc.sort_indices(rows.table, [("position", "ascending"), ("id", "ascending")])
        rows = rows.take(order)
        firsts = [rows.take(columns.first_rows(*columns.codes_of(rows["key"])))]
    return firsts[0]


def drop_duplicates(samples: SampleBatch, firsts: Batch, stats: Stats) -> tuple[SampleBatch, Batch]:
    """Return the samples that stay, and the `id` of each other one with the id that is `kept` for it."""
    kept_ids = firsts["id"].take(pc.index_in(samples["key"], firsts["key"]))
    is_duplicate = columns.to_mask(pc.not_equal(samples["id"], kept_ids))
    samples = samples.without("key")
    duplicates = samples.filter(is_duplicate)
    stats.filter_out(duplicates, "dedupe")
    return samples.filter(~is_duplicate), Batch.of(id=duplicates["id"], kept=kept_ids.filter(is_duplicate))


def duplicate_lines(duplicates: Batch) -> Batch:
    """Return the `id` of each duplicate, and its `line` in `duplicates/`."""
    pairs = zip(columns.to_texts(duplicates["id"]), columns.to_texts(duplicates["kept"]), strict=True)
    lines = columns.binary(json.dumps({"id": id, "kept": kept}).encode() + b"\n" for id, kept in pairs)
    return Batch.of(id=duplicates["id"], line=lines)
