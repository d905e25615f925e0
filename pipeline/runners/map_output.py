"""Lets the log and the warnings of a `map` through, in a process that hides those of Beam and the storage clients."""

import logging
import os
import sys
import threading
import warnings
from typing import Any

from tarloom.errors import DEBUG_VARIABLE, TarloomWarning
from tarloom.samples.map.caller import THREAD_NAME


def show_only_map_output() -> None:
    """From now on, drop log records and warnings unless they come from the thread that calls the function."""
    logging.disable(logging.NOTSET)
    if os.environ.get(DEBUG_VARIABLE):
        return
    make_record, show_warning = logging.getLogRecordFactory(), warnings.showwarning

    def make_or_mute(*args: Any, **keywords: Any) -> logging.LogRecord:
        record = make_record(*args, **keywords)
        if record.threadName != THREAD_NAME:
            record.levelno = -1  # Below the level of every handler, also of one that the function adds.
        return record

    def show_or_drop(message: Warning | str, category: type[Warning], filename: str, lineno: int, *_: Any) -> None:
        if threading.current_thread().name == THREAD_NAME:
            sys.stderr.write(warnings.formatwarning(message, category, filename, lineno))
        elif issubclass(category, TarloomWarning):
            show_warning(message, category, filename, lineno)

    logging.setLogRecordFactory(make_or_mute)
    warnings.showwarning = show_or_drop  # type: ignore[assignment]
