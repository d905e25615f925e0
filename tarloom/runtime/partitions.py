"""How many parts a shuffle has: enough that each fits in memory, and no more, since each has a fixed cost."""

import math
from collections.abc import Iterable
from typing import NamedTuple

FOR_UNKNOWN_INPUT = 64
_MEMBER_BYTES_PER_PARTITION = 32 << 20
"""Of Arrow columns: about 250,000 members, or fewer where the scan keeps their values."""
_INPUT_BYTES_PER_PARTITION = 256 << 20
_TABLE_BYTES_PER_PARTITION = 2 << 20  # A compressed table has several times as many.
_SMALL_PARTITION = 32 << 20
_MIN_PARTITIONS, _ENOUGH_TO_SHARE_OUT, _MAX_TO_SHARE_OUT = 2, 8, 256
_LINEAR_PARTITIONS = 4096
_MEMBERS_PER_RANGE = 1 << 17


class Found(NamedTuple):
    """What a scan has found, as far as the shuffles after it need to know."""

    size: int = 0
    """Of its batches."""
    longest_chunk: int = 0
    """The most members in one chunk."""

    @classmethod
    def sum(cls, parts: Iterable["Found"]) -> "Found":
        size = longest = 0
        for part in parts:
            size, longest = size + part.size, max(longest, part.longest_chunk)
        return cls(size, longest)


def _count(size: int, bytes_per_partition: int) -> int:
    """Past a few thousand, the count grows with the square root, so that the list of partitions stays small too."""
    linear = size // bytes_per_partition
    least = min(_ENOUGH_TO_SHARE_OUT, _MIN_PARTITIONS + size // _SMALL_PARTITION)
    return max(least, min(linear, math.isqrt(linear * _LINEAR_PARTITIONS)))


def for_members(found: Found, at_least: int) -> int:
    return max(at_least, _count(found.size, _MEMBER_BYTES_PER_PARTITION))


def for_input(size: int) -> int:
    """Return the fewest partitions for an input of this size, so that a step which reads payloads is shared out."""
    return min(_MAX_TO_SHARE_OUT, _count(size, _INPUT_BYTES_PER_PARTITION))


def for_table(size: int) -> int:
    return _count(size, _TABLE_BYTES_PER_PARTITION)


def chunks_per_range(largest_chunk: int | None, found: Found | None = None) -> int:
    """Return how many whole chunks may share one range of the source order: by their members, or else their bytes."""
    if found and found.longest_chunk:
        return max(1, _MEMBERS_PER_RANGE // found.longest_chunk)
    return max(1, _INPUT_BYTES_PER_PARTITION // 2 // largest_chunk) if largest_chunk else 1
