"""Gives each sample its split."""

import bisect
import itertools
import math
from collections.abc import Iterator

from tarloom.expressions.expression import Expression
from tarloom.expressions.paths import MISSING
from tarloom.hashing import unit_hash
from tarloom.model import Rejection, Sample
from tarloom.names import key_text
from tarloom.runtime.stats import Stats
from tarloom.specs import SplitSpec
from tarloom.wording import plural, quote, quote_some

WRITTEN_BY_SPLIT = "written by split"
_HASHED = "hashed by split"
"""A stats's topic. Each kind is a split's name and its share, with a space between."""
_NAMED = "split by split_from"
_FAR_SIGMAS, _FAR_RATIO = 4, 0.1
"""A split is far from its share if chance does not explain the gap, and the gap is large enough to matter."""


class Splitter:
    """`split_from` decides where it finds a value, and the hash otherwise."""

    def __init__(self, spec: SplitSpec) -> None:
        self._names = list(spec.splits or ())
        self._bounds = list(itertools.accumulate((spec.splits or {}).values()))[:-1]
        self._by = Expression(spec.split_by or "id", "split_by")
        self._from = spec.split_from and Expression(spec.split_from.value, "split_from")
        self._mapping = spec.split_from.mapping if spec.split_from else {}
        self._seed = spec.split_seed
        self._kinds = [f"{name} {share}" for name, share in (spec.splits or {}).items()]

    def announce(self, stats: Stats) -> None:
        """Note every split, so that one without samples is noticed."""
        for kind in self._kinds:
            stats.note(_HASHED, kind, count=0)

    def split_of(self, sample: Sample, stats: Stats) -> str:
        if self._from and (name := _text(self._from, sample)):
            stats.note(_NAMED, self._from.text)
            return self._mapping.get(name, name)
        needed = self._by if self._names or not self._from else self._from
        text = _text(needed, sample)
        if not text:
            detail = f"expected {needed.text} to choose the split, found no value{_keys_beside(needed, sample)}"
            raise Rejection("missing_field", detail)
        number = bisect.bisect_right(self._bounds, unit_hash(text, self._seed))
        if not sample.fault:
            stats.note(_HASHED, self._kinds[number])
            if self._from:
                stats.note("split by hash", self._from.text, sample.id)
            if sample.split:
                stats.warn("splits replaces the splits that the samples had from their names or tables", sample.split)
        return self._names[number]


def split_warnings(stats: Stats) -> Iterator[str]:
    """Warn if `splits` decided nothing, and of each split that is empty or far from its share."""
    hashed = stats.topics[_HASHED]
    total = hashed.total()
    if not hashed or not stats.topics[WRITTEN_BY_SPLIT]:
        return
    if not total:
        if stats.topics[_NAMED]:
            yield "splits has no effect, since split_from names the split of every sample"
        return
    advice = "If an earlier job's splits chose these samples, set split_seed to a new number"
    for kind, count in sorted(hashed.items()):
        name, _, given = kind.partition(" ")
        share = min(float(given), 1.0)
        expected = share * total
        gap = abs(count - expected)
        is_far = gap > max(_FAR_SIGMAS * math.sqrt(expected * (1 - share)), _FAR_RATIO * expected, 2)
        if share and not stats.topics[WRITTEN_BY_SPLIT][name]:
            why = f"Its {plural(count, 'sample')} were dropped later" if count else advice
            if not count and expected < 3:
                why = f"That is likely with only {plural(total, 'sample')}. {advice}"
            yield f"The split {name} is empty, though its share is {share:g}. {why}"
        elif is_far:
            yield (
                f"The split {name} got {count:,} of {plural(total, 'sample')} ({count / total:.1%}), far from its "
                f"share of {share:g}. {advice}; with split_by, a few large groups can also cause it"
            )


def _keys_beside(expression: Expression, sample: Sample) -> str:
    """The columns of a table's row, for a name with a typo. Of a payload's keys, only those asked for are known."""
    for path in expression.paths:
        member, _ = path.member_in(sample.members)
        if member and member.chunk is None and member.facts and isinstance(member.facts.value, dict):
            return f"; {quote(member.field)} has {quote_some(member.facts.value, 10)}"
    return ""


def _text(expression: Expression, sample: Sample) -> str | None:
    value = expression.value_in(sample)
    return None if value is MISSING else key_text(value)
