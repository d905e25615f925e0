"""Turns a reading into the rule that a person would write, with its split and class folders."""

import re
from collections.abc import Container, Iterable, Iterator, Sequence

from tarloom.inspection.grouping import Grouping, Seen, groups_of
from tarloom.inspection.groups import groups_agree, with_groups, with_lookahead
from tarloom.inspection.non_samples import sample_members
from tarloom.inspection.readings import WEBDATASET, Reading
from tarloom.inspection.templates import ALL_KEPT, ALL_SKIPPED, KEPT, SKIPPED, Level, Template, named_level
from tarloom.inspection.words import is_split_name
from tarloom.model import DEFAULT_SPLIT
from tarloom.specs import NamingSpec
from tarloom.specs.naming import Naming

_FEW_SAMPLES = 300


def simplest_rule(reading: Reading, members: Sequence[Seen], *, is_whole: bool) -> NamingSpec:
    """Return the simplest rule that gives the reading's samples and fields, and their splits and classes."""
    found = reading.grouping.rule
    wanted = Grouping(found, sample_members(Grouping(found, members)))
    general = with_groups(wanted, is_whole=is_whole)
    # Most rules fail on a few samples already, which spares a pass over all.
    samples = list(wanted.samples.values())
    few = [named.seen for sample in samples[:: len(samples) // _FEW_SAMPLES + 1] for named in sample.values()]
    checks = [(own, _sample_contents(Grouping(general, own))) for own in (few, wanted.members)]
    for rule in _simpler_rules(reading, wanted, "label" in Naming(general).labels, is_whole):
        if all(_gives(Grouping(rule, own), expected) for own, expected in checks):
            return rule
    return general


def _gives(grouping: Grouping, expected: set[frozenset[object]]) -> bool:
    return _sample_contents(grouping) == expected and groups_agree(grouping)


def without_names(rule: NamingSpec, fields: Container[str], others: Iterable[Seen]) -> NamingSpec:
    """Return a rule that does not take the other files for members of these fields."""
    taken = Grouping(rule, others)
    members = [*(named for own in taken.fields.values() for named in own), *taken.duplicates]
    names = sorted({re.escape(named.seen.name) for named in members if named.field in fields})
    return with_lookahead(rule, f"(?!(?:{'|'.join(names)})$)") if names else rule


def _sample_contents(grouping: Grouping) -> set[frozenset[object]]:
    """Return each sample's members with their fields, and its split and class."""
    contents: set[frozenset[object]] = set()
    for sample in grouping.samples.values():
        members = ((named.seen, field) for field, named in sample.items())
        contents.add(frozenset([*members, *groups_of(sample).items()]))
    return contents


def _simpler_rules(reading: Reading, wanted: Grouping, has_classes: bool, is_whole: bool) -> Iterator[NamingSpec]:
    found = wanted.rule
    if reading.template == WEBDATASET and wanted.paired and is_whole:
        yield found.model_copy(update={"regex": None})
    if reading.as_patterns:
        yield reading.as_patterns
    if reading.template:
        for choice in _rule_choices(reading.template, wanted, has_classes, is_whole):
            yield NamingSpec.of({"chunk_pattern": found.chunk_pattern, "id_scope": found.id_scope, **choice})


def _rule_choices(
    template: Template, wanted: Grouping, has_classes: bool, is_whole: bool
) -> Iterator[dict[str, list[str]]]:
    folders = [seen.name.split("/")[:-1] for seen in wanted.members]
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
        return
    columns = [set(column) for column in zip(*folders, strict=True)]
    spread = next(at for at, level in enumerate(template.levels) if level in (ALL_KEPT, ALL_SKIPPED))
    filler = KEPT if template.levels[spread] == ALL_KEPT else SKIPPED
    fillers = [filler] * (len(columns) - len(template.levels) + 1)
    levels = [*template.levels[:spread], *fillers, *template.levels[spread + 1 :]]
    if len(levels) != len(columns):
        return
    split = _split_level(columns)
    label = len(columns) - 1 if has_classes and columns else None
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


def _above_sample_folders(template: Template, folders: list[list[str]], is_whole: bool) -> Iterator[tuple[Level, ...]]:
    if is_whole and len({len(parts) for parts in folders}) == 1:
        columns = [set(column) for column in zip(*folders, strict=True)][:-1]
        split = _split_level(columns)
        if split is not None or all(len(values) == 1 for values in columns):
            yield tuple(named_level("split", is_kept=False) if at == split else SKIPPED for at in range(len(columns)))


def _name_splits(folders: set[str]) -> bool:
    return all(map(is_split_name, folders)) and folders != {DEFAULT_SPLIT}


def _split_level(columns: list[set[str]]) -> int | None:
    return next((at for at, values in enumerate(columns) if _name_splits(values)), None)
