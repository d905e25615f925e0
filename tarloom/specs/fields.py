"""The `fields` section."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, field_validator, model_validator

from tarloom.errors import ConfigError
from tarloom.specs.base import Count, Spec, Texts
from tarloom.wording import quote

Shape = list[Annotated[int, Field(ge=0, strict=True)] | Annotated[str, Field(pattern=r"^[^\W\d]\w*$")] | None]
FieldType = Literal["npy", "npz", "json", "text", "int", "image", "audio", "bytes", "class"]


class ArraySpec(Spec):
    dtype: str | None = None
    shape: Shape | None = None

    @field_validator("dtype")
    @classmethod
    def _is_dtype(cls, name: str | None) -> str | None:
        try:
            return name and dtype_name(np.dtype(name))
        except (TypeError, SyntaxError):
            raise ValueError(f"{quote(name or '')} is no numpy dtype; write one such as float32 or uint8") from None


def dtype_name(dtype: np.dtype[Any]) -> str:
    """The same name for either byte order."""
    return dtype.name if dtype.kind in "biufcmMO" else str(dtype.newbyteorder("<"))[:200]


_KEYS_BY_TYPE = {
    "dtype": ("npy", "npz", "image"),
    "shape": ("npy", "npz", "image"),
    "finite": ("npy", "npz"),
    "arrays": ("npz",),
    "decode": ("image", "audio"),
    **dict.fromkeys(("sample_rate", "channels", "min_duration", "max_duration"), ("audio",)),
}


class FieldSpec(ArraySpec):
    """What one field of every sample must be."""

    sources: Texts | None = Field(default=None, alias="from")
    type: FieldType | None = None
    required: bool = True
    finite: bool = False
    arrays: dict[str, ArraySpec] | None = None
    decode: bool = False
    sample_rate: Count | None = None
    channels: Count | None = None
    min_duration: float | None = None
    max_duration: float | None = None

    @model_validator(mode="before")
    @classmethod
    def _implies_type(cls, value: Any) -> Any:
        if isinstance(value, Mapping) and value.get("type") is None:
            implied = [types[0] for key, types in _KEYS_BY_TYPE.items() if value.get(key) not in (None, False)]
            return {**value, "type": implied[-1] if implied else None}
        return {} if value is None else value

    @model_validator(mode="after")
    def _keys_fit_type(self) -> Self:
        for key, types in _KEYS_BY_TYPE.items():
            if getattr(self, key) not in (None, False) and self.type not in types:
                raise ValueError(f"{key} applies to the type {' or '.join(types)}, not to {self.type}")
        return self


Fields = Mapping[str, FieldSpec]
FieldsLike = Mapping[str, FieldSpec | Mapping[str, Any]]


def field_specs(fields: FieldsLike | None) -> dict[str, FieldSpec]:
    """Validated specs under their lower-case names."""
    specs: dict[str, FieldSpec] = {}
    for name, spec in (fields or {}).items():
        if not re.fullmatch(r"[^/\0.][^/\0]*", name) or name.lower() in specs:
            raise ConfigError(
                f"fields: {quote(name)} must differ from the other names, hold no / and start with no dot"
            )
        specs[name.lower()] = FieldSpec.of(spec, f"fields.{name}")
    return specs
