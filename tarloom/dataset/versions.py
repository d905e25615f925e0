"""A dataset's versions and tags, and the names `OUTPUT@3` and `OUTPUT@tag`.

`manifest.json` is the latest version. Each version also has a record, `.tarloom/versions/PAST/NUMBER.json`, with its
manifest and its time. A takedown writes all records anew under another PAST, so its commit changes them at one stroke.
"""

import os
import re
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from tarloom.dataset.files import STATE, Stamp, read_head, stamp_of
from tarloom.dataset.manifest import MANIFEST, Manifest, no_dataset, parse_manifest, read_manifest
from tarloom.errors import ConfigError, DataError
from tarloom.hashing import fingerprint
from tarloom.storage import urls
from tarloom.storage.folder import Folder
from tarloom.wording import quote, quote_some

RECORDS = f"{STATE}/versions"
TAGS = f"{STATE}/tags"
_TAG = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]{0,99}")
_NUMBER = re.compile(r"[0-9]{1,9}")

VersionName = int | str
"""A number or a tag."""


class Version(NamedTuple):
    manifest: Manifest
    time: str | None
    """Of its commit, in ISO 8601. None if an earlier release wrote it."""


class _Record(Struct):
    time: str | None
    manifest: msgspec.Raw


def records_of(manifest: Manifest) -> str:
    """Return the folder with the records of this version and the earlier ones."""
    return f"{RECORDS}/{fingerprint(manifest.past or manifest.first_job)}"


def check_tag(name: str) -> None:
    if not _TAG.fullmatch(name):
        raise ConfigError(f"{quote(name)} is no name for a tag. Start with a letter, and use letters, digits and ._-")


@dataclass(frozen=True)
class Versions:
    """The versions that a folder keeps while `head` is its manifest."""

    folder: Folder
    head: Manifest

    def record_name(self, number: int) -> str:
        return f"{records_of(self.head)}/{number}.json"

    def numbers(self) -> list[int]:
        stems = (name.removesuffix(".json") for name in (self.folder / records_of(self.head)).sizes())
        earlier = (int(stem) for stem in stems if _NUMBER.fullmatch(stem) and int(stem) < self.head.version)
        return [*sorted(earlier), self.head.version]

    def all(self) -> dict[int, Version]:
        found = {number: self.find(number) for number in self.numbers()}
        return {number: version for number, version in found.items() if version}

    def find(self, number: int) -> Version | None:
        name = self.record_name(number)
        data = self.folder.read(name) if number <= self.head.version else None
        try:
            record = msgspec.json.decode(data, type=_Record) if data else None
        except msgspec.DecodeError:
            raise DataError(f"{self.folder}/{name} is damaged. To give that version up, remove the file.") from None
        if number == self.head.version:
            return Version(self.head, record.time if record else None)
        if record is None:
            return None
        return Version(parse_manifest(bytes(record.manifest), f"{self.folder}/{name}"), record.time)

    def store(self, version: Version) -> None:
        manifest = version.manifest
        # As ASCII text, since a name that is not UTF-8 has no other form in JSON.
        record = b'{"time": %s, "manifest": %s}' % (msgspec.json.encode(version.time), manifest.as_bytes())
        self.folder.write(self.record_name(manifest.version), record)

    def tags(self) -> dict[str, int]:
        found = {name: self.tagged(name) for name in sorted((self.folder / TAGS).sizes())}
        return {name: number for name, number in found.items() if number}

    def tagged(self, name: str) -> int | None:
        data = self.folder.read(f"{TAGS}/{name}") if _TAG.fullmatch(name) else None
        return int(data) if data and data.strip().isdigit() else None

    def named(self, name: VersionName) -> Manifest:
        is_number = isinstance(name, int) or _NUMBER.fullmatch(name)
        number = int(name) if is_number else self.tagged(str(name))
        if number == self.head.version:
            return self.head
        if version := number and self.find(number):
            return version.manifest
        if not is_number and number is None:
            tags = self.tags() if urls.scheme(self.folder.url) != "http" else {}
            known = f" Its tags are {quote_some(tags, 20)}." if tags else ""
            raise DataError(f"{self.folder} has no tag {quote(str(name))}.{known}")
        cause = "It was pruned" if number and number < self.head.version else f"The latest is {self.head.version}"
        raise DataError(f"{self.folder} has no version {number}. {cause}. See tarloom log.")


def split_version(folder: Folder) -> tuple[Folder, str | None]:
    """Take `@VERSION` off a name, unless a folder has that very name."""
    path, query = urls.split_query(folder.url)
    stem, mark, name = path.rstrip("/").rpartition("@")
    if not (mark and stem.partition("://")[2 if "://" in stem else 0].strip("/")):
        return folder, None
    if not (_NUMBER.fullmatch(name) or _TAG.fullmatch(name)):
        return folder, None
    plain = replace(folder, url=stem.rstrip("/") + query)
    is_taken = os.path.exists(folder.url) if folder.is_local else folder.stat(MANIFEST)
    # On the Hub, `@` names a revision, which has a manifest or is no dataset of tarloom's.
    if is_taken or urls.scheme(folder.url) == "hf" or not plain.stat(MANIFEST):
        return folder, None
    return plain, name


def find_version(folder: Folder, version: VersionName | None = None) -> tuple[Folder, Manifest | None]:
    """Return the folder and the manifest that `OUTPUT` or `OUTPUT@VERSION` stands for, if it is a dataset."""
    if isinstance(version, bool) or not isinstance(version, int | str | None):
        raise ConfigError(f"version is a number or a tag, not {version!r}.")
    folder, in_name = split_version(folder)
    if in_name is not None and version is not None:
        raise ConfigError(f"Give the version of {folder} once: after @, or as version=.")
    version = in_name if version is None else version
    while True:
        head = read_head(folder)
        if head is None or version is None:
            return folder, head
        try:
            return folder, Versions(folder, head).named(version)
        except DataError:
            if read_manifest(folder) == head:  # Otherwise a takedown may just have replaced the records.
                raise


def open_version(folder: Folder, version: VersionName | None = None) -> tuple[Folder, Manifest]:
    folder, manifest = find_version(folder, version)
    if manifest is None:
        raise no_dataset(folder)
    return folder, manifest


def outline_of(manifest: Manifest) -> Manifest:
    """Return a manifest without the parts that grow with the dataset."""
    history = [
        msgspec.structs.replace(change, config=_limits_in(change.config), warnings=[]) for change in manifest.history
    ]
    emptied: dict[str, Any] = {"shards": [], "inputs": [], "files": [], "checksums": {}, "notes": []}
    emptied |= {"passes": [], "edited": []}
    return msgspec.structs.replace(manifest, history=history, config=_limits_in(manifest.config), **emptied)


def _limits_in(config: dict[str, Any]) -> dict[str, Any]:
    return {"limits": config["limits"]} if "limits" in config else {}


def read_version(folder: Folder, number: int, job: str) -> Manifest:
    """Return the version that a driver has seen, for one of its workers."""
    _, manifest = open_version(folder, number)
    if manifest.job != job:
        raise DataError(f"Another job has replaced the dataset in {folder} while this one was reading it.")
    return manifest


def read_outline(folder: Folder, number: int, job: str) -> Manifest:
    """Like `read_version`, for the many tasks of one process that each need only the fields."""
    return _outline(folder, number, job, stamp_of(folder))


@lru_cache(maxsize=16)
def _outline(folder: Folder, number: int, job: str, stamp: Stamp) -> Manifest:
    """The stamp is part of the key, since a takedown or `--overwrite` changes a version under its number and job."""
    return outline_of(read_version(folder, number, job))
