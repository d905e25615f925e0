"""Gives each sample its split."""

import bisect
import itertools
import math
from collections.abc import Iterator, Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, AliasChoices, Field, field_validator, model_validator

from tarloom.expression import Expression
from tarloom.hashing import unit_hash
from tarloom.model import Rejection, Sample
from tarloom.references import MISSING
from tarloom.specs import SPLIT_NAME, Spec
from tarloom.tables.rows import key_text
from tarloom.tally import Tally
from tarloom.wording import plural, quote, quote_some

WRITTEN_BY_SPLIT = "written by split"
_HASHED = "hashed by split"
"""A tally's topic. Each kind is a split's name and its share, with a space between."""
_NAMED = "split by split_from"
_FAR_SIGMAS, _FAR_RATIO = 4, 0.1
"""A split is far from its share if chance does not explain the gap, and the gap is large enough to matter."""


def _are_shares(shares: dict[str, float]) -> dict[str, float]:
    for name in shares:
        if not SPLIT_NAME.fullmatch(name):
            raise ValueError(f"{quote(name)} cannot be part of a file name; use letters, digits, _, - and .")
    if abs(sum(shares.values()) - 1) > 1e-3:
        raise ValueError(f"the shares must add up to 1, not {sum(shares.values()):g}")
    return shares


Shares = Annotated[dict[str, Annotated[float, Field(ge=0)]], AfterValidator(_are_shares)]


class SplitFrom(Spec):
    """A value that names the split. `mapping` renames the values that it lists."""

    value: str = Field(validation_alias=AliasChoices("value", "from"))
    mapping: dict[str, str] = Field(default_factory=dict, validation_alias=AliasChoices("mapping", "map"))

    @model_validator(mode="before")
    @classmethod
    def _bare_value(cls, given: Any) -> Any:
        return {"value": given} if isinstance(given, str) else given

    @field_validator("mapping", mode="before")
    @classmethod
    def _keys_as_text(cls, mapping: Any) -> Any:
        return {key_text(key): name for key, name in mapping.items()} if isinstance(mapping, Mapping) else mapping


class SplitSpec(Spec):
    splits: Shares | None = None
    split_by: str | None = None
    split_from: SplitFrom | None = None
    split_seed: Annotated[int, Field(strict=True)] | None = None

    @model_validator(mode="after")
    def _has_shares(self) -> "SplitSpec":
        if not self.splits and (self.split_by or self.split_seed is not None):
            key = "split_by" if self.split_by else "split_seed"
            raise ValueError(f"{key} needs splits, such as {{train: 0.9, validation: 0.1}}")
        return self

    @property
    def split_expressions(self) -> frozenset[str]:
        return frozenset(filter(None, (self.split_by, self.split_from.value if self.split_from else None)))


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

    def announce(self, tally: Tally) -> None:
        """Note every split, so that one without samples is noticed."""
        for kind in self._kinds:
            tally.note(_HASHED, kind, count=0)

    def split_of(self, sample: Sample, tally: Tally) -> str:
        if self._from and (name := _text(self._from, sample)):
            tally.note(_NAMED, self._from.text)
            return self._mapping.get(name, name)
        needed = self._by if self._names or not self._from else self._from
        text = _text(needed, sample)
        if not text:
            detail = f"expected {needed.text} to choose the split, found no value{_keys_beside(needed, sample)}"
            raise Rejection("missing_field", detail)
        number = bisect.bisect_right(self._bounds, unit_hash(text, self._seed))
        if not sample.fault:
            tally.note(_HASHED, self._kinds[number])
            if self._from:
                tally.note("split by hash", self._from.text, sample.id)
            if sample.split:
                tally.warn("splits replaces the splits that the samples had from their names or tables", sample.split)
        return self._names[number]


def split_warnings(tally: Tally) -> Iterator[str]:
    """Warn if `splits` decided nothing, and of each split that is empty or far from its share."""
    hashed = tally.topics[_HASHED]
    total = hashed.total()
    if not hashed or not tally.topics[WRITTEN_BY_SPLIT]:
        return
    if not total:
        if tally.topics[_NAMED]:
            yield "splits has no effect, since split_from names the split of every sample"
        return
    advice = "If an earlier job's splits chose these samples, set split_seed to a new number"
    for kind, count in sorted(hashed.items()):
        name, _, given = kind.partition(" ")
        share = min(float(given), 1.0)
        expected = share * total
        gap = abs(count - expected)
        is_far = gap > max(_FAR_SIGMAS * math.sqrt(expected * (1 - share)), _FAR_RATIO * expected, 2)
        if share and not tally.topics[WRITTEN_BY_SPLIT][name]:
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
    for reference in expression.references:
        member, _ = reference.member_in(sample.members)
        if member and member.chunk is None and member.facts and isinstance(member.facts.value, dict):
            return f"; {quote(member.field)} has {quote_some(member.facts.value, 10)}"
    return ""


def _text(expression: Expression, sample: Sample) -> str | None:
    value = expression.value_in(sample)
    return None if value is MISSING else key_text(value)
