"""Reads that are pinned to a version, checked for length, and resumed after a cut."""

import os
import stat as file_modes
import tempfile
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import TypeVar

from fsspec.asyn import sync

from tarloom.errors import StorageError
from tarloom.storage import http, urls
from tarloom.storage.blob import Blob, from_listing, local_version
from tarloom.storage.clients import Options, connect
from tarloom.storage.local import LocalFiles
from tarloom.storage.retry import NotFound, PassingFault, Patience, changed, request, storage_errors

T = TypeVar("T")
R = TypeVar("R")

LOCAL_PIECE = 1 << 20
REMOTE_PIECE = 8 << 20


class IsFolder(StorageError):
    """The URL names a folder where a file was expected."""


def stat(url: str, options: Options) -> Blob:
    """The object at `url`, as it is now."""

    def look() -> Blob | None:
        if urls.is_local(url):
            status = os.stat(url)
            if file_modes.S_ISDIR(status.st_mode):
                return None
            if not file_modes.S_ISREG(status.st_mode):
                raise StorageError(f"{url} is a pipe or a device, which cannot be read twice. Save it to a file first.")
            return Blob(url, status.st_size, local_version(status.st_mtime_ns))
        if urls.scheme(url) == "http":
            return None if urls.split_query(url)[0].endswith("/") else http.stat(url, options)
        fs, path = connect(url, options)
        info = fs.info(path)
        return None if info["type"] == "directory" else from_listing(url, info, options)

    blob = request(look, url, options)
    if blob is None:
        raise IsFolder(f"{urls.public(url)} is a folder, not a file.")
    return blob


def check_unchanged(blob: Blob) -> None:
    for listed in blob.objects:
        try:
            now = stat(listed.url, listed.options)
        except NotFound:
            raise changed(listed.url) from None
        if now.size != listed.size or (listed.version and now.version != listed.version):
            raise changed(listed.url)


def in_order(action: Callable[[T], R], items: Iterable[T], ahead: int) -> Iterator[R]:
    """`map` with up to `ahead` calls in flight, and no more results than that in memory."""
    pool = ThreadPoolExecutor(ahead)
    running: deque[Future[R]] = deque()
    try:
        for item in items:
            running.append(pool.submit(action, item))
            if len(running) >= ahead:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _s3_body(blob: Blob, start: int, end: int) -> Iterator[bytes]:
    # s3fs's cat_file cannot pin an ETag, so this makes the call that its file objects make.
    fs, path = connect(blob.url, blob.options)
    bucket, key, _ = fs.split_path(path)
    pin = {"IfMatch": blob.version} if blob.version else {}
    answer = fs.call_s3("get_object", Bucket=bucket, Key=key, Range=f"bytes={start}-{end - 1}", **pin)
    try:
        if blob.version and answer.get("ETag", blob.version) != blob.version:
            raise changed(blob.url)
        if answer.get("ContentLength", end - start) > end - start:
            raise _ignored_range(blob)
        while piece := sync(fs.loop, answer["Body"].read, REMOTE_PIECE):
            yield piece
    finally:
        fs.loop.call_soon_threadsafe(answer["Body"].close)


def _ignored_range(blob: Blob) -> StorageError:
    return StorageError(f"{urls.public(blob.url)}: the store ignored a byte range. Check any proxy in front of it.")


def _body(blob: Blob, start: int, end: int | None) -> Iterator[bytes]:
    """One try at a remote range. It may stop short."""
    scheme = urls.scheme(blob.url)
    fs, path = connect(blob.url, blob.options)
    pin = {"generation": blob.version} if scheme == "gs" and blob.version else {}
    if scheme == "http":
        yield from http.body(blob, start, end)
    elif end is None:
        with tempfile.NamedTemporaryFile() as copy:
            fs.get_file(path, copy.name, **({"concurrency": 1} if scheme == "gs" else {}))
            check_unchanged(blob)
            with open(copy.name, "rb") as file:
                file.seek(start)
                yield from iter(lambda: file.read(LOCAL_PIECE), b"")
    elif scheme == "s3":
        yield from _s3_body(blob, start, end)
    else:
        data = fs.cat_file(path, start=start, end=end, **pin)
        if len(data) > end - start:
            check_unchanged(blob)
            raise _ignored_range(blob)
        yield data


def _resumed(blob: Blob, start: int, end: int | None) -> Iterator[bytes]:
    patience = Patience(blob.options)
    while True:
        reached = start
        try:
            with storage_errors(blob.url, blob.options):
                for piece in _body(blob, start, end):
                    start += len(piece)
                    yield piece
            if end is None or start == end:
                return
            check_unchanged(blob)
            raise PassingFault(f"{urls.public(blob.url)}: the answer ended {end - start} bytes early")
        except NotFound:
            raise changed(blob.url) from None
        except PassingFault as fault:
            if start == end:
                return
            if start > reached:
                patience.reset()
            patience.wait(fault)


def read(blob: Blob, offset: int, size: int) -> bytes:
    """Exactly `size` bytes, or an error."""
    if size == 0:
        return b""
    if blob.parts:
        pieces = []
        for part in blob.parts:
            if size and offset < part.size:
                pieces.append(read(part, offset, min(size, part.size - offset)))
                size -= len(pieces[-1])
            offset = max(0, offset - part.size)
        return b"".join(pieces)
    if blob.is_local:
        with closing(LocalFiles()) as files:
            ranges = [(at, min(1 << 30, offset + size - at)) for at in range(offset, offset + size, 1 << 30)]
            return b"".join(files.read(blob, ranges))
    return b"".join(_resumed(blob, offset, offset + size))


def stream(blob: Blob, offset: int = 0, size: int | None = None) -> Iterator[bytes]:
    """A range in pieces of bounded size; by default, the whole blob."""
    if size is None and blob.parts:
        return (piece for part in blob.parts for piece in stream(part))
    if not blob.ranged:
        return _resumed(blob, 0, None)
    end = blob.size if size is None else offset + size
    step = LOCAL_PIECE if blob.is_local else REMOTE_PIECE

    def piece(at: int) -> bytes:
        return read(blob, at, min(step, end - at))

    starts = range(offset, end, step)
    return map(piece, starts) if blob.is_local or len(starts) < 2 else in_order(piece, starts, ahead=3)
