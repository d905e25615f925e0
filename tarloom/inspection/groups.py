"""Finds the split and the class in the names of samples and chunks, and adds them to a rule."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence

from tarloom.inspection.evidence import type_of
from tarloom.inspection.grouping import Grouping
from tarloom.inspection.non_samples import main_field
from tarloom.inspection.templates import stem_of
from tarloom.inspection.words import SPLIT_WORD, find_split, is_portion, is_role, is_split_name, split_in
from tarloom.model import DEFAULT_SPLIT, Chunk
from tarloom.specs import NamingSpec
from tarloom.specs.naming import Naming, listed_rules
from tarloom.specs.splits import SPLIT_NAME
from tarloom.storage import urls

_SPLIT_CHUNKS = ("{split}.*", "{split}-*", "{split}_*", "*-{split}.*", "*_{split}.*", "*-{split}-*", "*_{split}_*")
_MAX_SPLITS = 8
_MAX_CHUNK_FOLDERS = 3
_LABEL_IN_STEM = r"(?:.*/)?(?P<label>[^\W\d][^\d/]*?)[-_. ]\d+\.[^./]+$"


def with_groups(grouping: Grouping, *, is_whole: bool) -> NamingSpec:
    """Return the grouping's regexes, with a lookahead for the split and one for the class if the names hold them."""
    rule, main = grouping.rule, main_field(grouping)
    names = [(sample.get(main) or next(iter(sample.values()))).seen.name for sample in grouping.samples.values()]
    has_split = any("<split>" in text for text, _ in listed_rules(rule.regex))
    split = None if has_split else _split_regex(names, is_whole)
    for regex, only_field in ((split, None), (_label_regex(grouping, names), main)):
        if regex and groups_agree(Grouping(longer := _with_lookahead(rule, regex, only_field), grouping.members)):
            rule = longer
    return rule


def groups_agree(grouping: Grouping) -> bool:
    """Whether no sample's members give two values for one group."""
    for sample in grouping.samples.values():
        pairs = {pair for named in sample.values() for pair in (named.groups or {}).items()}
        if len(pairs) > len(dict(pairs)):
            return False
    return True


def _with_lookahead(rule: NamingSpec, regex: str, only_field: str | None) -> NamingSpec:
    def extended(texts: list[str]) -> list[str]:
        return [f"(?={regex}|){text}" for text in texts]

    if isinstance(rule.regex, dict):
        regexes = {field: extended(own) if only_field in (None, field) else own for field, own in rule.regex.items()}
        return rule.model_copy(update={"regex": regexes})
    return rule.model_copy(update={"regex": extended(rule.regex or [])})


def are_splits(names: set[str]) -> bool:
    """Whether the folders of one level are splits. Beside `train` and `test`, `extra` is one too."""
    found = list(map(split_in, names))
    if len(set(found) - {None}) < 2:
        return all(found) and (len(names) > 1 or is_split_name(min(names)))
    return all(found) or (len(names) <= _MAX_SPLITS and all(map(SPLIT_NAME.fullmatch, names)))


def _split_regex(names: list[str], is_whole: bool) -> str | None:
    """Return a regex that finds the split from the start of a name: in one level of folders, or anywhere."""
    folders = [name.split("/")[:-1] for name in names]
    for at in range(max(map(len, folders), default=0)):
        level = {parts[at] for parts in folders if len(parts) > at}
        if level == {DEFAULT_SPLIT} and is_whole:
            continue  # A table may divide it.
        if not are_splits(level) or 2 * sum(len(parts) > at for parts in folders) < len(names):
            continue
        above = "[^/]+/" * at
        whole = {folder for folder in level if is_split_name(folder) or not find_split(folder)}
        if whole == level:
            return f"{above}(?P<split>{_any_split(level, is_whole)})/"
        return f"{above}[^/]*?(?P<split>{_any_split({split_in(f) or f for f in level}, is_whole)})[^/]*/"
    found = [next(filter(None, map(split_in, [*parts, stem_of(name)])), "") for parts, name in zip(folders, names)]  # noqa: B905
    if len(set(found) - {""}) > 1 and found.count("") <= len(found) / 10:
        return f".*?(?<![a-z])(?P<split>{_any_split(set(found) - {''}, is_whole)})(?![a-z])"
    return None


def _any_split(splits: set[str], is_whole: bool) -> str:
    listed = [re.escape(split) for split in sorted(splits, key=lambda split: (-len(split), split))]
    return "|".join(listed if is_whole else [*listed, rf"{SPLIT_WORD}[-\w]*"])


def _are_classes(folders: set[str], sample_count: int) -> bool:
    """Whether the folders are classes. Numbered ones are shards or chapters, and those of one file are samples."""
    are_digits = all(folder.isdigit() and len(folder) == 1 for folder in folders)
    are_portions = all(map(is_portion, folders)) and not are_digits
    return 1 < len(folders) <= max(10, sample_count / 2) and not are_portions and not are_splits(folders)


def _label_regex(grouping: Grouping, names: list[str]) -> str | None:
    """Return a regex that finds the class from the start of a name, unless a field already is the target."""
    main = main_field(grouping)
    if not main or {"label", "cls"} & grouping.fields.keys():
        return None
    kind = type_of(grouping.fields[main][0].ext)
    twins = (own for field, own in grouping.fields.items() if field != main and type_of(own[0].ext) == kind)
    if any(sum(main in grouping.samples[named.id] for named in own) > 0.75 * len(names) for own in twins):
        return _label_in_stem(names)  # Beside masks or a second view, folders are places or recordings.
    folders = [tuple(name.split("/")[:-1]) for name in names]
    if len({named.seen.name.rpartition("/")[0] for own in grouping.fields.values() for named in own}) > 1:
        is_per_sample = bool(grouping.paired) and len(set(folders)) == len(folders)
        if regex := _label_in_folders([parts[:-1] for parts in folders] if is_per_sample else folders):
            return regex + "[^/]+/" * is_per_sample + "[^/]+$"
    return _label_in_stem(names)


