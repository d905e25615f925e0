"""Validated types for the config keys of field types.

`TarWriter` loads the field types but not pydantic. So a type imports these only for type checking and names them in
quotes, and `spec.py` looks them up here.
"""

from collections import Counter
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import AfterValidator, BeforeValidator, Field

from tarloom.fields.shapes import dtype_name
from tarloom.fields.text import as_text
from tarloom.specs import Count, Size, Spec
from tarloom.wording import quote

__all__ = ["ArraySpec", "Classes", "Count", "Dtype", "Mode", "Shape", "Size"]


def _normalize_dtype(name: str) -> str:
    try:
        return name and dtype_name(np.dtype(name))
    except (TypeError, SyntaxError):
        raise ValueError(f"{quote(name)} is no numpy dtype; write one such as float32 or uint8") from None


def _as_label(value: Any) -> Any:
    return as_text(value) if isinstance(value, int | float) else value


def _check_labels(labels: list[str]) -> list[str]:
    if not labels:
        raise ValueError("list at least one label")
    ((label, count),) = Counter(labels).most_common(1)
    if count > 1:
        raise ValueError(f"{quote(label)} is listed {count} times")
    return labels


Classes = Annotated[list[Annotated[str, BeforeValidator(_as_label)]], AfterValidator(_check_labels)]
Dtype = Annotated[str, AfterValidator(_normalize_dtype)]
Mode = Literal["rgb", "gray", "index"]
Shape = list[Annotated[int, Field(ge=0, strict=True)] | Annotated[str, Field(pattern=r"^[^\W\d]\w*$")] | None]


class ArraySpec(Spec):
    dtype: Dtype | None = None
    shape: Shape | None = None
