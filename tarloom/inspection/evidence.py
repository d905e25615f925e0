"""Judges whether the files that a rule puts into one sample belong together, or only happen to share a name.

`cat/1.jpg` and `dog/1.jpg` look just like `left/1.png` and `right/1.png`, so a rule needs evidence.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from statistics import median

from tarloom.fields.registry import suggested_type
from tarloom.inspection.grouping import Grouping, Named
from tarloom.inspection.templates import FieldPosition, stem_of
from tarloom.inspection.words import (
    is_clear_role,
    is_portion,
    is_role,
    is_sensor,
    is_short_number,
    is_split_name,
    mask_digits,
    words_in,
)

_MAX_FIELDS = 64
MAX_NUMBERED_FIELDS = 16
_DENSE = 0.9


@dataclass(frozen=True)
class Evidence:
    is_convincing: bool
    reason: str
    is_certain: bool = False
    """Whether no other reading is worth showing."""


def density(grouping: Grouping) -> float:
    """Return how complete the samples are, from 0 to 1, counting only fields that are ever paired."""
    ids = {named.id for field in grouping.paired for named in grouping.fields[field]}
    filled = sum(len(grouping.fields[field]) for field in grouping.paired)
    return filled / (len(ids) * len(grouping.paired)) if ids else 0.0


def numbered_fields(grouping: Grouping) -> set[str]:
    """Return the fields that count a sample's files from 0 or 1, as `0.jpg` and `1.jpg` do."""
    if len(grouping.fields) > _MAX_FIELDS:
        return set()
    forms = Counter(map(mask_digits, grouping.fields))
    digits = {field: re.findall("[0-9]+", field.rpartition(".")[0] or field) for field in grouping.fields}
    numbers = {field: int(own[0]) for field, own in digits.items() if len(own) == 1 and is_short_number(own[0])}
    numbered = {field for field in numbers if forms[mask_digits(field)] > 1}
    runs = [{numbers[field] for field in numbered & sample.keys()} for sample in grouping.samples.values()]
    are_whole = [min(run) <= 1 and max(run) - min(run) + 1 == len(run) for run in runs if run]
    return numbered if sum(are_whole) >= _DENSE * len(are_whole) else set()


def _has_anchor(grouping: Grouping, numbered: set[str]) -> bool:
    """Whether numbered files come with one that is not, as `7.json` is. A few long runs are rather classes."""
    samples = [sample for sample in grouping.samples.values() if not numbered.isdisjoint(sample)]
    forms = Counter(map(mask_digits, grouping.fields))
    anchors = {field for field in grouping.fields if forms[mask_digits(field)] == 1}
    anchored = sum(not anchors.isdisjoint(sample) for sample in samples)
    return bool(samples) and anchored >= max(_DENSE * len(samples), len(numbered) / 2, 2)


def has_dots_in_ids(grouping: Grouping) -> bool:
    """Whether the first dot lies within the id, as in `v1.2.wav`, so that pieces of ids pass for fields."""
    dotted = {field: len(members) for field, members in grouping.fields.items() if members[0].ext != field}
    if sum(dotted.values()) < sum(map(len, grouping.fields.values())) / 4:
        return False
    numbered = numbered_fields(grouping)
    if _has_anchor(grouping, numbered):
        return False
    recur = len(grouping.samples) >= 2 * len(dotted) and (bool(numbered) or density(grouping) >= _DENSE)
    numeric = sum(field[0].isdigit() for field in dotted)
    return not recur and (numeric > len(dotted) / 2 or len(dotted) > max(8, sum(dotted.values()) / 4))


