"""What an output format provides: its abilities, a writer and a reader."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from tarloom import columns
from tarloom.batches import SampleBatch
from tarloom.columns import Array, Ints
from tarloom.errors import ConfigError
from tarloom.fields.registry import is_gzipped
from tarloom.formats.cutting import without_ranges
from tarloom.formats.places import Places
from tarloom.model import Fault, FieldInfo, Shard
from tarloom.runtime.stats import Stats
from tarloom.specs import OutputSpec
from tarloom.storage.blob import Blob
from tarloom.storage.compression import CompressedWriter
from tarloom.storage.read import REMOTE_PIECE
from tarloom.storage.read import read as storage_read
from tarloom.storage.upload import Upload

FieldInfos = Mapping[str, FieldInfo]
Faults = dict[int, Fault]
"""By the sample's row in its batch."""
Read = Callable[[int, int], bytes]
"""Takes an offset and a size."""

MAX_READ_WHOLE = 256 << 10
"""A smaller sample takes one read. Of a larger one, only the parts that are asked for need to be read."""


class Stored(NamedTuple):
    """A payload in a shard. `read(offset, size)` takes a range that lies within it."""

    ext: str
    size: int
    read: Read

    @classmethod
    def of(cls, data: bytes, field: FieldInfo | None) -> "Stored":
        """Wrap a payload from a format that keeps no member names, and stores checked payloads without their gzip."""
        ext = field.extensions[0] if field else ""
        if field and field.checked and field.type != "bytes" and is_gzipped(ext):
            ext = ext.removesuffix("gz").rstrip(".")
        return cls(ext, len(data), lambda offset, size: data[offset : offset + size])

    def whole(self) -> bytes:
        return self.read(0, self.size)

    def pieces(self) -> Iterator[bytes]:
        return (self.read(at, min(REMOTE_PIECE, self.size - at)) for at in range(0, self.size, REMOTE_PIECE))


Cell = Stored | np.ndarray[Any, Any] | int
"""A field of a stored sample. Formats with typed columns give arrays and ints as such."""


def buffered(read: Read, start: int, stop: int) -> Read:
    """Return a function that reads within this range. Its first call fetches all of it."""
    data: bytes | None = None

    def read_within(offset: int, size: int) -> bytes:
        nonlocal data
        if data is None:
            data = read(start, stop - start)
        return data[offset - start : offset - start + size]

    return read_within


class ShardReader(ABC):
    """Reads the samples of one shard by number. It raises `DataError` where the shard is damaged."""

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def sample(self, number: int) -> tuple[str, dict[str, Cell]]:
        """Return a sample's id and fields."""

    def load(self, rows: Ints, fields: Container[str] | None) -> list[Callable[[], tuple[str, dict[str, Cell]]]]:
        """Read what these rows need, for a stream, and return a function for each that gives its sample.

        The rows are in order. Fields other than `fields` may be left out.
        """
        return [partial(self.sample, row) for row in rows.tolist()]

    def span(self, number: int) -> tuple[int, int]:
        """Return where a sample starts and stops in the uncompressed shard, if the format has spans."""
        return 0, 0

    def plain(self) -> Blob:
        """Return the uncompressed shard, if the format has spans. It stays valid as long as this reader lives."""
        raise NotImplementedError

    def read(self, offset: int, size: int) -> bytes:
        """Read from `plain`. Whatever holds this method keeps the reader alive, and so an unpacked copy."""
        return storage_read(self.plain(), offset, size)

    def parse(self, read: Read, start: int, stop: int) -> tuple[str, dict[str, Cell]]:
        """Return the sample in a span, without looking at the rest of the shard. `read` gives bytes of `plain`."""
        raise NotImplementedError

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
    has_energon_index: ClassVar[bool] = False
    has_exact_sizes: ClassVar[bool] = False
    """Whether an uncompressed shard is as large as `measure` says, so that free space can be checked beforehand."""
    has_spans: ClassVar[bool] = False
    """Whether each sample is one range of bytes, which `places` gives and the reader can `parse`."""
    has_one_schema: ClassVar[bool] = False
    """Whether readers expect the same columns, of the same types, in all shards."""
    holds_empty_samples: ClassVar[bool] = True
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

    def places(self, samples: SampleBatch, fields: FieldInfos) -> Places:
        """Return where `write` puts these samples, for the dataset's index."""
        return Places.unknown(samples)

    def stored_ids(self, ids: Array) -> Array:
        """Return the ids as the format's reader gives them back."""
        return ids

    def original_ids(self, stored: Array) -> Array:
        """Return ids that would be stored as these."""
        return stored

    def copy_without(self, reader: ShardReader, rows: Ints, starts: Ints, stops: Ints, upload: Upload) -> None:
        """Write a shard again without these rows, which are in order. `starts` and `stops` are their spans."""
        if not self.has_spans:
            raise ConfigError(f"Samples cannot be removed from {self.name} shards.")
        out = CompressedWriter(upload.write, self.spec.compress)
        for piece in without_ranges(reader.plain(), starts, stops):
            out.write(piece)
        out.finish()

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
