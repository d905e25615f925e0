"""Writes that appear whole or not at all."""

import contextlib
import fcntl
import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Protocol, Self

from tarloom.errors import ConfigError, StorageError
from tarloom.hashing import Buffer, crc32c
from tarloom.storage import urls
from tarloom.storage.backends import gcs, s3
from tarloom.storage.clients import connect
from tarloom.storage.leftovers import temporary_name
from tarloom.storage.options import Options
from tarloom.storage.read import stat
from tarloom.storage.retry import NotFound, conflict, storage_errors

ABSENT = ""
"""As the version that a conditional write expects: there must be no file of that name."""

_PART = 16 << 20  # GCS takes multiples of 256 KiB, and S3 at least 5 MiB.
# For a larger write Linux takes huge pages for its cache. In a virtual machine that hands free memory back to its
# host, that was measured to take five times as long.
_MAX_WRITE = 256 << 10


class Upload(ABC):
    """A file that is being written. As a context manager it commits on success and discards on failure."""

    def __init__(self, url: str, options: Options) -> None:
        self.url = url
        self.size = 0
        self._options = options
        self._crc = 0
        self.on_progress: Callable[[int], None] = lambda size: None

    @property
    def crc32c(self) -> str:
        return f"{self._crc:08x}"

    def write(self, data: Buffer) -> int:
        self.size += len(data)
        self._crc = crc32c(data, self._crc)
        with storage_errors(self.url, self._options):
            self._write(data)
        self.on_progress(self.size)
        return len(data)

    def commit(self) -> None:
        try:
            with storage_errors(self.url, self._options):
                self._commit()
        except BaseException:
            self.discard()
            raise

    def discard(self) -> None:
        # The fault that led here is the one to report, and nothing has the final name yet.
        with contextlib.suppress(StorageError), storage_errors(self.url, self._options):
            self._discard()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        if failure is None:
            self.commit()
        else:
            self.discard()

    @abstractmethod
    def _write(self, data: Buffer) -> None: ...

    @abstractmethod
    def _commit(self) -> None: ...

    @abstractmethod
    def _discard(self) -> None: ...


def make_durable(path: str) -> None:
    """Sync a local file or folder to disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def is_at_version(url: str, options: Options, expected: str) -> bool:
    try:
        return stat(url, options).version == expected
    except NotFound:
        return expected == ABSENT


@contextlib.contextmanager
def _sole_writer(path: str) -> Iterator[None]:
    """Keep other conditional writes off a local file. On a file system without locks, this does nothing."""
    with contextlib.ExitStack() as stack:
        try:
            fcntl.flock(stack.enter_context(open(path, "r+b")), fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise conflict(path) from None
        except OSError:
            pass
        yield


class _RenamedFile(Upload):
    """An upload that is written under a temporary name, then renamed."""

    def __init__(self, url: str, options: Options, scratch: str, fsync: bool, expected: str | None) -> None:
        super().__init__(url, options)
        self._fsync, self._expected = fsync and urls.is_local(url), expected
        with storage_errors(url, options):
            self._fs, self._path = connect(url, options)
            _, self._temporary = connect(urls.join(scratch, f".{temporary_name()}.part"), options)
            for path in (self._path, self._temporary):
                self._fs.makedirs(path.rpartition("/")[0] or "/", exist_ok=True)
            self._file = self._fs.open(self._temporary, "wb")

    def _write(self, data: Buffer) -> None:
        view = memoryview(data)
        for start in range(0, len(view), _MAX_WRITE):
            self._file.write(view[start : start + _MAX_WRITE])

    def _commit(self) -> None:
        if self._fsync:
            self._file.flush()
            os.fsync(self._file.fileno())
        self._file.close()
        if not urls.is_local(self.url):
            self._check_version()
            self._fs.mv(self._temporary, self._path)
        elif self._expected is None:
            os.replace(self._temporary, self._path)  # fsspec's mv would copy, in the open, across devices.
        elif not (self._expected == ABSENT and self._link()):
            with _sole_writer(self._path):
                self._check_version()
                os.replace(self._temporary, self._path)
        if self._fsync:
            make_durable(os.path.dirname(self._path))

    def _check_version(self) -> None:
        if self._expected is not None and not is_at_version(self.url, self._options, self._expected):
            raise conflict(self.url)

    def _link(self) -> bool:
        """Give the file its name if that is free, in one step. Return False if it is not, or if links are refused."""
        try:
            os.link(self._temporary, self._path)
        except OSError:
            return False
        os.remove(self._temporary)
        return True

    def _discard(self) -> None:
        try:
            self._file.close()
        finally:
            self._fs.rm_file(self._temporary)


class Transfer(Protocol):
    """The requests that make one object in a bucket. Each checks that the store got the bytes that were sent."""

    def send(self, part: bytes) -> None:
        """Take the next bytes. All calls give equally many, and more are to come."""

    def finish(self, rest: bytes, crc: int) -> None:
        """Make the object appear. `crc` is the CRC-32C of all of it."""

    def abort(self) -> None: ...


class _BucketObject(Upload):
    """An upload to GCS or S3. It is invisible until its last request, so it needs no temporary name."""

    def __init__(self, url: str, options: Options, transfer: Transfer) -> None:
        super().__init__(url, options)
        self._transfer = transfer
        self._pending = bytearray()

    def _write(self, data: Buffer) -> None:
        rest = memoryview(data)
        while len(rest) > (room := _PART - len(self._pending)):
            part, rest = b"".join((self._pending, rest[:room])), rest[room:]
            self._pending.clear()
            self._transfer.send(part)
        self._pending += rest

    def _commit(self) -> None:
        rest, self._pending = bytes(self._pending), bytearray()
        self._transfer.finish(rest, self._crc)

    def _discard(self) -> None:
        self._transfer.abort()


def begin_upload(
    url: str,
    options: Options,
    *,
    scratch: str | None = None,
    fsync: bool = False,
    expected_size: int = 0,
    expected: str | None = None,
) -> Upload:
    """Start writing a file. `scratch` is the folder for its temporary name, on the same device; by default, its own.

    With `expected`, the write fails unless it replaces that version of the file.
    """
    if urls.scheme(url) == "http":
        raise ConfigError(f"{urls.public(url)}: HTTP can be read but not written. Use a folder or a bucket.")
    if urls.scheme(url) == "gs":
        return _BucketObject(url, options, gcs.Transfer(url, options, expected))
    if urls.scheme(url) == "s3":
        return _BucketObject(url, options, s3.Transfer(url, options, expected_size, expected))
    return _RenamedFile(url, options, scratch or urls.parent(url), fsync, expected)