def judge(
    grouping: Grouping, position: FieldPosition | None, *, numbers: Collection[int], is_whole: bool
) -> Evidence | None:
    """Return the evidence for a rule, or None if the rule is implausible.

    `position` says where a file name holds the field; it is None if the rule pairs files across folders or chunks.
    `numbers` are the numbers in all member names.
    """
    if any(len(_common_types(grouping.fields[field], by_type=True)) > 1 for field in grouping.paired):
        return None
    if _mixes_splits(grouping) or (position is None and _has_portion_as_field(grouping)):
        return None
    numbered, fallback = numbered_fields(grouping), None
    if not all(map(is_sensor, numbered)):
        if _has_anchor(grouping, numbered):
            return Evidence(True, "each id has some numbered files, and one that they belong to")
        end_names = all(stem_of(grouping.fields[field][0].seen.name).lower().endswith(field) for field in numbered)
        if numbered >= grouping.paired.keys() and end_names:
            if len(set(map(mask_digits, numbered))) > 1:
                return None  # With `7.png` and `7_mask.png`, the number belongs to the id.
            if len(grouping.samples) >= 2 * len(numbered):
                fallback = Evidence(False, "each id has a few numbered files")
            if density(grouping) < _DENSE:
                return fallback  # They may as well be several takes or crops, each a sample.
    return _judge_kinds(grouping, position, numbers, is_whole) or fallback


def _mixes_splits(grouping: Grouping) -> bool:
    """Whether most samples have files in the folders of several splits."""

    def split_of(named: Named) -> str:
        # The start is enough, since `val` and `validation` are one split.
        return next(filter(is_split_name, named.seen.name.split("/")[:-1]), "")[:3].lower()

    mixed = sum(len(set(map(split_of, sample.values())) - {""}) > 1 for sample in grouping.samples.values())
    return 2 * mixed > len(grouping.samples)


def _has_portion_as_field(grouping: Grouping) -> bool:
    """Whether a field is a folder such as `chunk-000`, of whose series no sample has a second one."""
    portions = {
        field
        for field, members in grouping.fields.items()
        if field in members[0].seen.name.lower().split("/")[:-1]
        and re.search(r"\d\d", field)
        and is_portion(field)
        and not any(map(is_role, words_in(field)))
    }
    return bool(portions) and all(len(portions & sample.keys()) < 2 for sample in grouping.samples.values())


def _judge_kinds(
    grouping: Grouping, position: FieldPosition | None, numbers: Collection[int], is_whole: bool
) -> Evidence | None:
    kinds = _group_by_kind(grouping)
    shared = [id for id, sample in grouping.samples.items() if len(kinds.keys() & map(_kind, sample.values())) > 1]
    if not shared or _are_no_fields(kinds, shared, position):
        return None
    filled = sum(len({named.id for named in members}) for members in kinds.values())
    completeness = filled / (len({named.id for members in kinds.values() for named in members}) * len(kinds))
    is_dense = completeness >= _DENSE
    if position == "after folder name" and completeness > 0.6:
        return Evidence(True, "each folder holds the same set of files, named after it", is_certain=True)
    if len(shared) < 2 and len(grouping.samples) > 1:
        return None

    min_types = max(2, len(kinds) / 3)
    is_mixed = 2 * sum(len({type_of(m.ext) for m in grouping.samples[id].values()}) > 1 for id in shared) > len(shared)
    if is_mixed and len({_common_types(members, by_type=True) for members in kinds.values()}) >= min_types:
        return Evidence(True, "files of different types share their ids", is_certain=True)
    if len(shared) < 2:
        return None
    is_one_series = len(set(map(mask_digits, kinds))) == 1
    if (completeness > 0.6 or not is_whole) and _are_roles(kinds, is_one_series, is_full=completeness == 1):
        return Evidence(True, "the fields are named like parts of a sample")
    if position == "file name" and 2 * sum(sum(map(str.isdigit, kind)) > 2 for kind in kinds) > len(kinds):
        return None  # Such file names are ids that recur in several folders.
    if completeness > 0.6 and _are_distinctive(shared, numbers):
        return Evidence(True, "the ids recur, and are too irregular to do so by chance")
    if is_dense and len({_common_types(members, by_type=False) for members in kinds.values()}) >= min_types:
        return Evidence(True, "every id has files of several formats")
    if is_dense and _differ_in_form(kinds.values()):
        return Evidence(True, "every id has arrays of different dtypes or ranks")
    if is_dense and _differ_in_size(kinds.values()):
        return Evidence(True, "every id has files of clearly different sizes")
    if (
        is_dense
        and not is_one_series
        and (position == "suffix" or (position == "file name" and len(shared) > len(kinds)))
    ):
        return Evidence(True, "every id has the same set of files")
    is_plausible = completeness > 0.75 and not (is_one_series and (len(kinds) > 3 or grouping.rule.chunk_pattern))
    return Evidence(False, "the names recur, but may only be counting") if is_plausible else None


