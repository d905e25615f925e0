"""HTTP on fsspec's session.

fsspec's own reads hide the status and the headers, which are what show an ignored range or a changed file.
"""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from fsspec.asyn import sync

from tarloom.errors import StorageError
from tarloom.storage import urls
from tarloom.storage.blob import Blob
from tarloom.storage.clients import Options, connect, seconds
from tarloom.storage.retry import changed

_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+)")


@contextmanager
def _get(url: str, options: Options, headers: Mapping[str, str]) -> Iterator[tuple[Any, Any]]:
    import aiohttp

    fs, _ = connect(url, options)
    patience = seconds(options, "timeout_seconds")
    settings = {"timeout": aiohttp.ClientTimeout(sock_connect=patience, sock_read=patience), **fs.kwargs}
    settings["headers"] = {**settings.get("headers", {}), "Accept-Encoding": "identity", **headers}
    settings.pop("use_listings_cache", None)

    async def start() -> Any:
        session = await fs.set_session()
        # An encoded body arrives as it is stored. Its compression is then found from content, like any other.
        return await session.get(fs.encode_url(url), auto_decompress=False, read_bufsize=1 << 20, **settings)

    response = sync(fs.loop, start)
    try:
        yield response, fs.loop
    finally:
        fs.loop.call_soon_threadsafe(response.release)


def _version(headers: Mapping[str, str]) -> str | None:
    return headers.get("ETag") or headers.get("Last-Modified")


def stat(url: str, options: Options) -> Blob:
    """Ask for one byte: that shows whether ranges work, and a signed URL refuses HEAD."""
    with _get(url, options, {"Range": "bytes=0-0"}) as (response, _):
        if response.status == 416:
            return Blob(url, 0, _version(response.headers), options)
        response.raise_for_status()
        span = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
        size = int(span[2]) if span else (response.content_length or 0) * (response.status == 200)
        is_encoded = response.headers.get("Content-Encoding", "identity") != "identity"
        return Blob(url, size, _version(response.headers), options, ranged=bool(span) and not is_encoded)


def body(blob: Blob, start: int, end: int | None) -> Iterator[bytes]:
    """The bytes from `start` to `end`, as they arrive. Without ranges, those before `start` are read and dropped."""
    headers = {"Range": f"bytes={start}-{'' if end is None else end - 1}"} if blob.ranged else {}
    with _get(blob.url, blob.options, headers) as (response, loop):
        if response.status == 416:
            raise changed(blob.url)
        response.raise_for_status()
        span = _CONTENT_RANGE.fullmatch(response.headers.get("Content-Range", ""))
        if (_version(response.headers) or blob.version) != blob.version or (span and int(span[2]) != blob.size):
            raise changed(blob.url)
        if response.status == 206 and (not span or int(span[1]) > start):
            raise StorageError(f"{urls.public(blob.url)}: the server answered with another range than was asked for.")
        position = int(span[1]) if span else 0
        while (end is None or position < end) and (piece := sync(loop, response.content.readany)):
            wanted = piece[max(0, start - position) : None if end is None else end - position]
            position += len(piece)
            if wanted:
                yield wanted
