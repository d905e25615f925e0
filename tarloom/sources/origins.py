"""Finds the datasets whose shards an input has, also where they were given as plain files."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from tarloom.dataset.files import read_publication
from tarloom.dataset.manifest import MANIFEST, Manifest, read_manifest
from tarloom.dataset.versions import open_version
from tarloom.errors import DataError, TarloomError
from tarloom.model import DEFAULT_SPLIT, Chunk
from tarloom.sources.split_names import split_named
from tarloom.storage import urls
from tarloom.storage.folder import Folder

_MAX_REMOTE_FOLDERS, _RETRY_SECONDS = 16, 1


class Origin(NamedTuple):
    """A dataset that an input reads."""

    folder: Folder
    manifest: Manifest
    splits: dict[str, str]
    """The split of each of its shards that is read as a plain file, by the chunk's URL."""


def origin_of_folder(folder: Folder) -> Origin:
    return Origin(*open_version(folder), {})


def origins_of_files(chunks: Sequence[Chunk]) -> Iterator[Origin]:
    """Look for a manifest beside the files, or one folder up, where a pattern such as `{split}/...` leaves it."""
    files = [chunk for chunk in chunks if not chunk.blob.is_folder and chunk.format != "dataset"]
    by_folder: defaultdict[Folder, dict[str, str]] = defaultdict(dict)
    checks_remote = _may_have_splits([chunk for chunk in files if not chunk.blob.is_local])
    for chunk in files:
        if chunk.blob.is_local or checks_remote:
            parent, options = urls.parent(chunk.blob.url), {**chunk.blob.options, "retry_seconds": _RETRY_SECONDS}
            by_folder[Folder(parent, options)][chunk.blob.name] = chunk.url
            if chunk.blob.is_local or urls.public(parent).count("/") > 2:  # Nothing lies above a bucket or a host.
                by_folder[Folder(urls.parent(parent), options)][_last_parts(chunk)] = chunk.url
    local = [folder for folder in by_folder if folder.is_local]
    for folder in local + [folder for folder in by_folder if not folder.is_local][:_MAX_REMOTE_FOLDERS]:
        if manifest := _manifest_in(folder):
            given = by_folder[folder]
            if splits := {given[shard.path]: shard.split for shard in manifest.shards if shard.path in given}:
                _refuse_half_published(folder)
                yield Origin(folder, manifest, splits)


def _refuse_half_published(folder: Folder) -> None:
    publication = read_publication(folder, folder.read(MANIFEST) or b"")
    if publication and (publication.moves or publication.dropped):
        raise DataError(
            f"The files in {folder} are of two versions, since its last change is not finished. Give the folder itself "
            "as the input, or run that change again."
        )


def _may_have_splits(files: list[Chunk]) -> bool:
    """Whether the names of remote files justify requests for a manifest."""
    series = {re.sub(r"\d+", "", _last_parts(chunk)) for chunk in files}
    splits = {named.split for name in series for named in map(split_named, name.split("/")) if named}
    return bool(splits) and (len(series) > 1 or splits != {DEFAULT_SPLIT})


def _manifest_in(folder: Folder) -> Manifest | None:
    with suppress(TarloomError):  # The files were given, and what lies beside them need not be readable.
        return read_manifest(folder) if folder.stat(MANIFEST) else None
    return None


def _last_parts(chunk: Chunk) -> str:
    return posixpath.join(*chunk.url.split("/")[-2:])
