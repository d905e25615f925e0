"""What the media types share: errors of their libraries, the keys for durations, and values that have a rate."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tarloom.errors import TarloomError
from tarloom.model import Rejection
from tarloom.payloads.content import Content
from tarloom.wording import printable

_MAX_CAUSE_LENGTH = 200


@contextmanager
def rejecting(expected: str, content: Content | None = None) -> Iterator[None]:
    """Turn a decoder's errors into a `Rejection`, unless storage failed while it read `content`."""
    try:
        yield
    except (TarloomError, Rejection, MemoryError):
        raise
    except Exception as error:  # noqa: BLE001 - on damaged input, the libraries raise errors of nearly every type.
        cause = getattr(error, "strerror", None) or getattr(error, "error_string", None) or str(error)
        found = printable(cause[:_MAX_CAUSE_LENGTH]) or type(error).__name__
        raise Rejection("bad_payload", f"expected {expected}, found a broken one: {found}") from None
    finally:
        if content:  # A decoder may also take a failed read for the end of the file.
            content.raise_storage_fault()


class DurationOptions:
    decode: bool = False
    min_duration: float | None = None
    max_duration: float | None = None


def check_duration(field: str, options: DurationOptions, duration: float) -> None:
    if options.min_duration is not None and duration < options.min_duration:
        raise Rejection("bad_shape", f"{field}: expected at least {options.min_duration} s, found {duration:.3f} s")
    if options.max_duration is not None and duration > options.max_duration:
        raise Rejection("bad_shape", f"{field}: expected at most {options.max_duration} s, found {duration:.3f} s")


class Audio(NamedTuple):
    """Sound with its rate."""

    samples: NDArray[Any]
    """Floats from -1 to 1, or int16, as (frames, channels) or (frames,). Decoding gives float32 with both axes."""
    sample_rate: int


class Video(NamedTuple):
    """Frames with their rate."""

    frames: NDArray[np.uint8]
    """As (T, H, W, 3) or (T, H, W, 1)."""
    fps: float
