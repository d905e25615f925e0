"""Supervises a command that runs a `map` without worker processes, so that a crash of the function is an error too."""

import atexit
import os
import signal
import sys
import threading
import time
from typing import NoReturn

from tarloom.errors import TarloomError
from tarloom.pipeline.runners.map_output import show_only_map_output
from tarloom.runtime import in_hand
from tarloom.runtime.workspace import temporary_folder

_POLL_SECONDS = 0.05
_INTERRUPT = signal.SIGUSR1
"""Ctrl-C, as the parent passes it on. A terminal sends SIGINT to both, and the child must act on it once."""


def go_on_supervised() -> None:
    """Fork, and return in the child. The parent ends as the child does, or raises if it ends or hangs in a call."""
    notes = temporary_folder()
    parent_is_gone, parent_lives = os.pipe()
    sys.stdout.flush()
    pid = os.fork()
    if pid:
        os.close(parent_is_gone)
        _supervise(pid, notes.url)
    os.close(parent_lives)
    signal.signal(_INTERRUPT, signal.signal(signal.SIGINT, signal.SIG_IGN))
    threading.Thread(target=_end_with_parent, args=(parent_is_gone,), daemon=True).start()
    in_hand.leave_notes_in(notes.url)
    atexit.register(notes.clear)  # An orderly end is no crash, even if a call is still running.
    show_only_map_output()


def _end_with_parent(pipe: int) -> None:
    os.read(pipe, 1)
    os._exit(1)


def _supervise(pid: int, notes: str) -> NoReturn:
    interrupted = threading.Event()

    def interrupt(*_: object) -> None:
        interrupted.set()
        os.kill(pid, _INTERRUPT)

    if signal.getsignal(signal.SIGINT) is not signal.SIG_IGN:
        signal.signal(signal.SIGINT, interrupt)
    while not (ended := os.waitpid(pid, os.WNOHANG))[0]:
        try:
            in_hand.check_timeouts(notes)
        except TarloomError:
            os.kill(pid, signal.SIGKILL)
            raise
        time.sleep(_POLL_SECONDS)
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    status = os.waitstatus_to_exitcode(ended[1])
    if not interrupted.is_set():
        in_hand.check_crash(notes, pid, status)
    if status < 0:
        os.kill(os.getpid(), -status)
    sys.exit(status)
