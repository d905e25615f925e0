"""`manifest.json`: what an output folder holds. Later releases must read every version that was ever written."""

import json
import os
from collections.abc import Iterable
from typing import Any, Literal

import msgspec
from msgspec import Struct

from tarloom.errors import ConfigError, DataError
from tarloom.formats import format_for
from tarloom.formats.base import Format
from tarloom.model import FieldInfo, Shard
from tarloom.runtime.stats import ChunkNote
from tarloom.specs import OutputSpec
from tarloom.storage.folder import Folder
from tarloom.wording import plural, quote, quote_some

MANIFEST = "manifest.json"
REPORT = "report.html"
REMOVED = "removed"
"""The folder that lists the ids of removed samples."""
INHERITED = f"{REMOVED}/inherited-"
"""Starts the names of the lists that came from a dataset which was the input."""
FORMAT_VERSION = 1
VERSION_WITH_COMPANIONS = 2
"""A reader of version 1 would pass over the companions, and give the fields that they replace."""
COUNTS = (
    *(f"members_{outcome}" for outcome in ("read", "written", "rejected", "filtered", "skipped")),
    *(f"samples_{outcome}" for outcome in ("written", "rejected", "filtered")),
)


class Input(Struct, omit_defaults=True):
    url: str
    size: int
    version: str | None
    revision: int = 0
    """The append that read it, as in `Shard`."""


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


ChangeKind = Literal["append", "remove", "add-fields", "repair"]


class Change(Struct, kw_only=True, omit_defaults=True):
    """An entry of the manifest's `history`. It has no time, so that the same change gives the same bytes."""

    kind: str
    """A `ChangeKind`, or one of a later release."""
    samples: int
    """How many were added, removed or given fields."""
    shards: int
    """How many files of samples were written."""
    key: str = ""
    """A hash of what was asked for."""
    previous_job: str = ""
    tarloom_version: str = ""
    counts: dict[str, int] = {}
    """Those of an append, or the `samples_rejected` of `add-fields`."""
    rejected: dict[str, int] = {}
    fields: dict[str, FieldInfo] = {}
    """Those in the companions that it wrote."""
    replaced: list[str] = []
    """Those of `fields` that the dataset had already."""
    where: str | None = None
    not_found: Kind | None = None
    """The ids that were to be removed, and that no sample had."""
    emptied: dict[str, int] = {}
    """How many shards of each split were left without samples, and deleted. Their numbers are not given again."""
    tables: list[TableReport] = []
    warnings: list[str] = []
    config: dict[str, Any] = {}

    @property
    def described(self) -> str:
        samples, shards = plural(self.samples, "sample"), plural(self.shards, "shard")
        deleted = f", and deleted {plural(sum(self.emptied.values()), 'empty shard')}" if self.emptied else ""
        replaced = f" This replaced {quote_some(self.replaced)}." if self.replaced else ""
        return {
            "append": f"Appended {samples} in {shards}.",
            "remove": f"Removed {samples}. Wrote {plural(self.shards, 'file')} again{deleted}.",  # Companions too.
            "add-fields": f"Added {quote_some(self.fields)} to {samples}, beside {shards}.{replaced}",
            "repair": f"Repaired {shards}.",
        }.get(self.kind, f"Changed {samples} by {quote(self.kind)}.")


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
    """All that tarloom wrote beside the shards and their indexes for DALI and Energon."""
    config: dict[str, Any] = {}
    inputs: list[Input] = []
    history: list[Change] = []
    own_fields: dict[str, FieldInfo] | None = None
    """If there are companions, the fields in the shards themselves. `fields` then describes both together."""

    @property
    def first_job(self) -> str:
        """The job that wrote the dataset. Each change gives `job` a new value."""
        return self.history[0].previous_job if self.history else self.job

    @property
    def removed_lists(self) -> list[str]:
        return [name for name in self.files if name.startswith(f"{REMOVED}/")]

    @property
    def reader_indexes(self) -> dict[str, bool]:
        """Whether it has the indexes that each of these keys of `output` asks for."""
        return {
            "dali_index": all(shard.index for shard in self.shards),
            "energon": all(shard.energon_index for shard in self.shards),
        }

    @property
    def all_files(self) -> list[str]:
        return list(dict.fromkeys([*shard_files(self.shards), *self.files]))

    @property
    def index_parts(self) -> list[str]:
        """The files of the dataset's index. `files` lists them too, so that earlier releases know whose they are."""
        files = (each for shard in self.shards for each in (shard, *shard.companions))
        return [each.sample_index.path for each in files if each.sample_index]

    def as_dict(self) -> dict[str, Any]:
        return dict(msgspec.to_builtins(self))

    def as_bytes(self) -> bytes:
        return json.dumps(self.as_dict(), indent=1).encode() + b"\n"


def shard_files(shards: Iterable[Shard]) -> list[str]:
    return [name for shard in shards for name, _ in checksums_of(shard)]


def checksums_of(shard: Shard) -> list[tuple[str, str]]:
    """Return the name and CRC-32C of a shard, of its companions, and of each file that indexes them."""
    files = [(shard.path, shard.crc32c)]
    if shard.index:
        files.append((shard.index, shard.index_crc32c))
    if shard.energon_index:
        files.append((shard.energon_index, shard.energon_index_crc32c))
    if shard.sample_index:
        files.append((shard.sample_index.path, shard.sample_index.crc32c))
    return files + [file for companion in shard.companions for file in checksums_of(companion)]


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
        has_companions = version == VERSION_WITH_COMPANIONS and document.get("own_fields") is not None
        is_newer = isinstance(version, int) and version > FORMAT_VERSION and not has_companions
        manifest = None if is_newer else msgspec.convert(document, Manifest)
    except (ValueError, msgspec.ValidationError) as error:
        raise DataError(f"{folder}/{file} is not a tarloom manifest: {error}") from None
    if manifest is None:
        raise DataError(f"{folder}/{file} has format version {version}, which needs a newer tarloom.")
    for name in manifest.all_files:
        if not is_safe_name(name):
            raise DataError(f"{folder}/{file} lists {quote(name)}, which lies outside the folder.")
    for companion in (companion for shard in manifest.shards for companion in shard.companions):
        change = manifest.history[companion.revision - 1] if 0 < companion.revision <= len(manifest.history) else None
        if manifest.own_fields is None or not (change and change.fields):
            raise DataError(f"{folder}/{file} is damaged: it does not say which fields {quote(companion.path)} has.")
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
