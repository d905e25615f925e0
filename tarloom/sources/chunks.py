"""From the paths that a user gives to a frozen, ordered list of chunks."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from tarloom.errors import ConfigError, DataError
from tarloom.model import Chunk
from tarloom.sources.base import InputFormat
from tarloom.sources.detect import formats_of
from tarloom.sources.locate import expand_braces, locate
from tarloom.sources.registry import input_format, input_formats
from tarloom.sources.tar import ENDS_LIKE_TAR, TAR_ENDING, TarSource
from tarloom.specs import InputSpec, Limits
from tarloom.storage import signatures, urls
from tarloom.storage.blob import Blob, with_stamps
from tarloom.storage.folder import Folder
from tarloom.storage.read import stream
from tarloom.wording import quote_some

_PIECE = re.compile(
    rf"(?P<whole>.*{TAR_ENDING})(?P<number>[._-]?(?:part[._-]?)?(?:\d+|[a-z]{{2}})|[._-]a[a-z]{{2,3}})", re.IGNORECASE
)


class PiecesGiven(ConfigError):
    """The inputs are pieces of split archives, and `join_parts` is off."""


def list_chunks(
    spec: InputSpec,
    limits: Limits | None = None,
    output: str | None = None,
    max_chunks: int | None = None,
    *,
    has_naming: bool = False,
) -> list[Chunk]:
    """Return the chunks in source order. Nothing below `output` is found by a search.

    `has_naming` says that the job has a naming rule or `id_scope: chunk`, and so means a dataset's shards as tars.
    """
    limits = limits or Limits()
    paths = [urls.absolute(url) for path in spec.paths for url in expand_braces(path, limits)]
    groups: dict[str, list[Chunk]] = {}

    def takes_folder(url: str) -> bool:
        folder = Folder(url, spec.storage_options)
        for kind in [input_format(spec.format)] if spec.format != "auto" else () if has_naming else input_formats():
            if kind.marker and folder.stat(kind.marker) and (chunks := kind.list_folder(folder, spec)) is not None:
                groups[url] = chunks
        return url in groups

    if spec.chunk_list:
        listed = _listed_chunks(paths, spec)
        blobs = locate(list(listed)[:max_chunks], spec.storage_options, literal=True)
        chunks = _file_chunks(blobs, spec, [listed[blob.url] for blob in blobs])
    else:
        wanted = _is_chunk_or_piece if spec.format in ("auto", "tar") else input_format(spec.format).has_name
        found = locate(paths, spec.storage_options, wanted=wanted, output=output, takes_folder=takes_folder)
        blobs = _with_pieces_joined(sorted(found, key=_source_order), spec.join_parts)
        groups |= {chunk.blob.url: [chunk] for chunk in _file_chunks(blobs, spec)}
        chunks = [chunk for url in sorted(groups, key=signatures.sort_key) for chunk in groups[url]][:max_chunks]
    if not chunks:
        raise DataError(
            f"Found no archive in {quote_some(map(urls.public, paths))}. A folder is searched for names that end "
            "like a tar (.tar, .tar.gz, .tgz ...); give other names as files or with a glob."
        )
    stamped = with_stamps([chunk.blob for chunk in chunks])
    return [chunk.replace(index=index, blob=stamped[index]) for index, chunk in enumerate(chunks)]


def _file_chunks(blobs: list[Blob], spec: InputSpec, names: list[str] | None = None) -> list[Chunk]:
    kinds = formats_of(blobs, spec)
    if names is None or len(set(names)) < len(names):
        names = _unique_names(blobs, kinds)
    return [
        Chunk.of(blob, 0, name).replace(format=kind and kind.name, detail=kind.describe(blob, spec) if kind else b"")
        for blob, name, kind in zip(blobs, names, kinds, strict=True)
    ]


def _source_order(blob: Blob) -> tuple[str, str]:
    return signatures.sort_key(blob.url)


def expected_bytes(blobs: Iterable[Blob]) -> int:
    """A generous guess at the unpacked size, for sizing shuffles."""
    return sum((blob.size or 1 << 30) * (1 if urls.basename(blob.url).endswith(".tar") else 16) for blob in blobs)


def _listed_chunks(roots: list[str], spec: InputSpec) -> dict[str, str]:
    """The name of each chunk in the roots' lists, by URL."""
    from tarloom.tables.lists import read_chunk_list

    assert spec.chunk_list and spec.chunk_path
    listed = {}
    for root in sorted(set(roots), key=signatures.sort_key):
        (blob,) = locate([urls.absolute(spec.chunk_list, root)], spec.storage_options, literal=True, what="chunk list")
        for name in read_chunk_list(b"".join(stream(blob)), urls.public(blob.url)):
            if ".." in name.split("/") or name.startswith(("/", "~")) or "://" in name:
                raise DataError(f"{urls.public(blob.url)}: the chunk {quote_some([name])} lies outside the dataset.")
            listed[urls.absolute(spec.chunk_path.replace("{chunk}", name), root)] = name
    return listed


