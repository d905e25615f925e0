"""The bars of the report's histograms."""

import bisect
import itertools
from collections.abc import Callable, Mapping
from typing import NamedTuple

from tarloom.wording import plural

_MAX_BARS = 32
_EXACT_BITS = 6
"""The bits of a value that `histogram_bin` keeps."""
_LONG_TAIL_RATIO = 32


class Bar(NamedTuple):
    height: float
    """As a share of the highest."""
    caption: str


class Histogram(NamedTuple):
    title: str
    total: str
    bars: list[Bar]
    least: str
    median: str
    most: str
    doubles: bool
    """Each bar's range is twice as long as that of the one before."""


def histogram(title: str, counts: Mapping[int, int], noun: str, format_value: Callable[[int], str]) -> Histogram:
    """Group values into bars. `counts` says how often each value occurs."""
    values = sorted(counts)
    cumulative = list(itertools.accumulate(counts[value] for value in values))
    least, median, most = values[0], values[bisect.bisect_left(cumulative, cumulative[-1] / 2)], values[-1]
    doubles = most > _LONG_TAIL_RATIO * max(1, median)
    edges = _doubling_edges(least, most) if doubles else _even_edges(least, most)
    heights = [0] * (len(edges) - 1)
    for value in values:
        heights[bisect.bisect_right(edges, value) - 1] += counts[value]
    bars = []
    for count, (low, end) in zip(heights, itertools.pairwise(edges), strict=True):
        first, last = format_value(low), format_value(end - 1)
        span = first if first == last else f"{first} to {last}"
        bars.append(Bar(count / max(heights), f"{span}: {plural(count, noun)}"))
    return Histogram(
        title,
        plural(cumulative[-1], noun),
        bars,
        least=format_value(least),
        median=format_value(median),
        most=format_value(most),
        doubles=doubles,
    )


def _even_edges(least: int, most: int) -> list[int]:
    # A bar spans whole bins of the stats. A narrower one would show gaps that the data does not have.
    step = 1 << max(0, most.bit_length() - _EXACT_BITS)
    start = least // step * step
    width = step * ((most - start) // step // _MAX_BARS + 1)
    return list(range(start, most + width + 1, width))


def _doubling_edges(least: int, most: int) -> list[int]:
    return [1 << bits >> 1 for bits in range(least.bit_length(), most.bit_length() + 2)]
