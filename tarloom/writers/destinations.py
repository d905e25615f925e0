"""Where a writer's bytes go: a URL, a command, or a file that is already open."""

import contextlib
import io
import os
import signal
import subprocess
import sys
from typing import Any, Protocol

from tarloom.errors import ConfigError, StorageError
from tarloom.hashing import Buffer
from tarloom.storage import urls
from tarloom.storage.options import Options
from tarloom.storage.retry import storage_errors
from tarloom.storage.upload import begin_upload

_PIPE = "pipe:"


class Destination(Protocol):
    def write(self, data: Buffer, /) -> object: ...
    def commit(self) -> None: ...
    def discard(self) -> None: ...


class OpenFile:
    """A file object. What has been written to it cannot be taken back."""

    def __init__(self, file: Any, *, closes: bool) -> None:
        if not hasattr(file, "write") or isinstance(file, io.TextIOBase):
            raise ConfigError(f"cannot write a tar to a {type(file).__name__}. Give a path, a URL or a binary file.")
        self._file = file
        self._closes = closes and type(file) is not io.BytesIO  # Closing would destroy its content.

    def write(self, data: Buffer) -> None:
        written = self._file.write(data)
        while isinstance(self._file, io.RawIOBase) and written != len(data):  # An unbuffered file may take only part.
            if not written:
                raise StorageError("the file takes no more bytes. Open it in blocking mode.")
            data = memoryview(data)[written:]
            written = self._file.write(data)

    def commit(self) -> None:
        if self._closes:
            self._file.close()
        elif hasattr(self._file, "flush"):
            self._file.flush()

    def discard(self) -> None:
        if self._closes:
            with contextlib.suppress(OSError):  # The fault that led here is the one to report.
                self._file.close()


class _Command:
    """The standard input of a shell command, as in webdataset's `pipe:` URLs."""

    def __init__(self, url: str) -> None:
        self._label = urls.redact(url)
        # In a group of its own, so that all of a shell pipeline can be stopped before it sees the end of its input.
        self._process = subprocess.Popen(url.removeprefix(_PIPE), shell=True, stdin=subprocess.PIPE, process_group=0)
        assert self._process.stdin is not None
        self._input = self._process.stdin

    def write(self, data: Buffer) -> None:
        try:
            self._input.write(data)
            self._input.flush()
        except BrokenPipeError:
            raise StorageError(f"{self._label}: the command stopped reading before the end of the tar") from None

    def commit(self) -> None:
        self._input.close()
        if status := self._process.wait():
            raise StorageError(f"{self._label}: the command ended with status {status}")

    def discard(self) -> None:
        if self._process.returncode is None:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self._process.pid, signal.SIGKILL)
        with contextlib.suppress(BrokenPipeError):
            self._input.close()
        self._process.wait()


def resolve(name: str) -> str:
    """Return a name that means the same after the working directory has changed."""
    return name if name == "-" or name.startswith(_PIPE) else urls.absolute(name)


def open_destination(name: str, options: Options) -> Destination:
    """Open a path, a URL, `pipe:COMMAND`, or `-` for standard output."""
    if name == "-":
        return OpenFile(sys.stdout.buffer, closes=False)
    if name.startswith(_PIPE):
        return _Command(name)
    if not urls.is_local(name):
        return begin_upload(name, options)
    # A rename would replace a device, a named pipe or a link, where the caller means what is behind it.
    if name.startswith(("/dev/stdout", "/dev/fd/")) or (os.path.exists(name) and not os.path.isfile(name)):
        with storage_errors(name, options):
            return OpenFile(open(name, "wb"), closes=True)
    return begin_upload(os.path.realpath(name), options)
