"""Runs requests in background threads.

`ThreadPoolExecutor` joins its threads when the process ends. After Ctrl-C or an error, that would wait for every
stalled request to use up its timeouts and retries, so these threads are daemons.
"""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

R = TypeVar("R")


def in_background(action: Callable[[], R]) -> Future[R]:
    outcome: Future[R] = Future()

    def run() -> None:
        try:
            outcome.set_result(action())
        except BaseException as error:  # noqa: BLE001 - raised again where the result is asked for
            outcome.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return outcome
