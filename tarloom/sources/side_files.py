"""Finds the tables and id lists that lie beside the chunks."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from tarloom.errors import StorageError
from tarloom.model import Chunk
from tarloom.names import clean_name
from tarloom.payloads.content import Span
from tarloom.sources.locate import expand_braces, locate
from tarloom.specs import Limits
from tarloom.specs.naming import compile_pattern
from tarloom.storage import signatures, urls
from tarloom.storage.blob import with_stamps
from tarloom.storage.options import Options
from tarloom.storage.retry import NotFound

_BEFORE_ALL_CHUNKS = -(1 << 32)


@dataclass(frozen=True)
class TableFile:
    """A table or an id list: a file in a chunk, or a whole blob."""

    chunk: Chunk
    name: str
    span: Span
    position: int
    """Its place in source order, which orders the rows of several files."""
    groups: dict[str, str] | None
    """What its name gave, such as a split."""
    table: int = -1
    """The number of the pattern or path that found it."""
    id_prefix: str = ""


def side_files(
    path: str, options: Options, what: str, bases: Sequence[str | None] = (None,), *, may_lack: bool = False
) -> list[TableFile]:
    """List the files, sorted. A relative `path` starts at each base, and may hold `{split}`."""
    found: dict[str, TableFile] = {}
    misses: list[StorageError] = []
    for pattern in dict.fromkeys(urls.absolute(path, base) for base in bases):
        paths = expand_braces(pattern.replace("{split}", "*"), Limits())
        try:
            blobs = locate(paths, options, what=what)
        except NotFound as miss:
            misses.append(miss)
            continue
        for blob in with_stamps(blobs):
            name = urls.basename(blob.url)
            groups = _groups(pattern, blob.url) if "{split}" in pattern else None
            found[blob.url] = TableFile(Chunk.of(blob, -1), name, Span(0, blob.size), 0, groups)
    if not found and not may_lack:
        raise misses[0] if misses else NotFound(f"{urls.public(path)} holds no {what}.")
    files = [found[url] for url in sorted(found, key=signatures.sort_key)]
    return [replace(file, position=position) for position, file in enumerate(files, _BEFORE_ALL_CHUNKS)]


def _groups(pattern: str, url: str) -> dict[str, str] | None:
    rules = (compile_pattern(urls.split_query(one)[0], "path") for one in expand_braces(pattern, Limits()))
    matches = (rule.fullmatch(clean_name(urls.split_query(url)[0])) for rule in rules)
    return next((match.groupdict() for match in matches if match), None)
