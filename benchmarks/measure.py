"""Runs one command and takes its time and memory."""

import contextlib
import os
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Sequence
from typing import NamedTuple

import psutil

MEMORY_CAP = 8 * 10**9
_SECONDS_CAP = 1800


class Measurement(NamedTuple):
    seconds: float
    all_processes: int
    """The peak of the sum of resident sizes, which counts shared pages once for each process."""
    largest_process: int


def _resident_sizes(root: psutil.Process) -> list[int]:
    sizes = []
    with contextlib.suppress(psutil.NoSuchProcess):
        for process in (root, *root.children(recursive=True)):
            with contextlib.suppress(psutil.NoSuchProcess):
                sizes.append(process.memory_info().rss)
    return sizes


def measured(command: Sequence[str]) -> Measurement:
    """A command that passes the memory cap or the time limit is killed."""
    ended, peaks = threading.Event(), [0, 0]

    def watch(root: psutil.Process) -> None:
        while not ended.wait(0.1):
            sizes = _resident_sizes(root)
            peaks[:] = max(peaks[0], sum(sizes)), max([peaks[1], *sizes])
            if peaks[0] > MEMORY_CAP or time.perf_counter() - started > _SECONDS_CAP:
                os.killpg(root.pid, signal.SIGKILL)
                return

    with tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        with subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True) as process:
            threading.Thread(target=watch, args=[psutil.Process(process.pid)], daemon=True).start()
            try:
                status = process.wait()
            except KeyboardInterrupt:
                os.killpg(process.pid, signal.SIGKILL)
                raise
            finally:
                ended.set()
        seconds = time.perf_counter() - started
        if status:
            log.seek(0)
            raise RuntimeError(f"{' '.join(command)} ended with {status}:\n{log.read()[-3000:]}")
    return Measurement(seconds, *peaks)
