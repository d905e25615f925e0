"""How many parts a shuffle has: enough that each fits in memory, and no more, since each has a fixed cost."""

import math

BYTES_PER_PARTITION = 256 << 20
"""Of input. If every member is tiny, their references take a tenth of that."""
BYTES_PER_PARTITION_OF_VALUES = 32 << 20
"""Where the scan keeps values, which may be as large as the payloads."""
FOR_UNKNOWN_INPUT = 64
_TABLE_BYTES_PER_PARTITION = 2 << 20  # A compressed table has several times as many.
_SMALL_PARTITION = 32 << 20
_MIN_PARTITIONS, _ENOUGH_TO_SHARE_OUT = 2, 8
_LINEAR_PARTITIONS = 4096


def partition_count(size: int, bytes_per_partition: int) -> int:
    """Past a few thousand, the count grows with the square root, so that the list of partitions stays small too."""
    linear = size // bytes_per_partition
    least = min(_ENOUGH_TO_SHARE_OUT, _MIN_PARTITIONS + size // _SMALL_PARTITION)
    return max(least, min(linear, math.isqrt(linear * _LINEAR_PARTITIONS)))


def partitions_for_join(sample_partitions: int, table_bytes: int) -> int:
    return max(sample_partitions, partition_count(table_bytes, _TABLE_BYTES_PER_PARTITION))


def chunks_per_range(largest_chunk: int | None) -> int:
    """Return how many whole chunks may share one range of the source order."""
    return max(1, BYTES_PER_PARTITION // 2 // largest_chunk) if largest_chunk else 1
