"""Finds the files that may be tables, inside the chunks or beside them."""

import glob
import io
import itertools
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from typing import BinaryIO

from tarloom.dataset.manifest import MANIFEST
from tarloom.errors import StorageError
from tarloom.inspection.grouping import Seen
from tarloom.inspection.non_samples import ending_of, may_be_table
from tarloom.inspection.survey import Budget, entries_of, open_start
from tarloom.inspection.words import find_split, split_in
from tarloom.model import Chunk
from tarloom.names import is_junk
from tarloom.sources.base import Source
from tarloom.specs.naming import compile_pattern
from tarloom.specs.tables import split_in_name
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


@dataclass(eq=False)
class TableFile:
    place: str
    """A member's name, or a URL."""
    open: Callable[[], TableSource | None]
    seen: Seen | None = None

    @cached_property
    def source(self) -> TableSource | None:
        return self.open()

    @property
    def split(self) -> str | None:
        return split_in(self.place.rpartition("/")[2])


@dataclass(eq=False)
class Candidate:
    """A possible table: one file, a series of files under a glob, or a file for each split."""

    setting: str
    """`member` or `path`."""
    place: str | list[str]
    files: list[TableFile]
    gives_splits: bool = False
    glob: str | None = None
    """For a file for each split, a place that finds just these files and gives no split."""

    @property
    def name(self) -> str:
        return self.place if isinstance(self.place, str) else ", ".join(self.place)

    @property
    def readable(self) -> list[TableFile]:
        return [file for file in self.files[:_MAX_FILES_READ] if file.source]

    @property
    def members(self) -> list[Seen]:
        return [file.seen for file in self.files if file.seen]

    def divided(self) -> list["Candidate"]:
        """Return a candidate for each file."""
        by_place = defaultdict(list)
        for file in self.files:
            by_place[file.place].append(file)
        is_list = isinstance(self.place, list)
        return [Candidate(self.setting, [place] if is_list else place, own, is_list) for place, own in by_place.items()]

    def without_splits(self) -> list["Candidate"]:
        """Return candidates that read the same files, and leave the samples' splits alone."""
        if not self.gives_splits:
            return [self]
        plain = Candidate(self.setting, self.glob or "", self.files)
        return [plain] if self.glob else plain.divided()


def _glob_of(name: str) -> str:
    """Return the glob for the series that a file such as `19-198.trans.txt` or `part-0001.csv` belongs to."""
    stem, dot, rest = name.rpartition("/")[2].partition(".")
    return re.sub(r"\d+(?:[-_]\d+)*", "*", stem) + dot + re.sub(r"\d{2,}", "*", rest)


def _with_split_as(place: str, text: str) -> str:
    folder, slash, name = place.rpartition("/")
    match = find_split(name)
    return f"{folder}{slash}{name[: match.start()]}{text}{name[match.end() :]}" if match else place


def _fits(pattern: str) -> Callable[[str], object]:
    return compile_pattern(re.sub("[{}]", "*", pattern), "member").fullmatch


def _take_split_sets(setting: str, files: list[TableFile], others: Iterable[str]) -> list[Candidate]:
    """Take the files that are named by split out of the list, in sets whose names are otherwise equal."""
    sets = defaultdict(list)
    for file in files:
        if file.split:
            sets[_with_split_as(file.place, "*")].append(file)
    series = defaultdict(list)
    for pattern in sets:
        series[_glob_of(pattern)].append(pattern)
    found, others = [], [name.lstrip("/") for name in others]
    for pattern in sorted(sets, key=lambda pattern: (len(pattern.rpartition("/")[2]), pattern))[:_MAX_TABLES]:
        own, splits = sets[pattern], {(file.split or "").lower() for file in sets[pattern]}
        is_sharded = len(series[_glob_of(pattern)]) > 1 and ending_of(pattern) not in ("txt", "lst", "list")
        if is_sharded or (len(splits) == 1 and min(splits).startswith("train")):
            continue
        if "train" in splits:
            own = [file for file in own if (file.split or "").lower() != "trainval"]
        places = sorted({file.place for file in own})
        fits = _fits(pattern)
        is_exclusive = len(set(filter(fits, others))) == len(places)
        is_list = all(map(split_in_name, places))  # A job takes the splits from such names by itself.
        if is_list or is_exclusive:
            files[:] = [file for file in files if file not in sets[pattern]]
            place = places if is_list else _with_split_as(places[0], "{split}")
            found.append(Candidate(setting, place, own, True, pattern if is_exclusive and places[1:] else None))
    return found


