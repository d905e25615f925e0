"""Shows progress on standard error: bars on a terminal, plain lines in a log."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from tarloom.pipeline.listing import Listing
from tarloom.runtime.progress import MAP, MAP_REUSED, MAP_TOTAL, SCAN, WAIT_UNTIL, WRITE, WRITE_TOTAL, read_progress
from tarloom.storage.folder import Folder
from tarloom.storage.waits import show_wait
from tarloom.wording import byte_size, plural

_SECONDS_BETWEEN_LINES = 10


def _amount(stage: str, done: int, total: int) -> str:
    return f"{done:,} of {plural(total, 'sample')}" if stage == MAP else f"{byte_size(done)} of {byte_size(total)}"


def _rate(stage: str, rate: float) -> str:
    return f"{rate:,.{0 if rate >= 100 else 2}f} samples/s" if stage == MAP else f"{byte_size(rate)}/s"


class _Lines:
    def __init__(self) -> None:
        self._started: dict[str, float] = {}
        self._finished: set[str] = set()
        self._refreshed = self._refreshed_before = time.monotonic()
        self._due = self._refreshed + _SECONDS_BETWEEN_LINES

    def show(self, stage: str, done: int, total: int) -> None:
        now = time.monotonic()
        if stage == SCAN:  # Each refresh shows it first.
            self._refreshed_before, self._refreshed = self._refreshed, now
        started = self._started.setdefault(stage, self._refreshed_before)
        if not total or stage in self._finished or (done < total and now < self._due):
            return
        self._due, rate = now + _SECONDS_BETWEEN_LINES, done / max(now - started, 1e-3)
        line = f"{stage}: {_amount(stage, done, total)}"
        if done >= total:
            self._finished.add(stage)
        if rate and (done < total or stage == MAP):
            line += f", {_rate(stage, rate)}, {timedelta(seconds=round((total - done) / rate))} left"
        print(line, file=sys.stderr, flush=True)

    def close(self) -> None:
        pass


class _Bars:
    def __init__(self) -> None:
        from rich import progress
        from rich.console import Console

        columns = (progress.BarColumn(), "{task.fields[amount]}", "{task.fields[rate]}")
        remaining = progress.TimeRemainingColumn(elapsed_when_finished=True)
        self._bars = progress.Progress("{task.description:5}", *columns, remaining, console=Console(stderr=True))
        self._tasks: dict[str, Any] = {}
        self._bars.start()

    def show(self, stage: str, done: int, total: int) -> None:
        if stage not in self._tasks:
            self._tasks[stage] = self._bars.add_task(stage, amount="", rate="")
        speed = next(task.speed for task in self._bars.tasks if task.id == self._tasks[stage])
        texts: dict[str, Any] = {"amount": _amount(stage, done, total), "rate": _rate(stage, speed) if speed else ""}
        self._bars.update(self._tasks[stage], completed=done, total=total, **texts)

    def close(self) -> None:
        self._bars.stop()


@contextmanager
def show_progress(folder: Folder | None, listing: Listing) -> Iterator[None]:
    """Show the progress that the workers record in `folder`, if there is one."""
    if folder is None:
        yield
        return
    display = _Bars() if sys.stderr.isatty() else _Lines()
    scan_total, ended = sum(chunk.blob.size for chunk in listing.chunks), threading.Event()

    def refresh(is_finished: bool = False) -> None:
        done = read_progress(folder)
        if is_finished:  # A worker that died may not have told of its last work.
            done[WRITE] = done[WRITE_TOTAL]
        show_wait(done[WAIT_UNTIL] / 1000, "a worker has met a rate limit")
        # A bundle that is retried counts twice.
        display.show(SCAN, min(done[SCAN], scan_total), scan_total)
        if done[MAP_TOTAL]:
            # Results that are reused would flatter the rate.
            left = max(0, done[MAP_TOTAL] - done[MAP_REUSED])
            display.show(MAP, min(done[MAP], left), left)
        if done[WRITE_TOTAL]:
            display.show(WRITE, min(done[WRITE], done[WRITE_TOTAL]), done[WRITE_TOTAL])

    def follow() -> None:
        while not ended.wait(0.2 if folder.is_local else 5):
            refresh()

    follower = threading.Thread(target=follow, daemon=True)
    follower.start()
    try:
        yield
        ended.set()
        follower.join()
        refresh(is_finished=True)
    finally:
        ended.set()
        display.close()
