"""Tells what kind of value a user's code has given."""

import numbers
from collections.abc import Mapping
from typing import Any

import numpy as np

from tarloom.fields.media import Audio, Video
from tarloom.hashing import Buffer

_MIN_SAMPLE_RATE = 1000
"""An array beside a smaller number is rather a vector with its label."""


def is_same(a: Any, b: Any) -> bool:
    if type(a) is not type(b):
        return False
    if isinstance(a, np.ndarray):
        return (a.dtype, a.shape) == (b.dtype, b.shape) and a.tobytes() == b.tobytes()
    if isinstance(a, dict):
        return list(a) == list(b) and all(is_same(a[key], b[key]) for key in a)
    if isinstance(a, list | tuple):
        return len(a) == len(b) and all(map(is_same, a, b))
    if isinstance(a, float):  # Unlike `==`, this takes NaN for itself, and tells -0.0 from 0.0.
        return bool(a.hex() == b.hex())
    return bool(a == b)


def scalar_type(value: Any) -> str | None:
    """Return the field type of a number or a bool, be it Python's or numpy's."""
    if isinstance(value, bool | np.bool_):
        return "bool"
    if isinstance(value, int | np.integer) and not isinstance(value, np.timedelta64):
        return "int"
    return "float" if isinstance(value, float | np.float32 | np.float16) else None


def is_picture(value: Any) -> bool:
    return type(value).__module__.startswith("PIL.")


def as_media(value: Any, is_audio_field: bool) -> Audio | Video | None:
    """Return a value that is sound or video with its rate. Sound may also be a pair, or a dict as `datasets` has it."""
    if isinstance(value, Audio | Video):
        return value
    if isinstance(value, Mapping) and value.keys() - {"path"} == {"array", "sampling_rate"}:
        value = value["array"], value["sampling_rate"]
    if not (isinstance(value, tuple | list) and len(value) == 2):
        return None
    samples, rate = value[::-1] if isinstance(value[0], numbers.Real) else value  # scipy puts the rate first.
    if scalar_type(rate) not in ("int", "float"):
        return None
    is_sound = getattr(samples, "ndim", 0) in (1, 2) and rate >= _MIN_SAMPLE_RATE
    return Audio(samples, rate) if is_sound or (is_audio_field and hasattr(samples, "__len__")) else None


def is_list_of_files(value: Any) -> bool:
    """Return whether the value is a list of pictures, arrays, sounds, videos or bytes."""
    return isinstance(value, list | tuple) and len(value) > 0 and all(map(_is_file, value))


def _is_file(item: Any) -> bool:
    is_array = isinstance(item, np.ndarray) and item.ndim > 0
    return is_array or isinstance(item, Buffer) or is_picture(item) or as_media(item, False) is not None


def numbers_within(value: Any, *, in_arrays: bool) -> int:
    """Count the numbers that a value holds at any depth, or only those in arrays."""
    count, waiting = 0, [value]
    while waiting:
        item = waiting.pop()
        if isinstance(item, np.ndarray):
            count += item.size
        elif isinstance(item, dict | list | tuple):
            waiting += item.values() if isinstance(item, dict) else item
        else:
            count += isinstance(item, np.generic) or (not in_arrays and isinstance(item, int | float))
    return count
