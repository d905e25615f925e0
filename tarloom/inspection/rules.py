"""Turns a reading into the rule that a person would write, with its split and class folders."""

from collections.abc import Iterator, Sequence

from tarloom.inspection.evidence import is_split_name
from tarloom.inspection.grouping import Grouping, Named, Seen
from tarloom.inspection.non_samples import sample_members
from tarloom.inspection.readings import WEBDATASET, Reading
from tarloom.inspection.templates import ALL_KEPT, ALL_SKIPPED, KEPT, SKIPPED, Level, Template, named_level
from tarloom.model import Chunk
from tarloom.specs import NamingSpec
from tarloom.specs.naming import compile_pattern
from tarloom.storage import urls

_SPLIT_CHUNKS = ("{split}.*", "{split}-*", "{split}_*", "*-{split}.*", "*_{split}.*", "*-{split}-*", "*_{split}_*")


def simplest_rule(reading: Reading, members: Sequence[Seen], *, is_whole: bool) -> NamingSpec:
    """Return the simplest rule that gives these members the same samples and fields as the reading does."""
    found = reading.grouping.rule
    if reading.template == WEBDATASET and reading.grouping.paired:
        return found.model_copy(update={"regex": None})
    wanted = Grouping(found, sample_members(Grouping(found, members)))
    members = wanted.members
    expected = _sample_contents(wanted)
    for choice in _rule_choices(reading.template, wanted, is_whole):
        rule = NamingSpec.of({"chunk_pattern": found.chunk_pattern, "id_scope": found.id_scope, **choice})
        grouping = Grouping(rule, members)
        if _sample_contents(grouping) == expected and all(map(_groups_agree, grouping.samples.values())):
            return rule
    return found


def _sample_contents(grouping: Grouping) -> set[frozenset[tuple[Seen, str]]]:
    return {frozenset((named.seen, field) for field, named in sample.items()) for sample in grouping.samples.values()}


def _groups_agree(sample: dict[str, Named]) -> bool:
    first, *others = (named.groups for named in sample.values())
    return all(groups == first for groups in others)


def _rule_choices(template: Template, wanted: Grouping, is_whole: bool) -> Iterator[dict[str, list[str]]]:
    folders = [seen.name.split("/")[:-1] for seen in wanted.members]
    has_classes = not wanted.paired and template.levels == (ALL_KEPT,)
    general = template.regex() or ""
    for levels in _explicit_levels(template, folders, has_classes, is_whole):
        explicit = Template(levels, template.file_part)
        has_groups = any(group in level.regex for level in levels for group in ("<split>", "<label>"))
        if template == WEBDATASET and not has_groups:
            break
        regex = explicit.regex()
        if is_whole or not levels:
            yield from ({"pattern": patterns} for patterns in explicit.patterns())
            if regex:
                yield {"regex": [regex]}
        elif regex and has_groups:  # Members that were not seen may lie at another depth.
            yield {"regex": [regex, general]}
    if template == WEBDATASET:
        yield {}
    for levels in (template.levels, tuple(level for level in template.levels if level != ALL_KEPT)):
        yield from ({"pattern": patterns} for patterns in Template(levels, template.file_part).patterns())


