"""`manifest.json`: what an output folder holds. Later releases must read every version that was ever written."""

import json
import os
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Struct

from tarloom.errors import ConfigError, DataError
from tarloom.formats import format_for
from tarloom.formats.base import Format
from tarloom.model import FieldInfo, Shard
from tarloom.runtime.stats import ChunkNote
from tarloom.specs import OutputSpec
from tarloom.storage.folder import Folder
from tarloom.wording import quote

MANIFEST = "manifest.json"
REPORT = "report.html"
FORMAT_VERSION = 1
COUNTS = (
    *(f"members_{outcome}" for outcome in ("read", "written", "rejected", "filtered", "skipped")),
    *(f"samples_{outcome}" for outcome in ("written", "rejected", "filtered")),
)


class Input(Struct):
    url: str
    size: int
    version: str | None


class Kind(Struct):
    """How often something happened, with a few examples."""

    count: int
    examples: list[str]


class TableReport(Struct):
    into: str
    rows: int
    samples_matched: int
    rows_without_sample: Kind
    samples_without_row: Kind


class SourceReport(Struct):
    """One of a job's `sources`. The attributes mean what those of the manifest mean."""

    counts: dict[str, int]
    filtered: dict[str, int]


class Manifest(Struct, kw_only=True):
    format_version: int
    format: str
    counts: dict[str, int]
    shards: list[Shard]
    job: str = ""
    tarloom_version: str = ""
    compress: str | None = None
    layout: str | None = None
    fields: dict[str, FieldInfo] = {}
    skipped: dict[str, Kind] = {}
    rejected: dict[str, int] = {}
    filtered: dict[str, int] = {}
    """How many samples each setting took away."""
    sources: dict[str, SourceReport] = {}
    tables: list[TableReport] = []
    notes: list[ChunkNote] = []
    warnings: list[str] = []
    files: list[str] = []
    """All that tarloom wrote beside the shards and DALI's indexes."""
    config: dict[str, Any] = {}
    inputs: list[Input] = []

    @property
    def all_files(self) -> list[str]:
        return list(dict.fromkeys([*shard_files(self.shards), *self.files]))

    @property
    def index_parts(self) -> list[str]:
        """The files of the dataset's index. `files` lists them too, so that earlier releases know whose they are."""
        return [shard.sample_index.path for shard in self.shards if shard.sample_index]

    def as_dict(self) -> dict[str, Any]:
        return dict(msgspec.to_builtins(self))

    def as_bytes(self) -> bytes:
        return json.dumps(self.as_dict(), indent=1).encode() + b"\n"


def shard_files(shards: Iterable[Shard]) -> list[str]:
    return [name for shard in shards for name, _ in checksums_of(shard)]


def checksums_of(shard: Shard) -> list[tuple[str, str]]:
    """Return the name and CRC-32C of a shard, and of each file that indexes it."""
    files = [(shard.path, shard.crc32c)]
    if shard.index:
        files.append((shard.index, shard.index_crc32c))
    if shard.sample_index:
        files.append((shard.sample_index.path, shard.sample_index.crc32c))
    return files


def is_safe_name(name: str) -> bool:
    """Whether a name from a stored file stays within its folder."""
    return "://" not in name and all(part not in ("", ".", "..") for part in name.split("/"))


def read_manifest(folder: Folder, file: str = MANIFEST) -> Manifest | None:
    data = folder.read(file)
    if data is None:
        return None
    try:
        document = json.loads(data)
        version = document.get("format_version") if isinstance(document, dict) else None
        is_newer = isinstance(version, int) and version > FORMAT_VERSION
        manifest = None if is_newer else msgspec.convert(document, Manifest)
    except (ValueError, msgspec.ValidationError) as error:
        raise DataError(f"{folder}/{file} is not a tarloom manifest: {error}") from None
    if manifest is None:
        raise DataError(f"{folder}/{file} has format version {version}, which needs a newer tarloom.")
    for name in manifest.all_files:
        if not is_safe_name(name):
            raise DataError(f"{folder}/{file} lists {quote(name)}, which lies outside the folder.")
    return manifest


def require_manifest(folder: Folder) -> Manifest:
    manifest = read_manifest(folder)
    if manifest is None:
        if folder.is_local and not os.path.exists(folder.url):
            raise DataError(f"{folder} does not exist, so it has no {MANIFEST}.")
        raise DataError(f"{folder} has no {MANIFEST}, so it is no dataset. If a job stopped there, run it again.")
    return manifest


def format_of(manifest: Manifest) -> Format:
    """Return the format that wrote a dataset."""
    try:
        spec = OutputSpec.of({"format": manifest.format, "compress": manifest.compress, "layout": manifest.layout})
    except ConfigError as error:
        raise DataError(f"{MANIFEST} is damaged, or needs a newer tarloom: {error}") from None
    return format_for(spec)
