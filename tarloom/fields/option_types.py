"""Validated types for the config keys of field types.

`TarWriter` loads the field types but not pydantic. So a type imports these only for type checking and names them in
quotes, and `spec.py` looks them up here.
"""

from typing import Annotated, Literal

import numpy as np
from pydantic import AfterValidator, Field

from tarloom.fields.shapes import dtype_name
from tarloom.specs import Count, Size, Spec
from tarloom.wording import quote

__all__ = ["ArraySpec", "Count", "Dtype", "Mode", "Shape", "Size"]


def _normalize_dtype(name: str) -> str:
    try:
        return name and dtype_name(np.dtype(name))
    except (TypeError, SyntaxError):
        raise ValueError(f"{quote(name)} is no numpy dtype; write one such as float32 or uint8") from None


Dtype = Annotated[str, AfterValidator(_normalize_dtype)]
Mode = Literal["rgb", "gray", "index"]
Shape = list[Annotated[int, Field(ge=0, strict=True)] | Annotated[str, Field(pattern=r"^[^\W\d]\w*$")] | None]


class ArraySpec(Spec):
    dtype: Dtype | None = None
    shape: Shape | None = None
