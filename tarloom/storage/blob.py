"""A stored object, frozen at the version that was listed."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any

from tarloom.hashing import fingerprint
from tarloom.storage import urls
from tarloom.storage.clients import Options

_VERSION_KEYS = (
    "generation", "ETag", "etag", "sha256", "blob_id", "mtime", "modify", "last_modified", "LastModified", "created",
)  # fmt: skip


@dataclass(frozen=True, repr=False)
class Blob:
    """`version` is None where the store gives none, and for staged files, whose names fix their content."""

    url: str
    size: int
    version: str | None = None
    options: Options = field(default_factory=dict, compare=False)
    ranged: bool = True
    """False if it can only be read from start to end. `size` is then a guess, or 0."""
    parts: tuple["Blob", ...] = ()
    """The objects that it is joined from, if any."""

    def __repr__(self) -> str:
        return f"Blob({urls.public(self.url)!r}, size={self.size})"

    @property
    def is_local(self) -> bool:
        return urls.is_local(self.url)

    @property
    def objects(self) -> tuple["Blob", ...]:
        return self.parts or (self,)

    @property
    def identity(self) -> str:
        """Changes with the content. A URL that is signed anew keeps its identity, if the store gives versions."""
        return fingerprint([(urls.public(b.url) if b.version else b.url, b.size, b.version) for b in self.objects])


def local_version(modified_ns: int) -> str:
    return str(modified_ns)


def from_listing(url: str, info: Mapping[str, Any], options: Options) -> Blob:
    """A blob from what fsspec's `info`, `find` or `glob` said of it."""
    mark = next((info[key] for key in _VERSION_KEYS if info.get(key)), None)
    # A back end may give a time as a number in a listing and as a datetime in `info`.
    version = None if mark is None else str(mark.timestamp() if isinstance(mark, datetime) else mark)
    ranged = info.get("size") is not None and info.get("contentEncoding") != "gzip"
    return Blob(url, int(info.get("size") or 0), version, options, ranged)
