"""Companion shards, which hold the fields that `add-fields` added.

A companion has the format, the ids and the order of its shard. Where several hold one field of a sample, the latest
counts. The shards themselves are one layer of a dataset, and the companions of each change are another.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from tarloom import columns
from tarloom.batches import SampleBatch
from tarloom.dataset.manifest import Manifest, limits_of
from tarloom.model import Shard

FOLDER = "added"
PLACEHOLDER = "_none"
"""The empty member by which a tar keeps the key of a sample that got no field."""


class Layer(NamedTuple):
    """The companions of one change, as a dataset of their own."""

    manifest: Manifest
    shards: list[Shard]
    """Each at the number of its shard. Where that has no such companion, one without samples stands in."""


def companion_path(revision: int, shard: Shard) -> str:
    return f"{FOLDER}/{revision}/{shard.path}"


def with_companions(shards: Iterable[Shard]) -> Iterator[Shard]:
    """Yield each shard, followed by its companions."""
    for shard in shards:
        yield shard
        yield from shard.companions


def layer_manifest(manifest: Manifest, shard: Shard | None = None) -> Manifest:
    """Return a manifest whose fields are those in this file alone. Without one, they are those in the shards."""
    if manifest.own_fields is None:
        return manifest
    change = manifest.history[shard.revision - 1] if shard and shard.revision else None
    limits = {"limits": limits_of(manifest).model_dump()}
    layer = replace(manifest, job=manifest.first_job, fields=manifest.own_fields, own_fields=None, history=[])
    return replace(layer, fields=change.fields, layout=None, config=limits) if change and change.fields else layer


def added_layers(manifest: Manifest, shards: Sequence[Shard]) -> list[Layer]:
    """Return the layers above these shards, oldest first."""
    found: dict[int, Layer] = {}
    for number, shard in enumerate(shards):
        for companion in shard.companions:
            if companion.revision not in found:
                found[companion.revision] = Layer(
                    layer_manifest(manifest, companion), [Shard("", "", 0, 0)] * len(shards)
                )
            found[companion.revision].shards[number] = companion
    return [found[revision] for revision in sorted(found)]


def is_overlaid(samples: SampleBatch, added: SampleBatch) -> columns.Mask:
    """Return which members of `samples` have a member of their field in the same row of `added`."""
    fields = columns.concat([samples.members["field"], added.members["field"]])
    codes, _ = columns.codes_of(np.concatenate((samples.owners, added.owners)), fields)
    return np.isin(codes[: len(samples.members)], codes[len(samples.members) :])


def overlaid(samples: SampleBatch, added: SampleBatch) -> SampleBatch:
    """Add a companion's rows of the index to the same rows of its shard."""
    added = added.keeping_members(~added.members.has_field(PLACEHOLDER))
    members = added.members.with_columns(offset=np.full(len(added.members), -1))  # They lie in another file.
    return samples.keeping_members(~is_overlaid(samples, added)).adding_members(added.owners, members)
