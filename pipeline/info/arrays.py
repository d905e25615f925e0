"""Summarizes all values of an array field, from the statistics that expressions give of each array."""

import math
from collections.abc import Sequence
from typing import Any

from tarloom.dataset.index.values import fields_at
from tarloom.expressions.expression import Expression
from tarloom.expressions.paths import FieldPath
from tarloom.fields.moments import Moments, merged
from tarloom.pipeline.config import Config
from tarloom.pipeline.info.output import Output

_PARTS = ("shape", "mean()", "std()", "min()", "max()")


def parts_of(name: str, source: Config | Output) -> list[str]:
    """Return the expressions that the summary of an array field is made from, or none for any other name."""
    path = Expression(name, "names").tree
    if not isinstance(path, FieldPath) or path.is_built_in or path.subscripts:
        return []
    if isinstance(source, Output):
        fields = fields_at(path, source.fields)
        is_whole = all(path.length_in(field, field.rpartition(".")[2]) == len(path.names) for field in fields)
        is_array = bool(fields) and is_whole and all(own.type == "npy" and own.shape != [] for own in fields.values())
    elif spec := source.fields.get(str(path)):
        is_array = spec.type == "npy" and spec.active_options.get("shape") not in ([], ())
    else:
        is_array = path.names[-1] == "npy"
    return [f"{name}.{part}" for part in _PARTS] if is_array else []


def summarize_arrays(rows: Sequence[tuple[Any, ...]]) -> dict[str, Any]:
    """Describe the values of all arrays together. An array with NaN or infinity is counted, and left out."""
    present = [row for row in rows if row[0] is not None]
    filled = [row for row in present if math.prod(row[0])]
    finite = [row for row in filled if all(value is not None and math.isfinite(value) for value in row[1:])]
    total = merged(_moments(*row) for row in finite)
    summary = {"count": len(present), "missing": len(rows) - len(present), "not_finite": len(filled) - len(finite)}
    if not total.total:
        return summary | {"values": 0}
    return summary | {"values": total.total, "mean": total.mean, "std": total.std, "min": total.min, "max": total.max}


def _moments(shape: Sequence[int], mean: float, std: float, least: float, greatest: float) -> Moments:
    count = math.prod(shape)
    return Moments(count, mean, std * std * count, least, greatest)
