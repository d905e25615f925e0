"""Gives the calling program its process-wide settings back after a job.

Beam adds a root log handler and a handler for Ctrl-C, gRPC is set up through the environment, a `map` is found through
`sys.path`, and libraries add warning filters as they are imported.
"""

import gc
import logging
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from tarloom.pipeline.runners.shared_context import SharedContext


@contextmanager
def preserve_process_state() -> Iterator[None]:
    """Restore the settings after the block, or after the last of several that overlap."""
    with _SETTINGS, _preserve_signal_handlers():
        yield


@contextmanager
def _preserve_settings() -> Iterator[None]:
    hooks = sys.excepthook, threading.excepthook
    environment, path = dict(os.environ), list(sys.path)
    collects, threshold = gc.isenabled(), gc.get_threshold()
    try:
        with warnings.catch_warnings(), _preserve_logging():
            yield
    finally:
        sys.excepthook, threading.excepthook = hooks
        sys.path[:] = path
        _restore_environment(environment)
        gc.set_threshold(*threshold)
        if collects:
            gc.enable()
        else:
            gc.disable()


_SETTINGS = SharedContext(_preserve_settings)


def _restore_environment(saved: Mapping[str, str]) -> None:
    for name in os.environ.keys() - saved.keys():
        del os.environ[name]
    os.environ.update({name: value for name, value in saved.items() if os.environ.get(name) != value})


@contextmanager
def _preserve_logging() -> Iterator[None]:
    root = logging.getLogger()
    handlers, level, disabled = list(root.handlers), root.level, root.manager.disable
    try:
        yield
    finally:
        root.handlers = handlers
        root.setLevel(level)
        logging.disable(disabled)


@contextmanager
def _preserve_signal_handlers() -> Iterator[None]:
    handlers = {number: signal.getsignal(number) for number in signal.valid_signals()}
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():  # No other thread can set one.
            for number, handler in handlers.items():
                # None stands for a handler from outside Python, which cannot be put back.
                if handler is not None and signal.getsignal(number) is not handler:
                    signal.signal(number, handler)