def _open_range(range_reader: RangeReader, offset: int, size: int) -> BinaryIO:
    return io.BufferedReader(RangeFile(range_reader, offset, size))


def _may_be_table(name: str, size: int) -> bool:
    return size > 0 and may_be_table(name) and not is_junk(name)


def find_in_chunks(
    lone: Iterable[Seen], members: Sequence[Seen], budget: Budget, stack: ExitStack
) -> Iterator[Candidate]:
    """Yield the candidates among the `lone` members of the chunks. Their chunks stay open on `stack`."""
    wanted = [seen for seen in lone if _may_be_table(seen.name, seen.size)]
    listings: dict[Chunk, tuple[Source, dict[str, Entry]]] = {}

    def source_of(seen: Seen) -> TableSource | None:
        if seen.chunk not in listings:
            if len(listings) >= _MAX_CHUNKS_OPENED and not seen.chunk.blob.is_folder:
                return None
            archive = stack.enter_context(open_start(seen.chunk, budget.unpacked))
            names = {each.name for each in wanted if each.chunk is seen.chunk}
            listings[seen.chunk] = archive, _entries_named(archive, names, budget)
        archive, entries = listings[seen.chunk]
        entry = entries.get(seen.name)
        if entry is None or entry.extents:
            return None
        reader = stack.enter_context(archive.reader_of(entry))
        return TableSource(seen.name, printable(seen.name), partial(_open_range, reader, entry.offset, entry.size))

    files = [TableFile(seen.name, partial(source_of, seen), seen) for seen in wanted]
    yield from _take_split_sets("member", files, (seen.name for seen in members))
    series = defaultdict(list)
    for file in files:
        series[f"**/{_glob_of(file.place)}"].append(file)
    candidates = [Candidate("member", pattern, group) for pattern, group in series.items()]
    for candidate in sorted(candidates, key=lambda each: -sum(seen.size for seen in each.members))[:_MAX_TABLES]:
        fits, own = _fits(candidate.name), set(candidate.members)
        is_series = len({seen.name for seen in own}) > 1
        # A glob that also fits the members of samples would take them for tables.
        if is_series and not any(fits(seen.name) and seen not in own for seen in members):
            yield candidate
        else:
            yield from candidate.divided()[:3]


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
    """Yield the candidates in the chunks' folders, and below the folders that were given."""

    def source_of(url: str) -> TableSource | None:
        reader = stack.enter_context(RangeReader(stat(url, options)))
        open_file = partial(_open_range, reader, 0, reader.blob.size)
        return TableSource(urls.basename(url), printable(urls.public(url)), open_file) if reader.blob.ranged else None

    archives = [chunk.blob.url for chunk in chunks if not chunk.blob.is_folder]
    given = [path.rstrip("/") for path in paths if any(urls.is_below(url, path) for url in archives)]
    folders = list(dict.fromkeys([*given, *map(urls.parent, archives)]))[:_MAX_FOLDERS]
    sizes = {url: size for folder in folders for url, size in _listing(folder, options, deep=folder in given).items()}
    tables = sorted(url for url in sizes.keys() - set(archives) if _may_be_table(url, sizes[url]))
    files = [TableFile(urls.public(url), partial(source_of, url)) for url in tables]
    yield from _take_split_sets("path", files, map(urls.public, sizes))
    series = defaultdict(list)
    for file in sorted(files, key=lambda file: file.place.count("/")):
        series[urls.join(urls.parent(file.place), _glob_of(glob.escape(urls.basename(file.place))))].append(file)
    for pattern, group in list(series.items())[:_MAX_TABLES]:
        yield Candidate("path", pattern if len(group) > 1 else group[0].place, group)


def _listing(folder: str, options: Options, *, deep: bool) -> dict[str, int]:
    """Return the size of each file by URL, but for hidden folders and the output of earlier jobs."""
    try:
        # A web server has no reliable listing.
        sizes = {} if urls.scheme(folder) == "http" else Folder(folder, options).sizes(deep=deep)
    except StorageError:  # One may be allowed to read an object, but not to list its neighbours.
        return {}
    outputs = tuple(name.removesuffix(MANIFEST) for name in sizes if name.endswith(f"/{MANIFEST}"))
    kept = (name for name in sizes if not name.startswith(outputs) and not re.search(r"(?:^|/)\.[^/]*/", name))
    return {urls.join(folder, name): sizes[name] for name in kept}
