"""Writes that appear whole or not at all."""

import base64
import contextlib
import hashlib
import os
import re
import uuid
from abc import ABC, abstractmethod
from typing import Any, Self

from tarloom.errors import ConfigError, StorageError
from tarloom.hashing import Buffer, crc32c
from tarloom.storage import urls
from tarloom.storage.clients import Options, connect
from tarloom.storage.retry import PassingFault, request, storage_errors

_PART = 16 << 20
_MOST_PARTS = 9000  # S3 takes 10,000.


class Upload(ABC):
    """A file in the making. As a context manager it commits on success and discards on failure."""

    def __init__(self, url: str, options: Options) -> None:
        self.url = url
        self.size = 0
        self._options = options
        self._crc = 0

    @property
    def crc32c(self) -> str:
        return f"{self._crc:08x}"

    def write(self, data: Buffer) -> int:
        self.size += len(data)
        self._crc = crc32c(data, self._crc)
        with storage_errors(self.url, self._options):
            self._write(data)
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


class _RenamedFile(Upload):
    """Written under a temporary name, then renamed."""

    def __init__(self, url: str, options: Options, scratch: str, fsync: bool) -> None:
        super().__init__(url, options)
        self._fsync = fsync and urls.is_local(url)
        with storage_errors(url, options):
            self._fs, self._path = connect(url, options)
            _, self._temporary = connect(urls.join(scratch, f".{uuid.uuid4().hex}.part"), options)
            for path in (self._path, self._temporary):
                self._fs.makedirs(path.rpartition("/")[0] or "/", exist_ok=True)
            self._file = self._fs.open(self._temporary, "wb")

    def _write(self, data: Buffer) -> None:
        self._file.write(data)

    def _commit(self) -> None:
        if self._fsync:
            self._file.flush()
            os.fsync(self._file.fileno())
        self._file.close()
        if urls.is_local(self.url):
            os.replace(self._temporary, self._path)  # fsspec's mv would copy, in the open, across devices.
        else:
            self._fs.mv(self._temporary, self._path)
        if self._fsync:
            folder = os.open(os.path.dirname(self._path), os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)

    def _discard(self) -> None:
        try:
            self._file.close()
        finally:
            self._fs.rm_file(self._temporary)


class _BucketObject(Upload):
    """On GCS and S3 an upload is invisible until its last request, so it needs no temporary name."""

    def __init__(self, url: str, options: Options, expected_size: int) -> None:
        super().__init__(url, options)
        self._fs, self._path = connect(url, options)
        self._part_size = _PART * (1 + expected_size // (_PART * _MOST_PARTS))
        self._pending = bytearray()
        self._part_digests: list[bytes] = []
        self._file: Any = None

    def _write(self, data: Buffer) -> None:
        self._pending += data
        while len(self._pending) > self._part_size:
            self._send_part()

    def _send_part(self) -> None:
        if self._file is None:
            # With autocommit, a failure or the garbage collector would publish the partial object.
            self._file = self._fs.open(self._path, "wb", autocommit=False, block_size=self._part_size)
        part = bytes(memoryview(self._pending)[: self._part_size])
        del self._pending[: self._part_size]
        if urls.scheme(self.url) == "s3":
            self._part_digests.append(_md5(part))
        self._file.write(part)

    def _commit(self) -> None:
        if self._file is None:
            self._fs.pipe_file(self._path, bytes(self._pending))
        else:
            self._send_part()
            self._file.close()
            self._file.commit()
            self._file = None
        if not request(self._matches_store, self.url, self._options):
            self._fs.rm_file(self._path)
            raise PassingFault(f"{urls.public(self.url)}: the stored object differs from the bytes that were sent")

    def _matches_store(self) -> bool:
        if urls.scheme(self.url) == "gs":
            info = self._fs.info(self._path)
            stored = base64.b64decode(info.get("crc32c") or "").hex()
            return info["size"] == self.size and stored in ("", self.crc32c)
        bucket, key, _ = self._fs.split_path(self._path)
        head = self._fs.call_s3("head_object", self._fs.s3_additional_kwargs, Bucket=bucket, Key=key)
        etag, digests = head.get("ETag", "").strip('"'), self._part_digests
        expected = f"{_md5(b''.join(digests)).hex()}-{len(digests)}" if digests else _md5(self._pending).hex()
        # An ETag is no MD5 under KMS or customer keys, in directory buckets, or where it has another form.
        is_md5 = (
            re.fullmatch(r"[0-9a-f]{32}" + expected[32:], etag)
            and head.get("ServerSideEncryption", "AES256") == "AES256"
            and "SSECustomerAlgorithm" not in head
            and not bucket.endswith("--x-s3")
        )
        return head["ContentLength"] == self.size and (not is_md5 or etag == expected)

    def _discard(self) -> None:
        if self._file is not None:
            file, self._file = self._file, None
            file.closed = True  # Or it would flush when it is collected.
            file.discard()


def _md5(data: Buffer) -> bytes:
    return hashlib.md5(data, usedforsecurity=False).digest()


def begin_upload(
    url: str, options: Options, *, scratch: str | None = None, fsync: bool = False, expected_size: int = 0
) -> Upload:
    """`scratch` is the folder for the temporary name, on the same device; by default, the file's own."""
    if urls.scheme(url) == "http":
        raise ConfigError(f"{urls.public(url)}: HTTP can be read but not written. Use a folder or a bucket.")
    if urls.scheme(url) in ("gs", "s3"):
        return _BucketObject(url, options, expected_size)
    return _RenamedFile(url, options, scratch or urls.parent(url), fsync)
