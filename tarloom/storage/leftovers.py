"""Temporary names that say which process made them, so that what a killed one left can be removed."""

import contextlib
import os
import re
import shutil
import uuid

from tarloom.hashing import fingerprint


def _machine() -> str:
    # Machines and containers may share a folder, but not their process ids.
    return fingerprint(os.uname().nodename)[:8]


def temporary_name() -> str:
    return f"{_machine()}-{os.getpid()}-{uuid.uuid4().hex[:12]}"


def _is_running(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError as error:
        return isinstance(error, PermissionError)  # Another user's.
    return True


def remove_leftovers(folder: str) -> None:
    """Remove from a local folder the `run-*` folders and `.*.part` files of processes that have ended."""
    own = re.compile(rf"(?:run-|\.){_machine()}-(\d{{1,9}})-[0-9a-f]{{12}}(?:\.part)?")
    try:
        names = os.listdir(folder)
    except OSError:
        return
    for found in filter(None, map(own.fullmatch, names)):
        if not _is_running(int(found[1])):
            path = os.path.join(folder, found[0])
            with contextlib.suppress(OSError):  # Another run may be at it too.
                if path.endswith(".part"):
                    os.remove(path)
                else:
                    shutil.rmtree(path)