def _explicit_levels(
    template: Template, folders: list[list[str]], has_classes: bool, is_whole: bool
) -> Iterator[tuple[Level, ...]]:
    """Yield the template's folders, one level each. The id takes none, then all but split and class, then all."""
    if template.file_part.position in ("file name", "after folder name"):
        yield from _above_sample_folders(template, folders, is_whole)
        return
    depths = {len(parts) for parts in folders}
    if len(depths) != 1:
        if template.levels == (ALL_KEPT,):
            yield from _split_at_any_depth(folders, has_classes)
        if has_classes and 0 not in depths and _are_classes({parts[-1] for parts in folders}, len(folders)):
            yield (ALL_KEPT, named_level("label", is_kept=True))
        return
    columns = [set(column) for column in zip(*folders, strict=True)]
    spread = next(at for at, level in enumerate(template.levels) if level in (ALL_KEPT, ALL_SKIPPED))
    filler = KEPT if template.levels[spread] == ALL_KEPT else SKIPPED
    fillers = [filler] * (len(columns) - len(template.levels) + 1)
    levels = [*template.levels[:spread], *fillers, *template.levels[spread + 1 :]]
    if len(levels) != len(columns):
        return
    split = _split_level(columns)
    label = len(columns) - 1 if has_classes and columns and _are_classes(columns[-1], len(folders)) else None
    # Ids without their folders are safe only if every name was listed.
    id_choices = (True, False) if is_whole else (False,)
    for is_short in id_choices:
        explicit = list(levels)
        for at, (level, values) in enumerate(zip(levels, columns, strict=True)):
            is_kept = level == KEPT and not is_short
            if level not in (KEPT, SKIPPED):
                continue
            if at == split:
                explicit[at] = named_level("split", is_kept=is_kept)
            elif at == label:
                ending = ".tar" if all(value.endswith(".tar") for value in values) else ""
                explicit[at] = named_level("label", is_kept=is_kept, ending=ending)
            elif is_short or (is_whole and len(values) == 1):
                explicit[at] = SKIPPED
        yield tuple(explicit)
        if is_short:
            yield tuple(
                new if new != SKIPPED or len(values) == 1 else old
                for old, new, values in zip(levels, explicit, columns, strict=True)
            )


def _split_at_any_depth(folders: list[list[str]], has_classes: bool) -> Iterator[tuple[Level, ...]]:
    """Yield levels for files at several depths below their split. The class is the next folder, where there is one."""
    split = _split_level([set(column) for column in zip(*folders, strict=False)])
    if split is not None:
        below = [parts[split + 1 :] for parts in folders if parts[split + 1 :]]
        is_usual = 2 * sum(len(parts) == 1 for parts in below) > len(below)
        has_labels = has_classes and is_usual and _are_classes({parts[0] for parts in below}, len(below))
        label = "(?:/(?P<label>[^/]+))?" if has_labels else ""
        yield (Level(f"«{'[^/]+/' * split}(?P<split>[^/]+){label}(?:/.+)?»/", None),)


def with_split_of_chunks(rule: NamingSpec, chunks: Sequence[Chunk], members: Sequence[Seen]) -> NamingSpec:
    """Add a `chunk_pattern` to the rule if the chunks are named by split, as `train.tar` and `test.tar` are."""
    if rule.chunk_pattern or any("split" in text for text in rule.pattern or rule.regex or ()):
        return rule
    for pattern in _SPLIT_CHUNKS:
        matches = list(map(compile_pattern(pattern, "").fullmatch, (urls.basename(chunk.url) for chunk in chunks)))
        splits = {match["split"] if match else "" for match in matches}
        if len(splits) > 1 and all(split.isalpha() and is_split_name(split) for split in splits):
            by_chunk = rule.model_copy(update={"chunk_pattern": [pattern]})
            return by_chunk if all(map(_groups_agree, Grouping(by_chunk, members).samples.values())) else rule
    return rule


def _above_sample_folders(template: Template, folders: list[list[str]], is_whole: bool) -> Iterator[tuple[Level, ...]]:
    if is_whole and len({len(parts) for parts in folders}) == 1:
        columns = [set(column) for column in zip(*folders, strict=True)][:-1]
        split = _split_level(columns)
        if split is not None or all(len(values) == 1 for values in columns):
            yield tuple(named_level("split", is_kept=False) if at == split else SKIPPED for at in range(len(columns)))


def _split_level(columns: list[set[str]]) -> int | None:
    return next((at for at, values in enumerate(columns) if all(map(is_split_name, values))), None)


def _are_classes(folders: set[str], sample_count: int) -> bool:
    """Whether the folders are classes. Numbered ones are shards or chapters, and those of one file are samples."""
    are_numbers = all(folder.isdigit() for folder in folders) and max(map(len, folders)) > 1
    are_splits = any(map(is_split_name, folders))
    return 1 < len(folders) <= max(10, sample_count / 2) and not are_numbers and not are_splits
