"""The count, mean, spread and extremes of arrays, in a form that merges."""

import math
from collections.abc import Iterable
from functools import reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tarloom.expressions.paths import STATISTICS

_VALUES_AT_ONCE = 1 << 16


class Moments(NamedTuple):
    """Of no values by default. As in numpy, one NaN makes all but the count NaN."""

    total: int = 0
    """How many values there are."""
    mean: float = 0.0
    m2: float = 0.0
    """The sum of their squared distances from the mean."""
    min: float = math.inf
    max: float = -math.inf

    @property
    def std(self) -> float:
        return math.sqrt(self.m2 / self.total)

    def merged(self, other: "Moments") -> "Moments":
        """Return the moments of both together, by the formula of Chan, Golub and LeVeque."""
        if not (self.total and other.total):
            return self if self.total else other
        total, step = self.total + other.total, other.mean - self.mean
        share = other.total / total
        mean = self.mean + step * share if math.isfinite(step) else self.mean * (1 - share) + other.mean * share
        m2 = self.m2 + other.m2 + step * step * self.total * share
        if math.isnan(self.min) or math.isnan(other.min):
            return Moments(total, mean, m2, math.nan, math.nan)
        return Moments(total, mean, m2, min(self.min, other.min), max(self.max, other.max))


def statistics(moments: Moments) -> dict[str, Any]:
    """Return what expressions can ask of an array, by its step in a path. One without values has none."""
    return {step: getattr(moments, name) for name, step in STATISTICS.items()} if moments.total else {}


def has_moments(dtype: np.dtype[Any]) -> bool:
    return dtype.kind in "biuf"


def moments_of(array: NDArray[Any]) -> Moments:
    """Return the moments of an array of real numbers or bools. It converts only a few values to doubles at a time."""
    flat = array.ravel("K")
    return merged(_of_block(flat[at : at + _VALUES_AT_ONCE]) for at in range(0, flat.size, _VALUES_AT_ONCE))


def merged(parts: Iterable[Moments]) -> Moments:
    return reduce(Moments.merged, parts, Moments())


def _of_block(values: NDArray[Any]) -> Moments:
    with np.errstate(invalid="ignore", over="ignore"):
        doubles = values.astype(np.float64)
        mean = float(doubles.mean())
        doubles -= mean
        m2 = float(np.square(doubles, out=doubles).sum())
    exact = float if values.dtype.kind == "f" else int
    return Moments(values.size, mean, m2, exact(values.min()), exact(values.max()))
