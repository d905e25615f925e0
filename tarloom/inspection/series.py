"""Sorts names into series: files whose paths have one shape, such as `scenes/*/*/bands.png`."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

from tarloom.inspection.evidence import type_of
from tarloom.inspection.grouping import Seen
from tarloom.inspection.templates import stem_of
from tarloom.inspection.words import find_split, is_clear_role, is_role, is_sensor, mask_digits, words_in
from tarloom.names import extension

SPLIT_MARK = "\0"
"""Stands for the split within a path. No name holds it."""
_MAX_ROLES = 24
_MAX_DEPTH = 12
_MAX_STEPS = 4
_Key = TypeVar("_Key")
_WORD, _ANY_WORD, _GAP = r"[A-Za-z\0][A-Za-z0-9\0]*", r"[A-Za-z0-9\0]+", "[-_. ]+"


class Path(NamedTuple):
    """A member's folders and stem, with the split taken out."""

    seen: Seen
    parts: tuple[str, ...]
    ext: str
    split: str


class Cell(NamedTuple):
    """What the paths of a series have in common in one folder, or in their stems."""

    prefix: str
    varies: bool = False
    suffix: str = ""

    def core(self, part: str) -> str:
        return part[len(self.prefix) : len(part) - len(self.suffix)]


@dataclass(eq=False)
class Series:
    paths: list[Path]
    strips_numbers: bool
    """Whether a number that ends every name, as in `case_7_0000`, is taken for no part of the id."""
    is_step: bool = False
    """Whether only such a number sets it apart from another series."""

    @cached_property
    def cells(self) -> list[Cell]:
        columns = zip(*(path.parts for path in self.paths), strict=True)
        return [_common_cell(set(column), self.strips_numbers) for column in columns]

    @cached_property
    def slots(self) -> list[int]:
        """The places of the cells that vary."""
        return [at for at, cell in enumerate(self.cells) if cell.varies]

    @property
    def has_split(self) -> bool:
        return bool(self.paths[0].split)

    def keys(self, slots: Sequence[int]) -> list[tuple[str, ...]]:
        return [tuple(self.cells[at].core(path.parts[at]) for at in slots) for path in self.paths]


def find_series(members: Sequence[Seen], *, strips_numbers: bool) -> list[Series]:
    """Return the series, the largest first."""
    paths = [_path(seen, masks_split=True) for seen in members]
    if len({path.split for path in paths} - {""}) < 2:
        paths = [_path(seen, masks_split=False) for seen in members]

    def shape(path: Path) -> Hashable:
        marked = next(((at, part) for at, part in enumerate(path.parts[:-1]) if SPLIT_MARK in part), None)
        return len(path.parts), type_of(path.ext), marked

    shapes = (Series(each, strips_numbers) for each in _grouped(paths, shape).values())
    found = [series for each in shapes if len(each.cells) <= _MAX_DEPTH for series in _by_role(each)]
    return sorted(found, key=lambda series: -len(series.paths))


def overlap(first: Iterable[Hashable], second: Iterable[Hashable]) -> bool:
    """Whether most keys of the smaller set are in the larger."""
    small, large = sorted((set(first), set(second)), key=len)
    return len(small & large) >= max(2, len(small) / 2)


def _grouped(paths: Iterable[Path], key: Callable[[Path], _Key]) -> dict[_Key, list[Path]]:
    groups = defaultdict(list)
    for path in paths:
        groups[key(path)].append(path)
    return groups


def _path(seen: Seen, *, masks_split: bool) -> Path:
    folders, stem, split = seen.name.split("/")[:-1], stem_of(seen.name), ""
    for at, folder in enumerate(folders if masks_split else ()):
        if match := find_split(folder):
            split, folders[at] = match[0], f"{folder[: match.start()]}{SPLIT_MARK}{folder[match.end() :]}"
            if again := find_split(stem):
                stem = f"{stem[: again.start()]}{SPLIT_MARK}{stem[again.end() :]}"
            break
    return Path(seen, (*folders, stem), extension(seen.name), split)


