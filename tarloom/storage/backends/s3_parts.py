"""The sizes of a multipart upload's parts, of which S3 takes 10,000."""

from dataclasses import dataclass
from typing import Self
from urllib.parse import urlsplit

MAX_PARTS = 10_000
_MAX_PART_SIZE = 5 << 30
_EQUAL_PARTS = 5000
_DOUBLE_EVERY = 500
_R2_HOSTS = ".r2.cloudflarestorage.com"
_R2_MAX_OBJECT_SIZE = 5 << 40


@dataclass(frozen=True)
class PartSizes:
    """The size of each part: equal for as long as is safe, since some stores insist on it, and then doubling."""

    first: int
    can_grow: bool

    @classmethod
    def choose(cls, endpoint: str, unit: int, expected_size: int) -> Self:
        """Choose multiples of `unit` for an object. An `expected_size` of 0 means that the size is unknown."""
        # R2 refuses unequal parts, and only once all are sent. There the first size must do for any object.
        is_r2 = (urlsplit(endpoint).hostname or "").endswith(_R2_HOSTS)
        needed = expected_size // _EQUAL_PARTS
        if is_r2 and not expected_size:
            needed = _R2_MAX_OBJECT_SIZE // MAX_PARTS
        return cls(min(unit * (1 + needed // unit), _MAX_PART_SIZE), can_grow=not is_r2)

    def size_of(self, number: int) -> int:
        """Return the size of a part. They are numbered from 1."""
        if not self.can_grow or number <= _EQUAL_PARTS:
            return self.first
        doublings = 1 + (number - _EQUAL_PARTS - 1) // _DOUBLE_EVERY
        return min(self.first << doublings, _MAX_PART_SIZE)
