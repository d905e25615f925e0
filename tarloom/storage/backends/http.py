"""Reads from web servers, on fsspec's session."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import fsspec
from fsspec.asyn import sync

from tarloom.storage import urls
from tarloom.storage.backends import Backend
from tarloom.storage.blob import Blob
from tarloom.storage.clients import Options, connect
from tarloom.storage.download import Answer, Request


def make_client(url: str, settings: dict[str, Any], timeout: float) -> tuple[Any, str]:
    from aiohttp import ClientTimeout

    silence = ClientTimeout(sock_connect=timeout, sock_read=timeout)
    # A query is signed as it is spelt, so it must not be encoded again.
    defaults = {"encoded": "?" in url and " " not in url, "timeout": silence}
    return fsspec.filesystem("http", **(defaults | settings)), url


async def _send(fs: Any, url: str, byte_range: str | None) -> Any:
    headers = {**fs.kwargs.get("headers", {}), "Accept-Encoding": "identity"}
    if byte_range:
        headers["Range"] = byte_range
    session = await fs.set_session()
    # An encoded body arrives as it is stored. Its compression is then found from content, like any other.
    return await session.get(fs.encode_url(url), **(fs.kwargs | {"headers": headers, "auto_decompress": False}))


def _answer(response: Any) -> Answer:
    headers = response.headers
    return Answer(headers, headers.get("ETag") or headers.get("Last-Modified"), response.content.readany)


def stat(url: str, options: Options) -> Blob | None:
    """Ask for one byte: that shows whether ranges work, and a signed URL refuses HEAD."""
    if urls.split_query(url)[0].endswith("/"):
        return None
    fs, _ = connect(url, options)

    async def look() -> Blob:
        async with await _send(fs, url, "bytes=0-0") as response:
            answer = _answer(response)
            if response.status == 416:
                return Blob(url, 0, answer.version, options)
            response.raise_for_status()
            is_ranged = bool(answer.span and answer.total) and not answer.is_encoded
            return Blob(url, answer.total or 0, answer.version, options, is_ranged)

    blob: Blob = sync(fs.loop, look)
    return blob


def get(blob: Blob, byte_range: str | None) -> Request:
    fs, _ = connect(blob.url, blob.options)

    @asynccontextmanager
    async def request() -> AsyncIterator[Answer]:
        async with await _send(fs, blob.url, byte_range if blob.ranged else None) as response:
            response.raise_for_status()
            yield _answer(response)

    return request()


BACKEND = Backend(make_client, get, stat)
