"""Finds a video's number of frames, duration and frame rate, without decoding it."""

import itertools
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

from tarloom.fields.containers import is_format

_MAX_ALWAYS_COUNTED = 2 << 20
_SAMPLED_PACKETS = 16
_SLACK = Fraction(2, 1000)
"""Matroska rounds its times to milliseconds."""


class Timing(NamedTuple):
    frames: int
    duration: float
    fps: float
    """The mean, if the rate varies."""


def timing_of(container: Any, stream: Any, size: int) -> Timing:
    """Use the container's index or header where that will do. Otherwise read its packets, and count them."""
    rate = stream.average_rate or stream.guessed_rate
    if _has_full_index(container, stream):
        # A clip that was cut without encoding starts with frames that are decoded but not shown.
        frames = sum(not entry.is_discard for entry in stream.index_entries)
        return _timing(frames, stream.duration * stream.time_base, rate)
    spans = _spans(container, stream)
    first = list(itertools.islice(spans, _SAMPLED_PACKETS))
    if first and rate and size > _MAX_ALWAYS_COUNTED and (end := _stated_end(container, stream)):
        starts = [start for start, _ in first]
        if all(_is_on_grid(time - min(starts), rate) for time in (*starts, end)) and _has_no_gap(starts, rate):
            return _timing(round((end - min(starts)) * rate), end - min(starts), rate)
    return _counted([*first, *spans], rate)


def _has_full_index(container: Any, stream: Any) -> bool:
    if not stream.frames or not stream.duration:  # As in a fragmented MP4.
        return False
    return is_format(container, "mov") or (is_format(container, "avi") and len(stream.index_entries) == stream.frames)


def _spans(container: Any, stream: Any) -> Iterator[tuple[Fraction, Fraction]]:
    """Yield the start and the length of each frame in seconds, in the order of decoding. A length may be 0."""
    time = 0
    for packet in container.demux(stream):
        if packet.size and not packet.is_discard:
            time = next(known for known in (packet.pts, packet.dts, time) if known is not None)
            yield time * stream.time_base, (packet.duration or 0) * stream.time_base


def _stated_end(container: Any, stream: Any) -> Fraction | None:
    """Return when a Matroska file says that its video ends. Its own duration may be that of a longer sound track."""
    if not is_format(container, "matroska"):
        return None
    try:
        hours, minutes, seconds = map(Fraction, stream.metadata["DURATION"].split(":"))
    except (KeyError, ValueError):
        return Fraction(container.duration, 10**6) if container.duration and len(container.streams) == 1 else None
    return 3600 * hours + 60 * minutes + seconds


def _is_on_grid(time: Fraction, rate: Fraction) -> bool:
    return abs(time - round(time * rate) / rate) <= _SLACK


def _has_no_gap(starts: list[Fraction], rate: Fraction) -> bool:
    """Frames are stored out of order, so only the earlier half of these is sure to be complete."""
    earlier = sorted(starts)[: len(starts) // 2 + 1]
    return round((earlier[-1] - earlier[0]) * rate) == len(earlier) - 1


def _counted(spans: list[tuple[Fraction, Fraction]], rate: Fraction | None) -> Timing:
    if not spans:
        return Timing(0, 0.0, 0.0)
    (start, _), (last_start, last_length) = min(spans), max(spans)
    mean_length = (last_start - start) / max(1, len(spans) - 1)
    return _timing(len(spans), last_start - start + (last_length or mean_length), rate)


def _timing(frames: int, duration: Fraction, rate: Fraction | None) -> Timing:
    """Prefer the stated rate, such as 30000/1001, where it agrees with the times to within one frame."""
    if rate and (not duration or abs(frames / rate - duration) <= _SLACK):
        return Timing(frames, float(frames / rate), float(rate))
    if rate and abs(frames - duration * rate) < 1:
        return Timing(frames, float(duration), float(rate))
    return Timing(frames, float(duration), float(frames / duration) if duration else 0.0)
