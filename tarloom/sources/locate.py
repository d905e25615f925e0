"""Finds the files behind folders, globs and brace ranges."""

import contextlib
import itertools
import math
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from typing import Any

from tarloom.dataset.ownership import Ownership
from tarloom.errors import ConfigError, DataError
from tarloom.names import is_junk
from tarloom.sources.tree import Tree, glob_local
from tarloom.specs import Limits
from tarloom.storage import urls
from tarloom.storage.blob import Blob, from_listing
from tarloom.storage.clients import connect_for_listing, url_of
from tarloom.storage.folder import Folder
from tarloom.storage.options import Options
from tarloom.storage.read import IsFolder, in_order, stat
from tarloom.storage.retry import NotFound, request, storage_errors
from tarloom.storage.snapshot import snapshot
from tarloom.wording import bullets, plural, printable, quote

_BRACES = re.compile(r"\{(\d{1,18}\.\.\d{1,18}|[^{}]*,[^{}]*)\}")
_GLOB = re.compile(r"[*?\[]")
_MAX_IN_FLIGHT = 8
_LIST_SEPARATOR = re.compile(r"::(?![0-9a-fA-F:.]*(?:%\w+)?\](?:[:/]|$))")  # Not that of an IPv6 address.
# fsspec's file systems that take another as their target.
_CACHES = frozenset(("blockcache", "cached", "filecache", "simplecache"))
_CONTAINERS = frozenset(("dask", "dir", "libarchive", "reference", "tar", "zip"))


def split_lists(path: str) -> list[str]:
    """Split at `::`, as webdataset does. fsspec's chains, such as `simplecache::s3://...`, stay whole."""
    if "::" not in path or os.path.exists(path):
        return [path]
    lists, chain = [], ""
    for part in _LIST_SEPARATOR.split(path):
        protocol, mark, _ = part.partition("://")
        if protocol in _CACHES or (mark and protocol in _CONTAINERS):
            chain += f"{part}::"
        elif part:
            lists.append(chain + part)
            chain = ""
    return [*lists, chain.removesuffix("::")] if chain else lists


def expand_braces(path: str, limits: Limits) -> list[str]:
    """Expand `a::b`, `{000..002}` and `{a,b}`."""
    return [expanded for one in split_lists(path) for expanded in _expand_braces(one, limits)]


def _expand_braces(path: str, limits: Limits) -> list[str]:
    """No library tells the count before it expands, which the limit needs."""
    pieces = _BRACES.split(path)
    choices: list[Sequence[int | str]] = []
    widths = []
    for number, piece in enumerate(pieces):
        first, dots, last = piece.partition("..")
        if number % 2 and dots and "," not in piece:
            step = 1 if int(first) <= int(last) else -1
            choices.append(range(int(first), int(last) + step, step))
            is_padded = any(len(end) > 1 and end[0] == "0" for end in (first, last))
            widths.append(max(len(first), len(last)) if is_padded else 0)
        else:
            choices.append(piece.split(",") if number % 2 else [piece])
            widths.append(0)
    count = math.prod(map(len, choices))
    if count > limits.brace_expansion:
        raise ConfigError(
            f"{quote(urls.public(path))} stands for {count:,} paths. If that is right, raise limits.brace_expansion."
        )
    return [
        "".join(str(part).zfill(width) for part, width in zip(parts, widths, strict=True))
        for parts in itertools.product(*choices)
    ]


@snapshot()
def locate(
    paths: Sequence[str],
    options: Options,
    *,
    output: str | None = None,
    literal: bool = False,
    what: str = "input",
    search: Callable[[str, bool], list[Blob] | None] | None = None,
) -> list[Blob]:
    """Return each file once, in the order of `paths`. Report all misses at once.

    `search` is given each folder or glob, and whether it is a glob. By default, all their files are taken.
    """

    def search_all(path: str, is_glob: bool) -> list[Blob] | None:
        if is_glob:
            return search_glob(path, options, output) or None
        tree = Tree.of(path, options, output)
        return blobs_in(tree, tree.names, output)

    def resolve(path: str) -> list[Blob] | None:
        is_glob = not literal and bool(_GLOB.search(urls.split_query(path)[0]))
        if not is_glob or urls.scheme(path) != "http":
            try:
                return [stat(path, options)]
            except IsFolder:
                if literal:
                    raise
                return (search or search_all)(path, False)
            except NotFound:
                pass
        return (search or search_all)(path, True) if is_glob else None

    are_local = all(map(urls.is_local, paths))
    results = list(map(resolve, paths) if are_local else in_order(resolve, paths, _MAX_IN_FLIGHT))
    missing = [path for path, blobs in zip(paths, results, strict=True) if blobs is None]
    if missing:
        lines = [printable(urls.public(path)) + ("" if urls.is_local(path) else " (404)") for path in missing]
        raise NotFound(f"{plural(len(missing), what)} not found:{bullets(lines)}")
    unique: dict[str, Blob] = {}
    for blob in itertools.chain.from_iterable(filter(None, results)):
        unique.setdefault(urls.canonical(blob.url), blob)
    return list(unique.values())


