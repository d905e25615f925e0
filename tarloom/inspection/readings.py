"""Finds the rules that best group a set of names into samples."""

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tarloom.inspection.alignment import alignments
from tarloom.inspection.evidence import Evidence, density, has_dots_in_ids, judge, numbers_in
from tarloom.inspection.grouping import Grouping, Seen
from tarloom.inspection.templates import ALL_KEPT, AT_FIRST_DOT, AT_LAST_DOT, FIELD, FieldPosition, Template, candidates
from tarloom.inspection.words import mask_digits
from tarloom.specs import NamingSpec
from tarloom.storage import urls

WEBDATASET = Template((ALL_KEPT,), AT_FIRST_DOT)
_WHOLE_NAME = Template((ALL_KEPT,), AT_LAST_DOT)
_MAX_NAMES_TRIED = 1500
_TOKEN = re.compile(r"[^\W\d_]+|\d+")
_CHUNK_PATTERNS = (
    *("{field}.*", "{field}-*", "{field}_*"),
    *("*_{field}.*", "*-{field}.*", "*.{field}.*"),
    *("*_{field}_*", "*-{field}-*", "*_{field}-*"),
)


@dataclass(frozen=True)
class Reading:
    """The samples that a rule makes of the names it was tried on, and the evidence for it."""

    template: Template | None
    """None if each field has a rule of its own."""
    grouping: Grouping
    evidence: Evidence
    as_patterns: NamingSpec | None = None
    """For rules under fields, patterns that may say the same."""

    @property
    def rank(self) -> tuple[float, bool, bool, int]:
        """The sort key. Lower is better: few ids and fields that account for every name."""
        samples, fields = len(self.grouping.samples), self.grouping.fields
        cost = samples + len(fields) + 3.0 * len(self.grouping.duplicates) + 2.0 * len(self.grouping.unmatched)
        if not self.template or self.template.file_part.position not in ("dotted", "after folder name"):
            # A grid of names can be read either way round. Fields are its short side.
            cost += max(0, len(fields) - 2 * samples) / 2
        # Fields that start with a number, or differ only in one, look like parts of ids.
        is_series = len(fields) > 1 and len(set(map(mask_digits, fields))) == 1
        return cost, is_series or all(field[0].isdigit() for field in fields), self._is_transposed, samples

    @property
    def _is_transposed(self) -> bool:
        """Whether a few file names are the ids and many folders the fields. Likelier, each folder is a sample."""
        has_field_folder = self.template is not None and FIELD in self.template.levels
        return has_field_folder and len(self.grouping.fields) > len(self.grouping.samples)


class Readings(NamedTuple):
    best: Reading
    other: Reading | None
    """A second one, if it is plausible too."""
    plain: Reading
    """The one that pairs files by their extensions alone."""


def best_readings(members: Sequence[Seen], *, is_whole: bool) -> Readings:
    """Try the rules on the names. `is_whole` says that every member was listed."""
    tried = _choose_subset(members)
    numbers = {number for seen in members for number in numbers_in(seen.name)}
    found: list[Reading] = []
    for candidate in candidates([seen.name for seen in tried]):
        for template, grouping in _variants(candidate, tried):
            if evidence := _find_evidence(template, grouping, len(tried), numbers, is_whole):
                found.append(Reading(template, grouping, evidence))
    for alignment in alignments(members):
        grouping = Grouping(alignment.regex, tried)
        position: FieldPosition | None = "suffix" if alignment.has_own_endings else None
        if _fits(grouping, len(tried)) and (evidence := judge(grouping, position, numbers=numbers, is_whole=is_whole)):
            found.append(Reading(None, grouping, evidence, alignment.pattern))
    # The sort is stable, so of equal readings the plainest comes first.
    found.sort(key=lambda reading: reading.rank)

    convincing = [reading for reading in found if reading.evidence.is_convincing]
    plain = next(reading for reading in convincing if _is_plain(reading.template, reading.grouping))
    # Samples that are complete as they are need no bolder rule.
    is_settled = density(plain.grouping) >= 0.9 and _paired_share(plain.grouping) >= 0.9
    best = plain if is_settled and plain.grouping.rule.id_scope == "global" else convincing[0]

    if best.evidence.is_certain:
        return Readings(best, None, plain)
    others = [*(reading for reading in found if reading.rank[0] < best.rank[0]), plain]
    partition = best.grouping.partition()
    return Readings(best, next((other for other in others if other.grouping.partition() != partition), None), plain)