def _piece(url: str) -> re.Match[str] | None:
    path = urls.split_query(url)[0]
    return None if ENDS_LIKE_TAR.search(path) else _PIECE.fullmatch(path)


def _is_chunk_or_piece(url: str) -> bool:
    return TarSource.has_name(urls.basename(url)) or bool(_piece(url))


def _ordinal(number: str) -> int:
    text = re.sub(r"^[._-]?(part[._-]?)?", "", number.lower())
    return int(text) if text.isdigit() else sum((ord(char) - ord("a")) * 26**n for n, char in enumerate(text[::-1]))


def _with_pieces_joined(blobs: list[Blob], may_join: bool) -> list[Blob]:
    wholes: list[Blob] = []
    pieces: defaultdict[str, list[tuple[int, Blob]]] = defaultdict(list)
    for blob in blobs:
        if piece := _piece(blob.url):
            pieces[piece["whole"]].append((_ordinal(piece["number"]), blob))
        else:
            wholes.append(blob)
    for url, numbered in pieces.items():
        numbered.sort(key=lambda pair: pair[0])
        ordinals, parts = [pair[0] for pair in numbered], tuple(pair[1] for pair in numbered)
        shown = quote_some(urls.basename(part.url) for part in parts)
        if len(parts) == 1 and (ordinals[0] > 1 or not may_join):
            wholes += parts  # It may be a whole archive with an odd name. If not, the scan says so.
        elif not may_join:
            raise PiecesGiven(f"{shown} look like pieces of {urls.public(url)}. Set input.join_parts to true.")
        elif ordinals[0] > 1 or ordinals != list(range(ordinals[0], ordinals[0] + len(parts))):
            raise DataError(f"A piece of {urls.public(url)} is missing: found only {shown}.")
        else:
            size, ranged = sum(part.size for part in parts), all(part.ranged for part in parts)
            wholes.append(Blob(url, size, options=parts[0].options, ranged=ranged, parts=parts))
    return sorted(wholes, key=_source_order)


def looks_like_piece(chunk: Chunk) -> bool:
    return not chunk.blob.parts and bool(_piece(chunk.url))


def _unique_names(blobs: Sequence[Blob], kinds: Sequence[type[InputFormat] | None]) -> list[str]:
    """File names without their format's ending; with folders, endings and numbers only as far as needed."""
    paths = [urls.public(blob.url) for blob in blobs]
    shared = os.path.commonprefix(paths).rpartition("/")[0]  # noqa: RUF071 - commonpath mangles URLs
    relative = [path.removeprefix(shared).lstrip("/") for path in paths]
    endings = [(kind and kind.ending) or ENDS_LIKE_TAR for kind in kinds]
    stems = [ending.sub("", path) for ending, path in zip(endings, relative, strict=True)]
    for names in ([stem.rpartition("/")[2] for stem in stems], stems, relative):
        if max(Counter(names).values(), default=1) == 1:
            return names
    return [f"{path}-{index}" for index, path in enumerate(relative)]
