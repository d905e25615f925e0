"""Finds which frames of a video a `map` kept, so that their times and their sound can be kept too."""

import hashlib

import numpy as np

from tarloom.fields.pixels import Pixels


def frame_hash(pixels: Pixels) -> bytes:
    return hashlib.sha256(np.ascontiguousarray(pixels).data).digest()


def sliced_from(frames: Pixels, count: int) -> range | None:
    """Return the slice, if these frames are a view of an array of `count` frames, as `video[2:8]` is."""
    whole = frames.base
    if not isinstance(whole, np.ndarray) or whole.ndim < 3 or len(whole) != count:
        return None
    frame_bytes = whole.strides[0]
    if frame_bytes * count != whole.nbytes or (len(frames) > 1 and frames.strides[0] % frame_bytes):
        return None
    start = (frames.ctypes.data - whole.ctypes.data) // frame_bytes
    step = frames.strides[0] // frame_bytes if len(frames) > 1 else 1
    return range(start, start + step * len(frames), step) if step > 0 else None


def matched_in(frames: Pixels, hashes: list[bytes]) -> list[int] | None:
    """Return the numbers of the original's frames that equal these, in order, unless that can be read in two ways."""
    wanted = [frame_hash(pixels) for pixels in frames]
    starts = [at for at, first in enumerate(hashes) if first == wanted[0] and hashes[at : at + len(wanted)] == wanted]
    if starts:
        return list(range(starts[0], starts[0] + len(wanted))) if len(starts) == 1 else None
    earliest, from_the_end = _first_fit(wanted, hashes), _first_fit(wanted[::-1], hashes[::-1])
    latest = [len(hashes) - 1 - number for number in reversed(from_the_end)]
    return earliest if len(earliest) == len(wanted) and earliest == latest else None


def _first_fit(wanted: list[bytes], hashes: list[bytes]) -> list[int]:
    numbers: list[int] = []
    for number, each in enumerate(hashes):
        if len(numbers) < len(wanted) and each == wanted[len(numbers)]:
            numbers.append(number)
    return numbers
