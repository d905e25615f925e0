"""What an output format provides: its abilities, a writer and a reader."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tarloom import columns
from tarloom.batches import SampleBatch
from tarloom.columns import Ints
from tarloom.fields.registry import is_gzipped
from tarloom.model import Fault, FieldInfo, Shard
from tarloom.runtime.stats import Stats
from tarloom.specs import OutputSpec
from tarloom.storage.blob import Blob
from tarloom.storage.upload import Upload

FieldInfos = Mapping[str, FieldInfo]
Faults = dict[int, Fault]
"""By the sample's row in its batch."""


class Stored(NamedTuple):
    """A payload in a shard. `read(offset, size)` takes a range that lies within it."""

    ext: str
    size: int
    read: Callable[[int, int], bytes]

    @classmethod
    def of(cls, data: bytes, field: FieldInfo | None) -> "Stored":
        """Wrap a payload from a format that keeps no member names, and stores checked payloads without their gzip."""
        ext = field.extensions[0] if field else ""
        if field and field.checked and field.type != "bytes" and is_gzipped(ext):
            ext = ext.removesuffix("gz").rstrip(".")
        return cls(ext, len(data), lambda offset, size: data[offset : offset + size])

    def whole(self) -> bytes:
        return self.read(0, self.size)


Cell = Stored | np.ndarray[Any, Any] | int
"""A field of a stored sample. Formats with typed columns give arrays and ints as such."""


class ShardReader(ABC):
    """Reads the samples of one shard by number. It raises `DataError` where the shard is damaged."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def sample(self, number: int) -> tuple[str, dict[str, Cell]]:
        """Return a sample's id and fields."""

    def index_lines(self) -> list[str]:
        """Return the lines of DALI's index, made from the shard as it is."""
        return []


class Format(ABC):
    """An output format. It must have `name`, `extension`, `write` and `open`, and overrides what else it needs."""

    name: ClassVar[str]
    """The value of `output.format` in a config."""
    extension: ClassVar[str]
    """How a shard's name ends by default, without the dot."""
    other_endings: ClassVar[tuple[str, ...]] = ()
    """Regular expressions for other endings after a dot that make a file look like such a shard."""
    default_size: ClassVar[int] = 500 * 10**6

    compressions: ClassVar[tuple[str, ...]] = ()
    """The values of `output.compress` that it takes."""
    layouts: ClassVar[tuple[str, ...]] = ()
    """The values of `output.layout` that it takes."""
    has_dali_index: ClassVar[bool] = False
    has_exact_sizes: ClassVar[bool] = False
    """Whether an uncompressed shard is as large as `measure` says, so that free space can be checked beforehand."""
    has_heavy_readers: ClassVar[bool] = True
    """Whether the reader of an uncompressed shard holds payloads, so that only a few may be open at once."""
    inferred_types: frozenset[str] = frozenset()
    """Undeclared members of these types must be probed before they can be written."""

    def __init__(self, spec: OutputSpec) -> None:
        self.spec = spec

    def default_pattern(self, count: int) -> str:
        """Return the pattern of names for a split that has `count` shards."""
        return f"{{split}}-{{index:06d}}.{self.extension}"

    def measure(self, samples: SampleBatch, stats: Stats) -> tuple[Ints, Faults]:
        """Return each sample's uncompressed size in a shard, and the faults of those that the format cannot hold."""
        return columns.lengths(samples["id"]) + samples.sums(samples.members.content_sizes), {}

    def check(self, fields: FieldInfos, samples: int) -> list[str]:
        """Return warnings about the dataset as a whole. Raise `DataError` if it cannot be written."""
        return []

    @abstractmethod
    def write(self, segments: Iterable[SampleBatch], fields: FieldInfos, upload: Upload) -> list[str]:
        """Write one shard. Return the lines of its DALI index if that was asked for, and else none.

        `members.fetch_contents` gives the payloads. Class labels arrive as ints.
        """

    def index_files(self, shards: Sequence[Shard]) -> dict[str, bytes]:
        """Return the files that tell readers of the shards, by name."""
        return {}

    @abstractmethod
    def open(self, blob: Blob, fields: FieldInfos) -> ShardReader:
        """Open one shard for `open_dataset` and `verify --deep`."""

    def stored_fields(self, fields: FieldInfos) -> FieldInfos:
        """Return the fields under the names that the reader gives them."""
        return fields

    def loading_code(self) -> tuple[str, str] | None:
        """Return an import, and an expression that loads the list `shards` with it, for the report."""
        return None
