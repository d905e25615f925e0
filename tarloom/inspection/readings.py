"""Finds the rules that best group a set of names into samples."""

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tarloom.inspection import evidence
from tarloom.inspection.evidence import Verdict
from tarloom.inspection.grouping import Grouping, Seen
from tarloom.inspection.templates import ALL_KEPT, AT_FIRST_DOT, AT_LAST_DOT, Template, candidates
from tarloom.specs import NamingSpec
from tarloom.storage import urls

WEBDATASET = Template((ALL_KEPT,), AT_FIRST_DOT)
_WHOLE_NAME = Template((ALL_KEPT,), AT_LAST_DOT)
_NAMES_TRIED = 1500
_TOKEN = re.compile(r"[^\W\d_]+|\d+")
_CHUNK_PATTERNS = (
    *("{field}.*", "{field}-*", "{field}_*"),
    *("*_{field}.*", "*-{field}.*", "*.{field}.*"),
    *("*_{field}_*", "*-{field}-*", "*_{field}-*"),
)


@dataclass(frozen=True)
class Reading:
    """One way to read the names, with what it made of those that it was tried on."""

    template: Template
    grouping: Grouping
    verdict: Verdict

    @property
    def rank(self) -> tuple[float, bool, int]:
        """Lower is better: a short list of ids and fields that accounts for every name."""
        samples, fields = len(self.grouping.samples), self.grouping.fields
        cost = samples + len(fields) + 3.0 * len(self.grouping.duplicates) + 2.0 * len(self.grouping.unmatched)
        if self.template.cut.place not in ("dotted", "after folder name"):
            # A grid of names can be read either way round. Fields are its short side.
            cost += max(0, len(fields) - 2 * samples) / 2
        # Fields that start with a number, or differ only in one, look like parts of ids.
        is_series = len(fields) > 1 and len(set(map(evidence.shape_of, fields))) == 1
        return cost, is_series or all(field[0].isdigit() for field in fields), samples


def best_readings(members: Sequence[Seen], *, is_whole: bool) -> list[Reading]:
    """The best reading, and then another if one is plausible. `is_whole` says that no member went unseen."""
    tried = _thinned(members)
    numbers = {number for seen in members for number in evidence.numbers_in(seen.name)}
    found: list[Reading] = []
    for candidate in candidates([seen.name for seen in tried]):
        for template, grouping in _variants(candidate, tried):
            if verdict := _verdict(template, grouping, len(tried), numbers, is_whole):
                found.append(Reading(template, grouping, verdict))
    # The sort is stable, so of equal readings the plainest comes first.
    found.sort(key=lambda reading: reading.rank)

    convincing = [reading for reading in found if reading.verdict.is_convincing]
    plain = next(reading for reading in convincing if _is_plain(reading.template, reading.grouping))
    # Samples that are complete as they are need no bolder rule.
    is_settled = evidence.density(plain.grouping) >= 0.9 and _paired_share(plain.grouping) >= 0.9
    best = plain if is_settled and plain.grouping.rule.id_scope == "global" else convincing[0]

    if best.verdict.is_certain:
        return [best]
    others = [*(reading for reading in found if reading.rank[0] < best.rank[0]), plain]
    partition = best.grouping.partition()
    return [best, *[other for other in others if other.grouping.partition() != partition][:1]]


def _paired_share(grouping: Grouping) -> float:
    return grouping.paired.total() / max(1, len(grouping.members) + len(grouping.unmatched))


def _is_plain(template: Template, grouping: Grouping) -> bool:
    return template in (WEBDATASET, _WHOLE_NAME) and not grouping.rule.chunk_pattern


def _verdict(template: Template, grouping: Grouping, count: int, numbers: set[int], is_whole: bool) -> Verdict | None:
    if template.cut is AT_FIRST_DOT and evidence.cuts_ids_at_a_dot(grouping):
        return None
    if _is_plain(template, grouping):
        if grouping.rule.id_scope == "chunk":
            return Verdict(True, "several chunks use the same names, so their samples are kept apart")
        is_paired = bool(grouping.paired)
        return Verdict(True, "files differ only in their extensions" if is_paired else "each file is a sample")
    if len(grouping.unmatched) > count / 3 or len(grouping.duplicates) > count / 20:
        return None
    is_within_folder = template.levels in ((), (ALL_KEPT,)) or template.cut.place == "after folder name"
    place = template.cut.place if is_within_folder and not grouping.rule.chunk_pattern else None
    return evidence.judge(grouping, place, numbers=numbers, is_whole=is_whole)


def _variants(template: Template, members: Sequence[Seen]) -> Iterator[tuple[Template, Grouping]]:
    """The template, and what might cure its duplicates."""
    regex = template.regex()
    if regex is None:
        return
    grouping = Grouping(NamingSpec(regex=[regex]), members)
    yield template, grouping
    across = grouping.duplicates_across_chunks
    if len(grouping.duplicates) > across and (cut := template.cut.with_extension_in_field()):
        yield from _variants(Template(template.levels, cut), members)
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


def _thinned(members: Sequence[Seen]) -> Sequence[Seen]:
    """Few enough members to try every rule on, in whole samples.

    Whatever the rule, the members of a sample most likely share the rarest token of their names.
    """
    if len(members) <= _NAMES_TRIED:
        return members
    tokens = [_TOKEN.findall(seen.name) or [""] for seen in members]
    counts = Counter(token for each in tokens for token in set(each))
    bunches = defaultdict(list)
    for seen, each in zip(members, tokens, strict=True):
        bunches[min(each, key=counts.__getitem__)].append(seen)
    chosen: list[Seen] = []
    for token in sorted(bunches, key=lambda token: zlib.crc32(token.encode(errors="replace"))):
        chosen += bunches[token][: _NAMES_TRIED // 4]
        if len(chosen) >= _NAMES_TRIED:
            break
    return chosen