def fixed_folder(path: str) -> str:
    """Return the last folder that a path spells out before any glob or braces."""
    path, query = urls.split_query(path)
    return urls.parent(_GLOB.split(_BRACES.split(path)[0])[0] + "x") + query


def blobs_in(tree: Tree, names: Iterable[str], output: str | None) -> list[Blob]:
    """Return these files of a folder, but for junk."""
    blobs = []
    for name in itertools.filterfalse(is_junk, names):
        with contextlib.suppress(IsFolder):
            blobs.append(tree.blob(name))
    _refuse_earlier_outputs(tree.outputs, blobs)
    return _without_own_output(blobs, Folder(output, tree.options)) if output else blobs


def search_glob(
    url: str, options: Options, output: str | None, wanted: Callable[[str], bool] = lambda name: True
) -> list[Blob]:
    """Return the files that a glob matches, and the `wanted` ones in the folders that it matches."""
    root = urls.parent(_GLOB.split(url)[0] + "x")
    excluded = output if output and urls.is_below(output, root) else None
    found, outputs = _matches(url, options, output)

    blobs = []
    for name, info in sorted(found.items()):
        child = url_of(name, root)
        if is_junk(child) or "/.tarloom/" in f"{child}/" or (excluded and urls.is_below(f"{child}/x", excluded)):
            continue
        try:
            if info.get("type") == "directory":
                raise IsFolder
            # A local listing rounds times, and a web page gives no sizes.
            is_exact = urls.scheme(child) not in ("file", "http")
            blobs.append(from_listing(child, info, options) if is_exact else stat(child, options))
        except IsFolder:
            if "**" not in url:
                tree = Tree.of(child, options, output, top=root)
                blobs += blobs_in(tree, filter(wanted, tree.names), None)
    claims = (url_of(name, root) for name in found if "/.tarloom/claims/" in name)
    _refuse_earlier_outputs(outputs.union(claim.partition("/.tarloom/")[0] for claim in claims) - {output}, blobs)
    return _without_own_output(blobs, Folder(output, options)) if output else blobs


def _matches(url: str, options: Options, output: str | None) -> tuple[dict[str, dict[str, Any]], set[str]]:
    """Return what the listing says of each match of a glob, and the outputs of tarloom that it is known to cross."""
    if urls.is_local(url):
        with storage_errors(url, {}):
            paths, outputs = glob_local(url, output)
        return {path: {} for path in paths}, outputs
    fs, path = connect_for_listing(url, options)
    return request(lambda: fs.glob(path, detail=True), url, options), set()


def files_named(paths: Sequence[str], options: Options, ending: str) -> Iterator[str]:
    """Yield the files with this ending that folders and globs stand for, with nothing left out."""
    found: list[str] = []

    def note(path: str, is_glob: bool) -> list[Blob]:
        matches = _matches(path, options, None)[0] if is_glob else {}
        root = fixed_folder(path)
        places = {url_of(name, root): info.get("type") == "directory" for name, info in matches.items()}
        for url, is_folder in places.items() if is_glob else [(path, True)]:
            if is_folder or (urls.is_local(url) and os.path.isdir(url)):
                found.extend(urls.file_below(url, name) for name in Tree.of(url, options).names)
            else:
                found.append(url)
        return []

    locate(paths, options, search=note)
    return (url for url in found if urls.basename(url).endswith(ending))


def _without_own_output(blobs: list[Blob], output: Folder) -> list[Blob]:
    """Leave out what tarloom wrote to the output folder, unless the search found nothing else and so meant that."""
    root = urls.canonical(output.url).rstrip("/") + "/"
    paths = [urls.canonical(blob.url) for blob in blobs]
    if not any(path.startswith(root) for path in paths):
        return blobs
    own = {root + name for name in Ownership(output).written_names()}
    return [blob for blob, path in zip(blobs, paths, strict=True) if path not in own] or blobs


def _refuse_earlier_outputs(folders: Collection[str], blobs: list[Blob]) -> None:
    """Stop if a search finds another job's shards among other files, from which that job may have made them."""
    prefixes = tuple(f"{folder}/" for folder in folders)
    inside = [blob.url for blob in blobs if blob.url.startswith(prefixes)]
    if 0 < len(inside) < len(blobs):
        folder = next(prefix for prefix in sorted(prefixes) if inside[0].startswith(prefix))
        raise DataError(
            f"{printable(urls.public(folder))} is an output of tarloom, and may repeat the samples of the files "
            "beside it. To leave it out, give those with a glob. To read both, also give it as an input of its own."
        )
