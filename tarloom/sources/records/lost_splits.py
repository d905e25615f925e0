"""Warns where files of several splits would all be read into one."""

import posixpath
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress

from tarloom.dataset.manifest import MANIFEST, read_manifest
from tarloom.errors import TarloomError, TarloomWarning
from tarloom.model import DEFAULT_SPLIT, Chunk
from tarloom.storage import urls
from tarloom.storage.folder import Folder
from tarloom.wording import printable, quote_some

_SPLIT_WORD = re.compile(r"(?:^|[-_.])(train|test|val|valid|validation|dev|eval)(?:$|[-_.\d])")
_MAX_FOLDERS, _RETRY_SECONDS = 16, 1


def warn_of_lost_splits(chunks: Sequence[Chunk]) -> None:
    """Call this only for a job that sets no splits. It then writes all of these chunks' samples to `train`."""
    files = [chunk for chunk in chunks if chunk.format in (None, "tar", "parquet", "tfrecord")]
    messages = list(_of_datasets(files)) or list(_of_names(files))
    for message in messages:
        warnings.warn(message, TarloomWarning, stacklevel=1)


def _of_datasets(files: list[Chunk]) -> Iterator[str]:
    """Look for a manifest beside the files, or one folder up, where a pattern such as `{split}/...` leaves it."""
    by_folder: defaultdict[Folder, set[str]] = defaultdict(set)
    checks_remote = _may_have_splits([chunk for chunk in files if not chunk.blob.is_local])
    for chunk in files:
        if chunk.blob.is_local or checks_remote:
            parent, options = urls.parent(chunk.blob.url), {**chunk.blob.options, "retry_seconds": _RETRY_SECONDS}
            by_folder[Folder(parent, options)].add(chunk.blob.name)
            if chunk.blob.is_local or urls.public(parent).count("/") > 2:  # Nothing lies above a bucket or a host.
                by_folder[Folder(urls.parent(parent), options)].add(posixpath.join(*_last_parts(chunk)))
    local = [folder for folder in by_folder if folder.is_local]
    for folder in local + [folder for folder in by_folder if not folder.is_local][:_MAX_FOLDERS]:
        splits = _splits_of(folder, by_folder[folder])
        if set(splits) - {DEFAULT_SPLIT}:
            yield (
                f"The input has shards of the dataset {printable(str(folder))} as plain files, so the samples of its "
                f"splits {quote_some(splits)} all go to {DEFAULT_SPLIT}. To keep splits, ids and classes, give that "
                "folder itself, with input.format: dataset."
            )


def _may_have_splits(files: list[Chunk]) -> bool:
    """Whether the names of remote files justify requests for a manifest."""
    series = {re.sub(r"\d+", "", "/".join(_last_parts(chunk))) for chunk in files}
    words = {match[1] for name in series for part in name.split("/") if (match := _SPLIT_WORD.search(part))}
    return bool(words) and (len(series) > 1 or words != {DEFAULT_SPLIT})


def _splits_of(folder: Folder, paths: set[str]) -> list[str]:
    with suppress(TarloomError):  # The files were given, and what lies beside them need not be readable.
        if folder.stat(MANIFEST) and (manifest := read_manifest(folder)):
            return list(dict.fromkeys(shard.split for shard in manifest.shards if shard.path in paths))
    return []


def _last_parts(chunk: Chunk) -> list[str]:
    return chunk.url.split("/")[-2:]


def _of_names(files: list[Chunk]) -> Iterator[str]:
    """Hugging Face and TensorFlow Datasets tell a file's split by its name or its folder."""
    by_word: dict[str, str] = {}
    for chunk in files:
        if chunk.format in ("parquet", "tfrecord"):
            matches = filter(None, map(_SPLIT_WORD.search, reversed(_last_parts(chunk))))
            if match := next(matches, None):
                by_word.setdefault(match[1], posixpath.join(*_last_parts(chunk)))
    if len(by_word) > 1:
        yield (
            f"{quote_some(by_word.values())} look like files of different splits, and all go to {DEFAULT_SPLIT}. "
            'To keep them apart, set members.chunk_pattern to a pattern such as "{split}-*".'
        )
