"""What an output format has to provide."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from tarloom.batches import SampleBatch
from tarloom.columns import Ints
from tarloom.errors import DataError
from tarloom.fields.registry import is_gzipped
from tarloom.hashing import raw
from tarloom.model import Fault, FieldInfo, Member, Rejection, Sample, Shard
from tarloom.runtime.stats import MAX_FIELDS, Stats
from tarloom.storage.blob import Blob
from tarloom.storage.upload import Upload
from tarloom.wording import printable, quote

FieldInfos = Mapping[str, FieldInfo]


class Stored(NamedTuple):
    """A payload in a shard. `read(offset, size)` takes a range that lies within it."""

    ext: str
    size: int
    read: Callable[[int, int], bytes]

    @classmethod
    def of(cls, data: bytes, field: FieldInfo | None) -> "Stored":
        """For formats that keep no member names, and hold a checked payload without its gzip."""
        ext = field.extensions[0] if field else ""
        is_unpacked = field and field.checked and field.type != "bytes"
        plain = ext.removesuffix("gz").rstrip(".") if is_unpacked and is_gzipped(ext) else ext
        return cls(plain, len(data), lambda offset, size: data[offset : offset + size])

    def whole(self) -> bytes:
        return self.read(0, self.size)


Cell = Stored | np.ndarray[Any, Any] | int
"""A field of a stored sample. Formats with typed columns give arrays and ints as such."""


class ShardReader(Protocol):
    def __len__(self) -> int: ...

    def sample(self, number: int) -> tuple[str, dict[str, Cell]]:
        """The id and the fields."""

    def index_lines(self) -> list[str]:
        """DALI's index, made from the shard as it is."""


class Format(Protocol):
    """An instance is made from an `OutputSpec`."""

    default_size: int
    inferred_types: frozenset[str]
    """Undeclared members of these types must be probed before they can be written."""

    def default_pattern(self, count: int) -> str: ...

    def measure(self, samples: SampleBatch, stats: Stats) -> tuple[Ints, dict[int, Fault]]:
        """Return each sample's uncompressed size in a shard, and by row the faults of those that it cannot hold."""

    def check(self, fields: FieldInfos, samples: int) -> list[str]:
        """Warnings about the dataset as a whole. Raises `DataError` if it cannot be written."""

    def write(self, segments: Iterable[SampleBatch], fields: FieldInfos, upload: Upload) -> list[str]:
        """Write one shard. Gives the lines of its DALI index, if that was asked for."""

    def sidecars(self, shards: Sequence[Shard]) -> dict[str, bytes]:
        """Files that help readers, by name."""

    def open(self, blob: Blob, fields: FieldInfos) -> ShardReader: ...


def index_bytes(lines: Iterable[str]) -> bytes:
    return raw("".join(f"{line}\n" for line in lines))


def measure_each(samples: SampleBatch, measure: Callable[[Sample], int]) -> tuple[Ints, dict[int, Fault]]:
    sizes, faults = np.zeros(len(samples), np.int64), {}
    for row, sample in enumerate(samples.to_samples()):
        try:
            sizes[row] = measure(sample)
        except Rejection as rejection:
            faults[row] = rejection.fault
    return sizes, faults


def content_size(member: Member) -> int:
    return member.size if member.facts is None or member.facts.size is None else member.facts.size


def check_columns(fields: FieldInfos, reserved: Iterable[str], format_name: str) -> None:
    """For formats whose readers need one schema."""
    if len(fields) > MAX_FIELDS:
        raise DataError(
            f"The samples have over {MAX_FIELDS:,} different fields. Check members.pattern, or list fields."
        )
    for name, field in fields.items():
        if name in reserved or not name.isprintable():
            raise DataError(
                f"A field cannot be named {quote(name)} in {format_name} output. "
                f"Rename it under fields, as in other_name: {{from: {printable(name)}}}."
            )
        if field.type == "mixed":
            raise DataError(
                f"Field {quote(name)} has members of several types ({', '.join(map(printable, field.extensions))}), "
                f"and {format_name} needs one. Give it a type under fields."
            )


def checked_int64(member: Member) -> int:
    assert member.facts is not None
    if not -(2**63) <= member.facts.value < 2**63:
        raise Rejection("too_large", f"{printable(member.field)}: expected an int64, found {member.facts.value}")
    return int(member.facts.value)


def unsupported_dtype(member: Member, format_name: str) -> Rejection:
    found = printable(str(member.facts and member.facts.dtype))
    return Rejection("bad_dtype", f"{printable(member.field)}: expected a dtype that {format_name} has, found {found}")
