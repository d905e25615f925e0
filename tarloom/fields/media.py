"""What the media types share: errors of their libraries, and the keys `min_duration` and `max_duration`."""

from collections.abc import Iterator
from contextlib import contextmanager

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
