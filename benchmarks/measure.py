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

_MAX_MEMORY = 8 * 10**9
_MAX_SECONDS = 1800
_SECONDS_BETWEEN_SAMPLES = 0.02
_SECONDS_BETWEEN_LIMIT_CHECKS = 1.0


class CommandError(Exception):
    """A command failed, or wrote a wrong output."""


class Measurement(NamedTuple):
    seconds: float
    all_processes: int
    """The peak of the sum of proportional set sizes (PSS), in which a page that processes share counts once."""
    largest_process: int
    """The peak resident size of any one process."""


class _Watcher(threading.Thread):
    """Records the peak memory of a process and its children, and kills them if they pass a limit."""

    def __init__(self, pid: int, sample_memory: bool) -> None:
        super().__init__(daemon=True)
        self._root, self._sample_memory = psutil.Process(pid), sample_memory
        self.has_ended = threading.Event()
        self.all_processes = self.largest_process = 0
        self.passed_limit: str | None = None

    def run(self) -> None:
        deadline = time.monotonic() + _MAX_SECONDS
        interval = _SECONDS_BETWEEN_SAMPLES if self._sample_memory else _SECONDS_BETWEEN_LIMIT_CHECKS
        while not self.has_ended.wait(interval):
            if self._sample() > _MAX_MEMORY:
                self.passed_limit = f"{_MAX_MEMORY / 1e9:g} GB of memory"
            elif time.monotonic() > deadline:
                self.passed_limit = f"{_MAX_SECONDS} s"
            if self.passed_limit:
                os.killpg(self._root.pid, signal.SIGKILL)
                return

    def _sample(self) -> int:
        """Update the peaks, and return the sum of the resident sizes."""
        resident = proportional = 0
        with contextlib.suppress(psutil.NoSuchProcess):
            for process in (self._root, *self._root.children(recursive=True)):
                with contextlib.suppress(psutil.NoSuchProcess):
                    size = process.memory_info().rss
                    resident += size
                    self.largest_process = max(self.largest_process, size)
                    if self._sample_memory:
                        # Only Linux has a PSS.
                        proportional += process.memory_full_info().pss if psutil.LINUX else size
        self.all_processes = max(self.all_processes, proportional)
        return resident


def measured(command: Sequence[str], sample_memory: bool = True) -> Measurement:
    """Run a command. Raise `CommandError` if it fails, or passes the memory limit or the time limit.

    Reading a PSS walks the process's page tables, which slows it. So use the seconds only without `sample_memory`, and
    the memory only with it.
    """
    with tempfile.TemporaryFile("w+") as log:
        started = time.perf_counter()
        with subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True) as process:
            watcher = _Watcher(process.pid, sample_memory)
            watcher.start()
            try:
                status = process.wait()
            except KeyboardInterrupt:
                os.killpg(process.pid, signal.SIGKILL)
                raise
            finally:
                watcher.has_ended.set()
        seconds = time.perf_counter() - started
        watcher.join()
        if status:
            log.seek(0)
            ending = f"was killed at {watcher.passed_limit}" if watcher.passed_limit else f"ended with {status}"
            raise CommandError(f"{' '.join(command)} {ending}:\n{log.read()[-3000:]}")
    return Measurement(seconds, watcher.all_processes, watcher.largest_process)