def _paired_share(grouping: Grouping) -> float:
    return grouping.paired.total() / max(1, len(grouping.members) + len(grouping.unmatched))


def _fits(grouping: Grouping, count: int) -> bool:
    return len(grouping.unmatched) <= count / 3 and len(grouping.duplicates) <= count / 20


def _is_plain(template: Template | None, grouping: Grouping) -> bool:
    return template in (WEBDATASET, _WHOLE_NAME) and not grouping.rule.chunk_pattern


def _find_evidence(
    template: Template, grouping: Grouping, count: int, numbers: set[int], is_whole: bool
) -> Evidence | None:
    if template.file_part is AT_FIRST_DOT and has_dots_in_ids(grouping):
        return None
    if _is_plain(template, grouping):
        if grouping.rule.id_scope == "chunk":
            return Evidence(True, "several chunks use the same names, so their samples are kept apart")
        is_paired = bool(grouping.paired)
        return Evidence(True, "files differ only in their extensions" if is_paired else "each file is a sample")
    if not _fits(grouping, count):
        return None
    is_within_folder = template.levels in ((), (ALL_KEPT,)) or template.file_part.position == "after folder name"
    position = template.file_part.position if is_within_folder and not grouping.rule.chunk_pattern else None
    return judge(grouping, position, numbers=numbers, is_whole=is_whole)


def _variants(template: Template, members: Sequence[Seen]) -> Iterator[tuple[Template, Grouping]]:
    """Yield the template's grouping, and variants that may remove its duplicates."""
    regex = template.regex()
    if regex is None:
        return
    grouping = Grouping(NamingSpec(regex=[regex]), members)
    yield template, grouping
    across = grouping.duplicates_across_chunks
    if len(grouping.duplicates) > across and (file_part := template.file_part.with_extension_in_field()):
        yield from _variants(Template(template.levels, file_part), members)
    if across > len(members) / 25:
        yield template, Grouping(NamingSpec(regex=[regex], id_scope="chunk"), members)
        if template in (WEBDATASET, _WHOLE_NAME):
            file_names = {urls.basename(seen.chunk.url) for seen in members}
            for pattern in _CHUNK_PATTERNS:
                by_chunk = Grouping(NamingSpec(regex=[regex], chunk_pattern=[pattern]), members)
                # A number within the field would make new fields of chunks that were not seen.
                is_numbered = any(re.search(r"\d{3}", field) for field in by_chunk.fields)
                if len(file_names) > 1 and not is_numbered and len(by_chunk.unmatched) == len(grouping.unmatched):
                    yield template, by_chunk


def _choose_subset(members: Sequence[Seen]) -> Sequence[Seen]:
    """Choose few enough members to try every rule on, keeping samples whole.

    Whatever the rule, the members of a sample most likely share the rarest token of their names.
    """
    if len(members) <= _MAX_NAMES_TRIED:
        return members
    tokens = [_TOKEN.findall(seen.name) or [""] for seen in members]
    counts = Counter(token for each in tokens for token in set(each))
    by_token = defaultdict(list)
    for seen, each in zip(members, tokens, strict=True):
        by_token[min(each, key=counts.__getitem__)].append(seen)
    chosen: list[Seen] = []
    for token in sorted(by_token, key=lambda token: zlib.crc32(token.encode(errors="replace"))):
        chosen += by_token[token][: _MAX_NAMES_TRIED // 4]
        if len(chosen) >= _MAX_NAMES_TRIED:
            break
    return chosen
