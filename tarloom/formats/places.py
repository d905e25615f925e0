"""Where samples and their fields lie in a shard. A format works this out from references alone, for the index."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Self

import numpy as np

from tarloom import columns
from tarloom.batches import MemberBatch, SampleBatch
from tarloom.columns import Array, Ints
from tarloom.fields.registry import FIELD_TYPES

INDEXED_VALUE_TYPES = tuple(
    name for name, type in FIELD_TYPES.items() if not type.value_on_demand and name not in ("bytes", "npy")
)
"""The index keeps the values of these: numbers, and descriptions such as a duration. Text and JSON are payloads."""


class Form(IntEnum):
    """How a shard holds a field. The index stores these numbers."""

    PAYLOAD = 0
    """The bytes of a file."""
    ARRAY = 1
    """An array's little-endian items in C order, without a header."""
    INT = 2
    """A number or a bool, which the index has as its value."""
    LIST = 3
    """A list in a format's own form. In a tar, it is a payload."""


@dataclass(frozen=True)
class Places:
    ids: Array
    """As the format's reader gives them."""
    spans: Ints
    """How many bytes each sample takes in the uncompressed shard. All 0 if a sample is no range of bytes."""
    order: Ints
    """The members' rows, in an order that is the same in every run. The columns below are in this order."""
    offsets: Ints
    """Where each member's bytes start within its sample, or -1."""
    sizes: Ints
    forms: Ints
    keeps_gzip: bool = False
    """Whether a payload that was checked by its gzipped content is stored with its gzip."""
    renamed: Mapping[str, str] = field(default_factory=dict)
    """The fields that the reader gives another name."""
    members: MemberBatch | None = None
    """The members with the values that they have in the shard, if those differ. A list's say where its items lie."""

    @classmethod
    def unknown(cls, samples: SampleBatch) -> Self:
        """Describe samples whose payloads are stored as they are, at places that only the reader knows."""
        order, zeros = field_order(samples), np.zeros(len(samples.members), np.int64)
        spans = np.zeros(len(samples), np.int64)
        return cls(samples["id"], spans, order, zeros - 1, samples.members.content_sizes[order], zeros)


def field_order(samples: SampleBatch) -> Ints:
    """Return the members' rows, with those of a sample sorted by field."""
    codes, kinds = samples.members.kinds
    ranks = {field: rank for rank, field in enumerate(sorted({field for field, _ in kinds}))}
    places = samples.owners * len(ranks) + columns.spread([ranks[field] for field, _ in kinds], codes)
    return np.argsort(places, kind="stable")
