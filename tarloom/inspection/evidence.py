"""Judges whether the files that a rule puts into one sample belong together, or only happen to share a name.

`cat/1.jpg` and `dog/1.jpg` look just like `left/1.png` and `right/1.png`, so a rule needs evidence.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from statistics import median

from tarloom.fields.registry import type_by_extension
from tarloom.inspection.grouping import Grouping, Named
from tarloom.inspection.templates import FieldPosition

_SPLIT_WORD = re.compile(
    r"(?:train(?:ing|val)?|test(?:ing)?|val(?:id|idation)?|dev|eval(?:uation)?)(?:[-_\d][\w.-]{0,50})?", re.I | re.A
)
# Words for a part of a sample, as opposed to a class of samples.
_ROLE_WORD = re.compile(
    r"(?:image|img|im|rgb|colou?r|photo|mask|label|target|gt|seg|segmentation|annotation|ann|depth|disp|disparity"
    r"|flow|left|right|cam|input|output|source|src|tgt|lr|hr|clean|noisy|noise|mix|mixture|blur|sharp|before|after"
    r"|pre|post|audio|video|text|caption|meta|feature|feat|latent|embedding|emb|mean|std|thermal|ir|pose"
    r"|normal|albedo|x|y)s?"
)
_SENSOR = re.compile(r"(?:cam|camera|im|image|view|channel|ch|mic)[-_]?0?\d|b(?:and)?[-_]?[01]?\d")
_MAX_FIELDS = 64
_MAX_NUMBERED_FIELDS = 16
_DENSE = 0.9


@dataclass(frozen=True)
class Evidence:
    is_convincing: bool
    reason: str
    is_certain: bool = False
    """Whether no other reading is worth showing."""


def is_split_name(word: str) -> bool:
    """Whether the word is a split's name. `train` and `dev-clean` are, `train_images` is not."""
    rest = re.findall("[a-z]+", word.lower())[1:]
    return bool(_SPLIT_WORD.fullmatch(word)) and not any(p != "clean" and _ROLE_WORD.fullmatch(p) for p in rest)


def mask_digits(text: str) -> str:
    return re.sub(r"\d+", "#", text)


def density(grouping: Grouping) -> float:
    """Return how complete the samples are, from 0 to 1, counting only fields that are ever paired."""
    ids = {named.id for field in grouping.paired for named in grouping.fields[field]}
    filled = sum(len(grouping.fields[field]) for field in grouping.paired)
    return filled / (len(ids) * len(grouping.paired)) if ids else 0.0


def has_dots_in_ids(grouping: Grouping) -> bool:
    """Whether the first dot lies within the id, as in `v1.2.wav`, so that pieces of ids pass for fields."""
    dotted = {field: len(members) for field, members in grouping.fields.items() if members[0].ext != field}
    if sum(dotted.values()) < sum(map(len, grouping.fields.values())) / 4:
        return False
    recur = len(grouping.samples) >= 2 * len(dotted) and density(grouping) >= _DENSE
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
    is_mixed = 2 * sum(len({_type(m.ext) for m in grouping.samples[id].values()}) > 1 for id in shared) > len(shared)
    if is_mixed and len({_common_types(members, by_type=True) for members in kinds.values()}) >= min_types:
        return Evidence(True, "files of different types share their ids", is_certain=True)
    if len(shared) < 2:
        return None
    is_one_series = len(set(map(mask_digits, kinds))) == 1
    if (completeness > 0.6 or not is_whole) and _are_roles(kinds, is_one_series, is_full=completeness == 1):
        return Evidence(True, "the fields are named like parts of a sample")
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
    return named.field if type_by_extension(kind) else kind  # 1.jpg.json is not of the kind of 1.jpg.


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
        or max(Counter(map(mask_digits, kinds)).values()) > _MAX_NUMBERED_FIELDS
        or (position is None and len(kinds) > 2 * len(ids) + 2)
        or all(_ROLE_WORD.fullmatch(id.rpartition("/")[2].lower()) for id in ids)
    )


def _are_roles(kinds: dict[str, list[Named]], is_one_series: bool, *, is_full: bool) -> bool:
    """Whether the words that set the kinds apart, in the field or in a folder, are those for parts of a sample."""
    if is_one_series:
        return all(map(_SENSOR.fullmatch, kinds))
    paths = (f"{members[0].seen.name.rpartition('/')[0]}/{kind}" for kind, members in kinds.items())
    words = [{word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", path)} for path in paths]
    common = set.intersection(*words)
    count = sum(any(map(_ROLE_WORD.fullmatch, own - common)) for own in words)
    return 2 * count > len(kinds) or (is_full and 3 * count >= len(kinds))


def _type(ext: str) -> str:
    return type_by_extension(ext) or ext


def _common_types(members: list[Named], *, by_type: bool) -> frozenset[str]:
    """Return the extensions, or the types, that most samples of a kind have."""
    counts = Counter(_type(named.ext) if by_type else named.ext for named in members)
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
