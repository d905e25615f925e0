"""The config keys `dtype` and `shape`, which several types share."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tarloom.fields.base import NamedSizes
from tarloom.model import Rejection
from tarloom.wording import printable

if TYPE_CHECKING:
    from tarloom.fields.option_types import ArraySpec, Dtype, Shape


def dtype_name(dtype: np.dtype[Any]) -> str:
    """Return a name that is the same for either byte order."""
    return dtype.name if dtype.kind in "biufcmMO" else str(dtype.newbyteorder("<"))[:200]


class ArrayOptions:
    dtype: "Dtype | None" = None
    shape: "Shape | None" = None


def check_array(
    field: str, spec: "ArrayOptions | ArraySpec", dtype: str | None, shape: Sequence[int], sizes: NamedSizes
) -> None:
    """Raise `Rejection` if the dtype or shape is not the spec's. A named size must match `sizes`, or is added to it."""
    if spec.dtype and dtype != spec.dtype:
        raise Rejection("bad_dtype", f"{field}: expected dtype {spec.dtype}, found {printable(dtype or '')}")
    if spec.shape is None:
        return
    fits, conflict = len(shape) == len(spec.shape), ""
    for wanted, found in zip(spec.shape, shape, strict=False):
        if isinstance(wanted, str):
            size, origin = sizes.setdefault(wanted, (found, field))
            if size != found and not conflict:
                conflict = f" with {wanted} = {size} as in {origin}"
        elif wanted is not None and wanted != found:
            fits = False
    if conflict or not fits:
        expected = ", ".join("any" if size is None else str(size) for size in spec.shape)
        raise Rejection(
            "bad_shape", f"{field}: expected shape ({expected}){conflict if fits else ''}, found {tuple(shape)}"
        )