def _common_cell(values: set[str], strips_numbers: bool) -> Cell:
    """Return the whole words with which all the values start and end."""
    if len(values) == 1:
        return Cell(min(values))
    start = os.path.commonprefix(list(values))  # noqa: RUF071 - these are no paths
    prefix = re.match(f"(?:{_WORD}{_GAP})*", start)[0]  # type: ignore[index]
    if (letters := re.match("[A-Za-z]+", start[len(prefix) :])) and all(
        value[len(prefix) + letters.end() :][:1].isdigit() for value in values
    ):
        prefix += letters[0]
    rests = [value[len(prefix) :] for value in values]
    end = os.path.commonprefix([rest[::-1] for rest in rests])[::-1]  # noqa: RUF071
    word = _ANY_WORD if strips_numbers else _WORD
    endings = (end[at:] for at in range(len(end)))
    suffix = next((ending for ending in endings if _is_suffix(ending, word, rests)), "")
    if any(len(rest) == len(suffix) for rest in rests):
        return Cell("", varies=True)
    return Cell(prefix, True, suffix)


def _is_suffix(ending: str, word: str, values: list[str]) -> bool:
    if re.fullmatch(f"(?:{_GAP}{word})+", ending):
        return True
    is_worded = re.fullmatch(f"{_WORD}(?:{_GAP}{word})*", ending)
    return bool(is_worded) and all(value.removesuffix(ending)[-1:].isdigit() for value in values)


def _last_word(path: Path) -> str:
    """Return the word that ends a stem, as in `7_mask` or `7L`, or the stem if it is one word."""
    last = re.split(_GAP, path.parts[-1])[-1]
    return last.lstrip("0123456789")


def _by_role(series: Series) -> Iterator[Series]:
    """Divide a series by each extension, last word or folder that tells the parts of a sample apart."""
    divisions: list[Callable[[Path], str]] = [_last_word, lambda path: path.ext]
    divisions += [lambda path, at=at: path.parts[at] for at in series.slots]
    for number, division in enumerate(divisions):
        groups = _grouped(series.paths, division)
        if not 1 < len(groups) <= _MAX_ROLES:
            continue
        parts = [Series(paths, series.strips_numbers) for paths in groups.values()]
        are_named_so = (number < 2 or _are_roles(list(groups))) and _are_words(list(groups))
        if (are_named_so and _share_keys(parts)) or (number == 2 and _share_folders(parts)):
            yield from itertools.chain.from_iterable(map(_by_role, parts))
            return
    yield from _by_step(series) if series.strips_numbers else [series]


def _by_step(series: Series) -> list[Series]:
    """Divide a series in which every id has the same few numbers at its end, as in `7_10.png` and `7_11.png`."""
    groups = _grouped(series.paths, lambda path: re.split(_GAP, path.parts[-1])[-1])
    steps = [Series(paths, strips_numbers=True, is_step=True) for paths in groups.values()]
    if not (1 < len(steps) <= _MAX_STEPS and all(map(str.isdigit, groups))):
        return [series]
    keys = {frozenset(step.keys(step.slots)) for step in steps}
    return steps if len(keys) == 1 and all(step.cells[-1].suffix for step in steps) else [series]


def _are_words(names: list[str]) -> bool:
    return len(set(map(mask_digits, names))) > 1 or all(map(is_sensor, names))


def _are_roles(names: list[str]) -> bool:
    words = list(map(words_in, names))
    common = set.intersection(*words)
    if any(map(is_clear_role, common)):
        return True  # Views, as in `images.top` and `images.wrist`.
    return all(map(is_sensor, names)) or 3 * sum(any(map(is_role, own - common)) for own in words) >= len(names)


def _share_keys(parts: list[Series]) -> bool:
    largest = sorted((part for part in parts if part.slots), key=lambda part: -len(part.paths))[:4]
    for first, second in itertools.combinations(largest, 2):
        count = min(len(first.slots), len(second.slots))
        if overlap(first.keys(first.slots[-count:]), second.keys(second.slots[-count:])):
            return True
    if parts[0].strips_numbers:  # A number may end every name in one part, and vary in another.
        return _share_keys([Series(part.paths, strips_numbers=False) for part in parts])
    return _share_folders(parts)


def _share_folders(parts: list[Series]) -> bool:
    """Whether a few trees have the same folders, each with one file, as `a/7/x/1.tif` and `b/7/y/2.tif` do."""
    if len(parts) > _MAX_STEPS or not all(part.slots and part.slots[0] < len(part.cells) - 1 for part in parts):
        return False
    folders = [part.keys(part.slots[:1]) for part in parts]
    return all(len(set(own)) == len(own) and overlap(own, folders[0]) for own in folders)
