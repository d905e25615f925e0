"""Finds the files that may be tables, inside the chunks or beside them."""

import glob
import io
import itertools
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import BinaryIO

from tarloom.errors import StorageError
from tarloom.inspection.grouping import Seen
from tarloom.inspection.non_samples import TABLE_ENDINGS, ending_of, is_documentation
from tarloom.inspection.survey import Budget, entries_of, open_start
from tarloom.model import Chunk
from tarloom.names import is_junk
from tarloom.sources.base import Source
from tarloom.specs.naming import compile_pattern
from tarloom.storage import urls
from tarloom.storage.folder import Folder
from tarloom.storage.options import Options
from tarloom.storage.range_reader import RangeFile, RangeReader
from tarloom.storage.read import stat
from tarloom.tables.source import TableSource
from tarloom.tar.entries import Entry
from tarloom.wording import printable

_MAX_TABLES = 12
_MAX_FILES_READ = 40
_MAX_CHUNKS_OPENED = 4
_MAX_FOLDERS = 6


@dataclass
class Candidate:
    """A possible table: one file, or a series of files under a glob."""

    setting: str
    """`member` or `path`."""
    place: str
    sources: Sequence[tuple[str | None, TableSource]]
    """Those of its files that are read, each with the name of the chunk that holds it."""
    members: list[Seen] = field(default_factory=list)


def _glob_of(name: str) -> str:
    """Return the glob for the series that a file such as `19-198.trans.txt` or `part-0001.csv` belongs to."""
    stem, dot, rest = name.rpartition("/")[2].partition(".")
    return re.sub(r"\d+(?:[-_]\d+)*", "*", stem) + dot + re.sub(r"\d{2,}", "*", rest)


def _open_range(range_reader: RangeReader, offset: int, size: int) -> BinaryIO:
    return io.BufferedReader(RangeFile(range_reader, offset, size))


def find_in_chunks(
    lone: Iterable[Seen], members: Sequence[Seen], budget: Budget, stack: ExitStack
) -> Iterator[Candidate]:
    """Yield the candidates among the `lone` members of the chunks. Their chunks stay open on `stack`."""
    series = defaultdict(list)
    for seen in lone:
        if seen.size and ending_of(seen.name) in TABLE_ENDINGS and not is_documentation(seen.name):
            series[_glob_of(seen.name)].append(seen)
    listings: dict[Chunk, tuple[Source, dict[str, Entry]]] = {}

    def source_of(seen: Seen) -> TableSource | None:
        if seen.chunk not in listings:
            if len(listings) >= _MAX_CHUNKS_OPENED:
                return None
            archive = stack.enter_context(open_start(seen.chunk.blob, budget.unpacked))
            names = {each.name for group in series.values() for each in group if each.chunk is seen.chunk}
            listings[seen.chunk] = archive, _entries_named(archive, names, budget)
        archive, entries = listings[seen.chunk]
        entry = entries.get(seen.name)
        if entry is None or entry.extents:
            return None
        return TableSource(
            seen.name, printable(seen.name), partial(_open_range, archive.reader, entry.offset, entry.size)
        )

    for pattern, group in sorted(series.items(), key=lambda item: -sum(s.size for s in item[1]))[:_MAX_TABLES]:
        rule, own = compile_pattern(re.sub("[{}]", "*", f"**/{pattern}"), "member"), set(group)
        is_series = len({seen.name for seen in group}) > 1
        # A glob that also fits the members of samples would take them for tables.
        if is_series and not any(rule.fullmatch(seen.name) and seen not in own for seen in members):
            places = {f"**/{pattern}": group}
        else:
            places = {name: [s for s in group if s.name == name] for name in sorted({s.name for s in group[:3]})}
        for place, files in places.items():
            if sources := [(s.chunk.name, source) for s in files[:_MAX_FILES_READ] if (source := source_of(s))]:
                yield Candidate("member", place, sources, files)


def _entries_named(archive: Source, names: set[str], budget: Budget) -> dict[str, Entry]:
    found = {}
    for entry in itertools.islice(entries_of(archive), budget.members):
        if entry.name in names:
            found[entry.name] = entry
            if len(found) == len(names):
                break
    return found


def find_beside_chunks(
    chunks: Sequence[Chunk], paths: Sequence[str], options: Options, stack: ExitStack
) -> Iterator[Candidate]:
    """Yield the candidates in the chunks' folders, and in the folders that were given."""
    given = [path for path in paths if any(urls.is_below(chunk.blob.url, path) for chunk in chunks)]
    folders = dict.fromkeys([*(path.rstrip("/") for path in given), *(urls.parent(c.blob.url) for c in chunks)])
    series = defaultdict(list)
    for folder in list(folders)[:_MAX_FOLDERS]:
        try:
            # A web server has no reliable listing.
            sizes = {} if urls.scheme(folder) == "http" else Folder(folder, options).sizes()
        except StorageError:  # One may be allowed to read an object, but not to list its neighbours.
            continue
        for name, size in sorted(sizes.items()):
            if size and ending_of(name) in TABLE_ENDINGS and not is_documentation(name) and not is_junk(name):
                series[folder, _glob_of(glob.escape(name))].append(urls.join(folder, name))
    for (folder, pattern), files in list(series.items())[:_MAX_TABLES]:
        sources = []
        for url in files[:_MAX_FILES_READ]:
            range_reader = stack.enter_context(RangeReader(stat(url, options)))
            if range_reader.blob.ranged:
                open_file = partial(_open_range, range_reader, 0, range_reader.blob.size)
                sources.append((None, TableSource(urls.basename(url), printable(urls.public(url)), open_file)))
        if sources:
            place = urls.join(folder, pattern) if len(files) > 1 else files[0]
            yield Candidate("path", urls.public(place), sources)
