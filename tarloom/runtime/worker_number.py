"""Numbers the processes that run one `map` on a machine, on any runner."""

import fcntl
import itertools
import os
from functools import cache

from tarloom.hashing import seeded_hash
from tarloom.runtime.workspace import private_home
from tarloom.storage.retry import storage_errors

_MAX_WORKERS = 1 << 16
_number = 0


def worker_number() -> int:
    """Return this worker's number among those that run the `map` on this machine, from 0.

    Call it in the function, or while its class is made, for example to choose a GPU.
    """
    return _number


@cache
def _lock_file() -> int:
    return os.open(os.path.join(private_home(), "workers"), os.O_RDWR | os.O_CREAT, 0o600)


def claim_worker_number(step: str) -> None:
    """Give this process the lowest number that no other process holds for the step.

    Beam does not tell a worker its place. So a number is a lock on one byte of a file, which ends with its process.
    """
    global _number
    first = seeded_hash("workers", step) % (1 << 40) * _MAX_WORKERS
    with storage_errors(private_home(), {}):
        for number in itertools.count():
            try:
                fcntl.lockf(_lock_file(), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, first + number)
            except (BlockingIOError, PermissionError):
                continue
            _number = number
            return