def _is_fixed(level: set[str]) -> bool:
    return len(level) == 1 or are_splits(level)


def _label_in_folders(folders: list[tuple[str, ...]]) -> str | None:
    """Match the folders. The class lies between those at the start and the end that are fixed or name the split."""
    distinct, head, tail = set(folders) - {()}, "", ""
    # A few files that lie above the classes have none.
    while distinct and _is_fixed(level := {parts[0] for parts in distinct}):
        head += f"{re.escape(min(level))}/" if len(level) == 1 and not find_split(min(level)) else "[^/]+/"
        distinct = {parts[1:] for parts in distinct} - {()}
    while distinct and _is_fixed(level := {parts[-1] for parts in distinct}):
        tail = (f"{re.escape(min(level))}/" if len(level) == 1 else "[^/]+/") + tail
        distinct = {parts[:-1] for parts in distinct} - {()}
    if not distinct:
        return None
    if all(len(parts) > 1 and parts[0] == parts[1][0] for parts in distinct):  # An index, as in `c/church`.
        head, distinct = head + "./", {parts[1:] for parts in distinct}
    firsts, lasts = ({parts[at] for parts in distinct} for at in (0, -1))
    ending = r"\.tar" * all(folder.endswith(".tar") for folder in lasts)
    has_one_depth = len(set(map(len, distinct))) == 1
    if has_one_depth and (len(lasts) == len(distinct) or any(find_split(f) for parts in distinct for f in parts[:-1])):
        if _are_classes(lasts, len(folders)):
            return f"{head}{'[^/]+/' * (len(min(distinct)) - 1)}(?P<label>[^/]+){ending}/{tail}"
    elif not all((first,) in distinct for first in firsts) and _are_classes(lasts, len(folders)):
        return f"{head}(?P<label>.+)/{tail}"  # `church/outdoor` is not `hotel/outdoor`.
    return f"{head}(?P<label>[^/]+)/(?:.+/)?{tail}" if _are_classes(firsts, len(folders)) else None


def _label_in_stem(names: list[str]) -> str | None:
    """Find classes in names such as `cat.7.jpg`."""
    counts = Counter(match["label"] if (match := re.match(_LABEL_IN_STEM, name)) else "" for name in names)
    is_word = (label and not (is_portion(label) or is_role(label) or find_split(label)) for label in counts)
    return _LABEL_IN_STEM if 1 < len(counts) <= len(names) / 2 and all(is_word) else None


def with_split_of_chunks(grouping: Grouping, chunks: Sequence[Chunk]) -> NamingSpec:
    """Add a `chunk_pattern` to the rule if the chunks or their folders are named by split."""
    rule = grouping.rule
    if len({(named.groups or {}).get("split") for own in grouping.fields.values() for named in own} - {None}) > 1:
        return rule
    for patterns in chunk_split_patterns(chunks, rule.chunk_pattern):
        by_chunk = rule.model_copy(update={"chunk_pattern": patterns})
        if groups_agree(Grouping(by_chunk, grouping.members)):
            return by_chunk
    return rule


def chunk_split_patterns(chunks: Sequence[Chunk], given: list[str] | None = None) -> Iterator[list[str]]:
    """Yield lists of patterns that give the chunks their splits, and the fields that the `given` ones do."""
    if given:
        choices = [
            [f"{given[0][: star.start()]}{{split}}{given[0][star.end() :]}"] for star in re.finditer(r"\*", given[0])
        ]
    else:
        choices = [[pattern] for pattern in _SPLIT_CHUNKS]
    choices += [[f"{{split}}/{'*/' * depth}{given[0] if given else '*'}"] for depth in range(_MAX_CHUNK_FOLDERS)]
    paths = [urls.public(chunk.url) for chunk in chunks]
    below = len(os.path.commonprefix(paths).rpartition("/")[0])  # noqa: RUF071 - commonpath mangles URLs
    if not given:
        own = {_own_pattern(path[below:].lstrip("/")) for path in paths}
        choices.append(sorted(own, key=lambda pattern: (-len(pattern), pattern)))
    for patterns in choices:
        naming = Naming(NamingSpec(chunk_pattern=patterns))
        groups = list(map(naming.chunk_groups, paths))
        splits = {each["split"] for each in groups if each and "split" in each}
        are_words = all(split.isalpha() and split_in(split) in (split, None) for split in splits)
        if None not in groups and len(splits) > 1 and are_words and are_splits(splits) and len(patterns) <= _MAX_SPLITS:
            yield patterns


def _own_pattern(path: str) -> str:
    """Return a pattern for the chunks named like this one, or one that fits all if it names no split."""
    parts = path.split("/")
    for at in reversed(range(len(parts))):
        if match := find_split(parts[at]):
            before, after = (
                re.sub(r"[\d{}*]+", "*", text) for text in (parts[at][: match.start()], parts[at][match.end() :])
            )
            if after.startswith("*"):  # A wildcard would take the end of the word.
                after = parts[at][match.end()] + after
            return f"{before}{{split}}{after}" + "/*" * (len(parts) - at - 1)
    return "*"
