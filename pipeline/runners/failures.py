"""Finds tarloom's own error in what a runner reports, which is a traceback as text."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tarloom.errors import ConfigError, DataError, StorageError, TarloomError
from tarloom.storage.urls import redact
from tarloom.wording import printable

_STEP = r" \[while running '"
_RAISED = re.compile(rf"\b(tarloom[\w.]*)\.(\w+): ((?:(?!Traceback \(most).)*?){_STEP}", re.DOTALL)
_ANY_RAISED = re.compile(rf"^(?:.*?: )??([\w.]+(?:Error|Exception)\b.*?){_STEP}", re.MULTILINE)
_GRPC_DETAILS = re.compile(r'^\tdetails = "(.*?)"?$', re.MULTILINE)
_LOST_TASK_MANAGER = re.compile(r"(Heartbeat of )?TaskManager with id \S+ +(is no longer reachable|timed out)\.")
_PUBLIC_ERRORS = (ConfigError, DataError, StorageError, TarloomError)


@contextmanager
def translate_failures() -> Iterator[None]:
    """Turn a runner's exception into the `TarloomError` behind it."""
    try:
        yield
    except Exception as error:
        if isinstance(error.__context__, KeyboardInterrupt):  # Beam wraps one that arrives inside a DoFn.
            raise KeyboardInterrupt from None
        raise as_own_error(error) from error


def as_own_error(error: Exception) -> TarloomError:
    text = str(error)
    if isinstance(error, TarloomError):
        return _public_class(type(error))(re.split(_STEP, text)[0])
    if found := _RAISED.search(text):
        return _public_class(getattr(sys.modules.get(found[1]), found[2], None))(found[3])
    cause = _ANY_RAISED.search(text)
    if not cause and (lost := _LOST_TASK_MANAGER.search(text)):
        return TarloomError(
            f"Flink gave up the job: {printable(lost[0])}\n"
            "The same command goes on where it stopped. The job manager's restart-strategy lets Flink retry."
        )
    if not cause and "Insufficient number of network buffers" in text:
        return TarloomError(
            "Flink has too few network buffers for the steps of this job that run at once.\n"
            "Set taskmanager.network.sort-shuffle.min-buffers: 32 on each task manager, and run the same command again."
        )
    summary = cause[1] if cause else f"{type(error).__name__}: {_main_line(text)}"
    return TarloomError(
        f"The job failed with {printable(redact(summary)[:500])}\nRun it with --debug for the traceback."
    )


def _main_line(text: str) -> str:
    """Return gRPC's details, or else the last line that is no frame of a Python or Java traceback."""
    if details := _GRPC_DETAILS.search(text):
        return details[1]
    lines = text.strip().splitlines()
    return next((line for line in reversed(lines) if line[:1].strip()), "")


def _public_class(raised: object) -> type[TarloomError]:
    return next(
        (kind for kind in _PUBLIC_ERRORS if isinstance(raised, type) and issubclass(raised, kind)), TarloomError
    )
