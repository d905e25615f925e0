"""Pairs series whose paths differ in shape, by the pieces that vary, and writes a rule for each under its field."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tarloom.inspection.evidence import MAX_NUMBERED_FIELDS, type_of
from tarloom.inspection.grouping import Seen
from tarloom.inspection.non_samples import is_document
from tarloom.inspection.series import SPLIT_MARK, Cell, Series, find_series, overlap
from tarloom.inspection.templates import ID_GROUPS
from tarloom.inspection.words import SPLIT_WORD, is_short_number
from tarloom.specs import NamingSpec
from tarloom.tables.columns import unique_name

_MAX_SERIES = 40
_MAX_KEY_SLOTS = 4
_MAX_MAIN_PARTS = 6
_SPLIT = -1
"""The number of the split among the pieces of an id."""


class Alignment(NamedTuple):
    """One rule, as regexes and if possible as patterns. The caller must check that those give the same samples."""

    regex: NamingSpec
    pattern: NamingSpec | None
    has_own_endings: bool
    """Whether the file names of each series end in their own way."""


@dataclass(frozen=True, eq=False)
class _Part:
    """A series as a part of samples."""

    series: Series
    slots: list[int]
    """The places that hold the id."""
    cells: list[Cell]
    is_numbered: bool = False
    """Whether a sample has several of its files, which the last slot numbers."""

    @property
    def keys(self) -> list[tuple[str, ...]]:
        return self.series.keys(self.slots)

    @property
    def places(self) -> dict[int, int]:
        """The place of each piece of the id, by its number."""
        marked = [at for at, cell in enumerate(self.cells) if SPLIT_MARK in cell.prefix]
        return dict(enumerate(self.slots)) | ({_SPLIT: marked[0]} if self.series.has_split else {})


def alignments(members: Sequence[Seen]) -> Iterator[Alignment]:
    """Yield a rule for each length of id at which some series pair up."""
    done = []
    for strips_numbers in (False, True):
        found = find_series(members, strips_numbers=strips_numbers)[:_MAX_SERIES]
        for count in range(_MAX_KEY_SLOTS, 0, -1):
            parts = _paired_parts(found, count)
            # Numbered files make one sample only beside a file that is not numbered. Else they pair by their numbers.
            is_anchored = not all(part.is_numbered or part.series.is_step for part in parts)
            if is_anchored and (alignment := _align(parts, found)) and alignment not in done:
                done.append(alignment)
                yield alignment


def _as_parts(series: Series, count: int) -> Iterator[_Part]:
    """Yield the series with its last `count` slots as the id, with its first, or with all but one that counts files."""
    if len(series.slots) < count:
        return
    splits = [path.split for path in series.paths]
    for slots in (series.slots[-count:], series.slots[:count])[: 1 + (len(series.slots) > count)]:
        if len(set(zip(series.keys(slots), splits, strict=True))) == len(splits):
            yield _Part(series, slots, series.cells)
    numbers = {number for (number,) in series.keys(series.slots[-1:])}
    if len(series.slots) == count + 1 and len(numbers) <= MAX_NUMBERED_FIELDS and all(map(is_short_number, numbers)):
        yield _Part(series, series.slots[:-1], series.cells, is_numbered=True)


def _paired_parts(found: list[Series], count: int) -> list[_Part]:
    """Return one of the largest series and those that pair with it, such that the most files pair up."""
    keys = {part: set(part.keys) for series in found for part in _as_parts(series, count)}
    choices = []
    for main in list(keys)[:_MAX_MAIN_PARTS]:
        shared = {part: len(keys[main] & own) for part, own in keys.items() if overlap(keys[main], own)}
        parts = {main.series: main}
        for part in sorted(shared, key=lambda part: -shared[part]):
            parts.setdefault(part.series, part)
        if len(parts) > 1:
            choices.append((sum(map(shared.__getitem__, parts.values())), list(parts.values())))
    return _with_shared_affixes_in_id(max(choices, key=lambda choice: choice[0])[1]) if choices else []


def _with_shared_affixes_in_id(parts: list[_Part]) -> list[_Part]:
    """Where every series has `scan_7`, the id is `scan_7`, not `7`."""
    cells = [list(part.cells) for part in parts]
    for places in zip(*(part.slots for part in parts), strict=True):
        for affix in ("prefix", "suffix"):
            if len({getattr(own[at], affix) for own, at in zip(cells, places, strict=True)}) == 1:
                for own, at in zip(cells, places, strict=True):
                    own[at] = own[at]._replace(**{affix: ""})
    return [replace(part, cells=own) for part, own in zip(parts, cells, strict=True)]


def _splits_in_id(parts: list[_Part]) -> set[str] | None:
    """Return the splits that must be part of their ids, or None if no choice keeps the samples apart."""
    splits_by_key = defaultdict(set)
    for part in parts:
        for key, path in zip(part.keys, part.series.paths, strict=True):
            splits_by_key[key].add(path.split)
    splits = {split for own in splits_by_key.values() for split in own} - {""}
    if all(part.series.has_split for part in parts):
        return splits
    if all(len(own - {""}) < 2 for own in splits_by_key.values()):
        return set()
    # Only some splits have the series that lies outside them, such as masks for the test images.
    shared = {split for own in splits_by_key.values() if "" in own for split in own} - {""}
    return splits - shared if len(shared) == 1 else None


def _id_groups(parts: list[_Part], has_split: bool) -> dict[int, str] | None:
    """Give each piece of the id its group. Neighbours share one if every series has only a slash between them."""

    def touch(part: _Part, first: int, second: int) -> bool:
        places = part.places
        if first not in places or second not in places or places[first] + 1 != places[second]:
            return False
        before, after = part.cells[places[first]], part.cells[places[second]]
        return not before.suffix and before.prefix in (SPLIT_MARK, before.prefix * before.varies) and not after.prefix

    pieces = [*([_SPLIT] if has_split else []), *range(len(parts[0].slots))]
    cuts = [not all(touch(part, *pair) for part in parts) for pair in itertools.pairwise(pieces)]
    numbers = list(itertools.accumulate(cuts, initial=0))
    if numbers[-1] >= len(ID_GROUPS):
        return None
    groups = dict(zip(pieces, numbers, strict=True))
    if has_split and groups[0]:  # Every rule needs the group `id`, and a series may lack the split.
        groups = {piece: (number - 1) % (numbers[-1] + 1) for piece, number in groups.items()}
    return {piece: ID_GROUPS[number] for piece, number in groups.items()}


def _align(parts: list[_Part], found: list[Series]) -> Alignment | None:
    in_id = _splits_in_id(parts)
    groups = None if in_id is None else _id_groups(parts, bool(in_id))
    if in_id is None or groups is None:
        return None
    splits = {path.split for series in found for path in series.paths} - {""}
    is_plain = all(re.fullmatch(SPLIT_WORD, split) for split in splits)
    split = f"(?P<split>{_any_of(splits)})"
    if in_id and (outside := {path.split for part in parts for path in part.series.paths} - in_id - {""}):
        split = f"(?P<split>{_any_of(outside)}|(?P<{groups.pop(_SPLIT)}>{_any_of(in_id)}))"
    fields = _field_names(parts)
    regexes = {field: [_regex(part, groups, split)] for field, part in zip(fields, parts, strict=True)}
    paired = {part.series for part in parts}
    for series in found:
        # Such as test images that lie elsewhere: they are samples that lack the other fields.
        kin = [field for field, part in zip(fields, parts, strict=True) if _type(part.series) == _type(series)]
        if kin and series not in paired and not is_document(series.paths[0].seen.name):
            body = _regex(_Part(series, [], series.cells), {}, f"(?P<split>{_any_of(splits)})")
            stem, dot, ext = body.rpartition(r"\.(?i:")
            regexes[kin[0]].append(f"(?P<id>{stem}){dot}{ext}" if dot else f"(?P<id>{body})")
    patterns = {field: [_pattern(part, groups)] for field, part in zip(fields, parts, strict=True)}
    can_be_pattern = is_plain and not in_id and not re.search("[{}*]", "".join(_literals(parts)))
    endings = {(cell.suffix if cell.varies else cell.prefix) for part in parts for cell in part.cells[-1:]}
    return Alignment(
        NamingSpec(regex=regexes), NamingSpec(pattern=patterns) if can_be_pattern else None, len(endings) == len(parts)
    )


def _type(series: Series) -> str:
    return type_of(series.paths[0].ext)


def _any_of(texts: set[str]) -> str:
    return "|".join(map(re.escape, sorted(texts, key=lambda text: (-len(text), text))))


def _literals(parts: list[_Part]) -> Iterator[str]:
    for part in parts:
        yield from (cell.prefix + cell.suffix for cell in part.cells)
        yield from {path.ext for path in part.series.paths}


def _regex(part: _Part, groups: dict[int, str], split: str) -> str:
    places, texts = part.places, []
    group_at = {at: groups[piece] for piece, at in places.items() if piece in groups}
    for at, cell in enumerate(part.cells):
        prefix, suffix = re.escape(cell.prefix), re.escape(cell.suffix)
        core = "[^/]+" * cell.varies
        if at == places.get(_SPLIT):
            (prefix, _, suffix), core = prefix.partition(SPLIT_MARK), split
        elif part.is_numbered and at == part.series.slots[-1]:
            core = r"(?P<field>\d+)"
        if group := group_at.get(at):
            core = f"(?P<{group}>" * (group_at.get(at - 1) != group) + core + ")" * (group_at.get(at + 1) != group)
        texts.append(prefix + core + suffix)
    exts = {path.ext for path in part.series.paths}
    ending = "" if exts == {""} else rf"\.(?i:{_any_of(exts)})"
    return "/".join(texts).replace(SPLIT_MARK, "[A-Za-z]+") + ending


def _pattern(part: _Part, groups: dict[int, str]) -> str:
    group_at = {at: groups[piece] for piece, at in enumerate(part.slots)}
    texts = []
    for at, cell in enumerate(part.cells):
        is_number = part.is_numbered and at == part.series.slots[-1]
        core = f"{{{group_at[at]}}}" if at in group_at else "{field}" if is_number else "*" * cell.varies
        texts.append(cell.prefix + core + cell.suffix)
    endings = {path.seen.name[-len(path.ext) - 1 :] if path.ext else "" for path in part.series.paths}
    text = re.sub(r"\{id\}(?:/\{id\})+", "{id}", "/".join(texts)) + (min(endings) if len(endings) == 1 else ".{ext}")
    return text.replace(SPLIT_MARK, "{split}", 1).replace(SPLIT_MARK, "*")


def _field_names(parts: list[_Part]) -> list[str]:
    """Name each part by a folder or an affix that sets it apart, else by its type."""
    texts = [[text for cell in part.series.cells for text in (cell.prefix, cell.suffix)] for part in parts]
    words = [["_".join(re.findall(r"[^\W_]+", text.lower())) for text in own] for own in texts]
    common = set.intersection(*map(set, words)) | {""}
    choices = [list(dict.fromkeys(word for word in own if word not in common)) for own in words]
    uses = Counter(word for own in choices for word in own)
    names: list[str] = []
    for part, own in zip(parts, choices, strict=True):
        name = next((word for word in own if uses[word] == 1 and not word.isdigit()), "_".join(own))
        fallback = re.sub(r"\W+", "_", _type(part.series)) or "bin"
        names.append(unique_name(name or fallback, {*names, "id", "split"}))
    return names
