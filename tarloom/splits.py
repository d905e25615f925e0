"""Gives each sample its split."""

import bisect
import itertools
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, AliasChoices, Field, field_validator, model_validator

from tarloom.expression import Expression
from tarloom.hashing import unit_hash
from tarloom.model import Rejection, Sample
from tarloom.references import MISSING
from tarloom.specs import SPLIT_NAME, Spec
from tarloom.tables.rows import key_text
from tarloom.tally import Tally
from tarloom.wording import quote, quote_some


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

    @model_validator(mode="after")
    def _has_shares(self) -> "SplitSpec":
        if self.split_by and not self.splits:
            raise ValueError("split_by needs splits, such as {train: 0.9, validation: 0.1}")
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

    def split_of(self, sample: Sample, tally: Tally) -> str:
        if self._from and (name := _text(self._from, sample)):
            return self._mapping.get(name, name)
        needed = self._by if self._names or not self._from else self._from
        text = _text(needed, sample)
        if not text:
            detail = f"expected {needed.text} to choose the split, found no value{_keys_beside(needed, sample)}"
            raise Rejection("missing_field", detail)
        if self._from and not sample.fault:
            tally.note("split by hash", self._from.text, sample.id)
        return self._names[bisect.bisect_right(self._bounds, unit_hash(text))]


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
