"""Keeps one of the samples that share a key: a held-out one if there is any, and else the first."""

import json
from collections.abc import Iterable, Sequence

import numpy as np
import pyarrow.compute as pc

from tarloom import columns
from tarloom.batches import Batch, SampleBatch
from tarloom.batches.lineage import Lineage, changed_lineages
from tarloom.columns import Array
from tarloom.errors import DataError
from tarloom.model import Fault
from tarloom.runtime.stats import FieldUsage, Stats
from tarloom.samples.comparing import joint_keys, payload_hash
from tarloom.samples.splits import Splitter, held_out
from tarloom.sources.examine import content_hash
from tarloom.sources.keys import Key
from tarloom.sources.split_names import is_training
from tarloom.wording import quote_some

_SETTING_SIZE = 4
_STORED_HELD_OUT, _STORED_TRAINING, _HELD_OUT, _TRAINING = range(4)
"""The lowest rank wins. A sample that a dataset already has cannot give way."""


def setting_of(keys: Sequence[Key]) -> bytes:
    """Return what the index calls a `dedupe` by these keys."""
    return content_hash([json.dumps(sorted(key.text for key in keys)).encode()])[:_SETTING_SIZE]


def content_keys(
    keys: Sequence[Key], samples: SampleBatch, usage: FieldUsage, faults: dict[int, Fault] | None = None
) -> Array:
    """Return a hash of each sample's key, or a null if it lacks a part. Indexes store these, so they never change.

    A payload is the same content under any field's name. A value is the same only under the same expression.
    """
    setting, ordered = setting_of(keys), sorted(keys, key=lambda key: key.text)
    return columns.binary(
        key and (payload_hash(key) or content_hash([setting, key]))
        for key in joint_keys(ordered, samples, usage, faults).to_pylist()
    ).cast(columns.BINARY)


def with_keys(samples: SampleBatch, keys: Sequence[Key], stats: Stats, splitter: Splitter | None = None) -> SampleBatch:
    """Add the columns `rank` and `key`. Samples that lack a key, and faulty ones, have a null and are not compared."""
    is_sound = ~samples.is_faulty
    sound = samples.filter(is_sound)
    faults: dict[int, Fault] = {}
    found = content_keys(keys, sound, stats.usage["dedupe"], faults)
    rows = np.flatnonzero(is_sound).tolist() if faults else []
    samples = samples.with_faults({rows[row]: fault for row, fault in faults.items()})
    names = " or ".join(key.text for key in keys)
    is_lacking = ~columns.is_set(found) & ~samples.is_faulty[is_sound]
    stats.warn_of(f"dedupe keeps the samples that have no {names}", sound["id"].filter(is_lacking))
    samples = samples.with_members(samples.members.without("hash"))
    keys_by_row = columns.taken(found, np.where(is_sound, np.cumsum(is_sound) - 1, -1))
    # Splits that the input gives in a value are assigned only after this step, and count all the same.
    is_held_out = held_out(splitter.assign(samples, Stats()) if splitter else samples)
    settings = [setting_of(keys)] * len(samples)
    lineage = changed_lineages(samples["lineage"], Lineage.compared, settings, keys_by_row.to_pylist())
    return samples.with_columns(key=keys_by_row, rank=np.where(is_held_out, _HELD_OUT, _TRAINING), lineage=lineage)


def with_stored_rank(keys: Batch, split: str) -> Batch:
    """Add the `rank` to the keys of samples that a dataset has in this split."""
    return keys.with_columns(rank=np.full(len(keys), _STORED_TRAINING if is_training(split) else _STORED_HELD_OUT))


def first_of_each_key(batches: Iterable[Batch]) -> Batch:
    """Return the `key`, `rank`, `position` and `id` of each key's winner. Memory follows the keys, not the samples."""
    firsts: list[Batch] = []
    for samples in batches:
        rows = Batch.concat([*firsts, Batch(samples.table.select(["key", "rank", "position", "id"]).drop_null())])
        order = pc.sort_indices(rows.table, [(name, "ascending") for name in ("rank", "position", "id")])
        rows = rows.take(order)
        firsts = [rows.take(columns.first_rows(*columns.codes_of(rows["key"])))]
    return firsts[0]


def drop_duplicates(samples: SampleBatch, firsts: Batch, stats: Stats) -> tuple[SampleBatch, Batch]:
    """Return the samples that stay, and the `id` of each other one with the id that is `kept` for it."""
    winners = pc.index_in(samples["key"], firsts["key"])
    kept_ids = firsts["id"].take(winners)
    is_duplicate = columns.to_mask(pc.not_equal(samples["id"], kept_ids))
    is_in_training = columns.to_mask(pc.equal(firsts["rank"].take(winners), _STORED_TRAINING))
    if (is_lost := is_duplicate & is_in_training & (samples.numbers("rank") == _HELD_OUT)).any():
        new, old = (quote_some(columns.to_texts(ids.filter(is_lost)), 3) for ids in (samples["id"], kept_ids))
        raise DataError(
            f"dedupe: new held-out samples such as {new} are copies of the dataset's training samples {old}. To hold "
            "them out, run all chunks without --append, or first remove the training samples with --keep-history. "
            "To give the new ones up, list them in drop_ids."
        )
    samples = samples.without("key").without("rank")
    duplicates = samples.filter(is_duplicate)
    stats.filter_out(duplicates, "dedupe")
    return samples.filter(~is_duplicate), Batch.of(id=duplicates["id"], kept=kept_ids.filter(is_duplicate))


def duplicate_lines(duplicates: Batch) -> Batch:
    """Return the `id` of each duplicate, and its `line` in `duplicates/`."""
    pairs = zip(columns.to_texts(duplicates["id"]), columns.to_texts(duplicates["kept"]), strict=True)
    lines = columns.binary(json.dumps({"id": id, "kept": kept}).encode() + b"\n" for id, kept in pairs)
    return Batch.of(id=duplicates["id"], line=lines)
