"""Finds the files behind folders, globs and brace ranges."""

import itertools
import math
import re
import warnings
from collections.abc import Callable, Collection, Sequence

from tarloom.dataset.ownership import Ownership
from tarloom.errors import ConfigError, TarloomWarning
from tarloom.names import is_junk
from tarloom.specs import Limits
from tarloom.storage import urls
from tarloom.storage.blob import Blob, from_listing
from tarloom.storage.clients import connect_for_listing, url_of
from tarloom.storage.folder import Folder
from tarloom.storage.options import Options
from tarloom.storage.read import IsFolder, in_order, stat
from tarloom.storage.retry import NotFound, request
from tarloom.storage.snapshot import snapshot
from tarloom.wording import bullets, plural, printable, quote

_BRACES = re.compile(r"\{(\d{1,18}\.\.\d{1,18}|[^{}]*,[^{}]*)\}")
_GLOB = re.compile(r"[*?\[]")
_MAX_IN_FLIGHT = 8


def expand_braces(path: str, limits: Limits) -> list[str]:
    """Expand `{000..002}` and `{a,b}`. No library tells the count before it expands, which the limit needs."""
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
    wanted: Callable[[str], bool] = lambda url: True,
    output: str | None = None,
    literal: bool = False,
    what: str = "input",
    takes_folder: Callable[[str], bool] = lambda url: False,
) -> list[Blob]:
    """Return each file once, in the order of `paths`. Report all misses at once.

    A folder is searched for `wanted` names, unless the caller takes it as a whole.
    """

    def search(path: str, is_glob: bool) -> list[Blob]:
        blobs = _search(path, options, output, wanted, is_glob)
        return _without_own_output(blobs, Folder(output, options)) if output else blobs

    def resolve(path: str) -> list[Blob] | None:
        is_glob = not literal and bool(_GLOB.search(urls.split_query(path)[0]))
        if not is_glob or urls.scheme(path) != "http":
            try:
                return [stat(path, options)]
            except IsFolder:
                if literal:
                    raise
                return [] if takes_folder(path) else search(path, is_glob=False)
            except NotFound:
                pass
        if is_glob and (blobs := search(path, is_glob=True)):
            return blobs
        return None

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


def _search(url: str, options: Options, output: str | None, wanted: Callable[[str], bool], is_glob: bool) -> list[Blob]:
    fs, path = connect_for_listing(url, options)
    root = urls.parent(_GLOB.split(url)[0] + "x") if is_glob else url
    if output and not is_glob and urls.canonical(root) == urls.canonical(output):
        raise ConfigError(f"{urls.public(url)} is both an input folder and the output. Choose another output.path.")
    excluded = output if output and urls.is_below(output, root) else None
    found = request(lambda: (fs.glob if is_glob else fs.find)(path, detail=True), url, options)

    blobs = []
    for name, info in sorted(found.items()):
        child = url_of(name, root)
        if is_junk(child) or "/.tarloom/" in f"{child}/" or (excluded and urls.is_below(f"{child}/x", excluded)):
            continue
        try:
            if info["type"] == "directory":
                raise IsFolder
            if is_glob or wanted(child):
                # A local listing rounds times, and a web page gives no sizes.
                is_exact = urls.scheme(child) not in ("file", "http")
                blobs.append(from_listing(child, info, options) if is_exact else stat(child, options))
        except IsFolder:
            if is_glob and "**" not in url:
                blobs += _search(child, options, output, wanted, is_glob=False)
    _warn_of_earlier_outputs({url_of(name, root) for name in found if "/.tarloom/claims/" in name}, blobs)
    return blobs


def _without_own_output(blobs: list[Blob], output: Folder) -> list[Blob]:
    """Leave out what tarloom wrote to the output folder, unless the search found nothing else and so meant that."""
    root = urls.canonical(output.url).rstrip("/") + "/"
    paths = [urls.canonical(blob.url) for blob in blobs]
    if not any(path.startswith(root) for path in paths):
        return blobs
    own = {root + name for name in Ownership(output).written_names()}
    return [blob for blob, path in zip(blobs, paths, strict=True) if path not in own] or blobs


def _warn_of_earlier_outputs(claims: Collection[str], blobs: list[Blob]) -> None:
    """Warn if the input takes in another job's shards, which may repeat the chunks beside them."""
    for folder in sorted({claim.partition("/.tarloom/")[0] for claim in claims}):
        if 0 < (count := sum(blob.url.startswith(f"{folder}/") for blob in blobs)) < len(blobs):
            message = f"{printable(urls.public(folder))} is an output of tarloom, and the input takes in its"
            advice = "If that repeats samples, move it away, or give the chunks with a glob."
            warnings.warn(f"{message} {plural(count, 'file')} too. {advice}", TarloomWarning, stacklevel=1)
