"""The settings that give each sample its split."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import AfterValidator, AliasChoices, Field, field_validator, model_validator

from tarloom.names import key_text
from tarloom.specs.base import Spec
from tarloom.wording import quote

SPLIT_NAME = re.compile(r"\w[\w.-]{0,99}")


def _check_shares(shares: dict[str, float]) -> dict[str, float]:
    for name in shares:
        if not SPLIT_NAME.fullmatch(name):
            raise ValueError(f"{quote(name)} cannot be part of a file name; use letters, digits, _, - and .")
    if abs(sum(shares.values()) - 1) > 1e-3:
        raise ValueError(f"the shares must add up to 1, not {sum(shares.values()):g}")
    return shares


Shares = Annotated[dict[str, Annotated[float, Field(ge=0)]], AfterValidator(_check_shares)]


class SplitFrom(Spec):
    """A value that names the split. `mapping` renames the values that it lists."""

    value: str = Field(validation_alias=AliasChoices("value", "from"))
    mapping: dict[str, str] = Field(default_factory=dict, validation_alias=AliasChoices("mapping", "map"))

    @model_validator(mode="before")
    @classmethod
    def _accept_bare_value(cls, given: Any) -> Any:
        return {"value": given} if isinstance(given, str) else given

    @field_validator("mapping", mode="before")
    @classmethod
    def _keys_as_text(cls, mapping: Any) -> Any:
        return {key_text(key): name for key, name in mapping.items()} if isinstance(mapping, Mapping) else mapping

    def split_for(self, value: str) -> str:
        """Return the split that a value names. A spreadsheet's `TRUE` fits the key `true`, and pandas' `1.0` fits 1."""
        if value in self.mapping:
            return self.mapping[value]
        return next((name for key, name in self.mapping.items() if _plain(key) == _plain(value)), value)


def _plain(value: str) -> str:
    text = value.strip().casefold()
    return text.removesuffix(".0") if text.removesuffix(".0").removeprefix("-").isdigit() else text


class SplitSpec(Spec):
    splits: Shares | None = None
    split_by: str | None = None
    split_from: SplitFrom | None = None
    split_seed: Annotated[int, Field(strict=True)] | None = None

    @model_validator(mode="after")
    def _check_has_shares(self) -> "SplitSpec":
        if not self.splits and (self.split_by or self.split_seed is not None):
            key = "split_by" if self.split_by else "split_seed"
            raise ValueError(f"{key} needs splits, such as {{train: 0.9, validation: 0.1}}")
        return self

    @property
    def split_expressions(self) -> frozenset[str]:
        return frozenset(filter(None, (self.split_by, self.split_from.value if self.split_from else None)))