def _kind(named: Named) -> str:
    kind = named.field.removesuffix(f".{named.ext}")
    return named.field if suggested_type(kind) else kind  # 1.jpg.json is not of the kind of 1.jpg.


def _group_by_kind(grouping: Grouping) -> dict[str, list[Named]]:
    """Group the members of paired fields by kind. `left.png` and `left.json` are one kind, and need no evidence."""
    kinds: dict[str, list[Named]] = defaultdict(list)
    min_count = min(2, len(grouping.samples))
    for field, count in grouping.paired.items():
        if count >= min_count:
            kinds[_kind(grouping.fields[field][0])] += grouping.fields[field]
    return kinds


def _are_no_fields(kinds: dict[str, list[Named]], ids: list[str], position: FieldPosition | None) -> bool:
    """Whether the would-be fields are rather numbers, splits or the ids themselves."""
    words = sum(any(map(str.isalpha, kind)) for kind in kinds)
    return (
        len(kinds) > _MAX_FIELDS
        or words < (0.7 * len(kinds) if len(kinds) > 2 else 1)
        or sum(map(is_split_name, kinds)) > 1
        or max(Counter(map(mask_digits, kinds)).values()) > MAX_NUMBERED_FIELDS
        or (position is None and len(kinds) > 2 * len(ids) + 2)
        or all(is_role(id.rpartition("/")[2]) for id in ids)
    )


def _are_roles(kinds: dict[str, list[Named]], is_one_series: bool, *, is_full: bool) -> bool:
    """Whether the words that set the kinds apart, in the field or in a folder, are those for parts of a sample."""
    if is_one_series:
        return all(map(is_sensor, kinds))
    folders = ({named.seen.name.rpartition("/")[0] for named in members} for members in kinds.values())
    words = [words_in(kind) | set.intersection(*map(words_in, own)) for kind, own in zip(kinds, folders, strict=True)]
    common = set.intersection(*words)
    count = sum(any(map(is_role, own - common)) for own in words)
    clear_count = sum(any(map(is_clear_role, own - common)) for own in words)
    return 2 * count > len(kinds) or (is_full and 3 * clear_count >= len(kinds))


def type_of(ext: str) -> str:
    return suggested_type(ext) or ext


def _common_types(members: list[Named], *, by_type: bool) -> frozenset[str]:
    """Return the extensions, or the types, that most samples of a kind have."""
    counts = Counter(type_of(named.ext) if by_type else named.ext for named in members)
    max_count = max(counts.values())
    return frozenset(key for key, count in counts.items() if count > max_count / 10)


def _are_distinctive(ids: list[str], numbers: Collection[int]) -> bool:
    """Whether the ids are hashes, words or scattered numbers, rather than the steps of a counter."""
    ends = [id.rpartition("/")[2] for id in ids]
    if len(set(map(mask_digits, ends))) >= max(4, len(ids) / 2) and not all("_" in end for end in ends):
        return True
    everywhere = set.intersection(*(set(numbers_in(id)) for id in ids))

    def is_isolated(number: int) -> bool:
        return number > 50 and number not in everywhere and number - 1 not in numbers and number + 1 not in numbers

    return sum(any(map(is_isolated, numbers_in(end)[-1:])) for end in ends) > 0.7 * len(ids)


def numbers_in(text: str) -> list[int]:
    return [int(digits) for digits in re.findall("[0-9]{1,30}", text)]


def _differ_in_form(kinds: Iterable[list[Named]]) -> bool:
    """Whether each kind keeps to one dtype and rank, and not all to the same."""
    facts = ([named.seen.facts for named in members] for members in kinds)
    forms = [frozenset((f.dtype, len(f.shape)) for f in own if f and f.shape is not None) for own in facts]
    return all(len(form) == 1 for form in forms) and len(set(forms)) > 1


def _differ_in_size(kinds: Iterable[list[Named]]) -> bool:
    small, *_, large = sorted((sorted(named.seen.size for named in members) for members in kinds), key=median)
    return large[len(large) // 10] > 2 * small[-1 - len(small) // 10]
