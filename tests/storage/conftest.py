import threading
import time

import pytest

from tarloom.storage import retry


class Clock(threading.local):
    """Stands in for `time`. A sleep moves the thread's clock, but takes no time."""

    slept = 0.0

    def sleep(self, seconds):
        self.slept += seconds

    def monotonic(self):
        return time.monotonic() + self.slept

    def time(self):
        return time.time() + self.slept


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    """The clock of the retries."""
    clock = Clock()
    monkeypatch.setattr(retry, "time", clock)
    return clock
