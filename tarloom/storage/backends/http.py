"""Reads from web servers."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fsspec.asyn import get_loop, sync

from tarloom.storage import urls
from tarloom.storage.backends import Backend
from tarloom.storage.blob import Blob
from tarloom.storage.download import Request, Response, UnverifiedResponse, is_same_version
from tarloom.storage.options import Options
from tarloom.storage.redirects import open_url
from tarloom.storage.responses import ErrorPage, is_error_page, raise_for_status, read_head
from tarloom.storage.retry import TransientError

_DATA_STATUSES = (200, 203, 206)


def make_client(url: str, settings: dict[str, Any], timeout: float) -> tuple[Any, str]:
    from aiohttp import ClientTimeout

    from tarloom.storage.backends.http_client import WebClient
    from tarloom.storage.proxies import proxy_for

    timeouts = ClientTimeout(sock_connect=timeout, sock_read=timeout)
    # A query is signed as it is spelt, so it must not be encoded again.
    defaults = {"encoded": "?" in url and " " not in url, "timeout": timeouts}
    if not {"trust_env", "proxy"} & set(settings.get("client_kwargs") or {}):
        defaults["proxy"] = proxy_for(url)
    return WebClient(options=settings | {"timeout_seconds": timeout}, **(defaults | settings)), url


def wrap_response(response: Any) -> Response:
    """Wrap aiohttp's response. An encoded body stays encoded, and its compression is detected from content."""
    headers = response.headers
    version = headers.get("ETag") or headers.get("Last-Modified")
    return Response(response.status, headers, version, response.content.readany)


async def _probe(url: str, options: Options) -> Blob:
    """Ask for one byte: that shows whether ranges work, and a signed URL refuses HEAD."""
    async with open_url(url, options, "bytes=0-0") as response:
        answer = wrap_response(response)
        if response.status == 416:
            return Blob(url, 0, answer.version, options)
        await raise_for_status(response)
        if response.status not in _DATA_STATUSES or is_error_page(url, answer.headers, await read_head(response)):
            raise ErrorPage(url)
        is_ranged = bool(answer.span and answer.total) and not answer.is_encoded
        return Blob(url, answer.total or 0, answer.version, options, is_ranged)


def stat(url: str, options: Options) -> Blob | None:
    if urls.split_query(url)[0].endswith("/"):
        return None
    first: Blob = sync(get_loop(), _probe, url, options)
    if first.ranged:
        return first
    # An error message with status 200 looks like a file on a server without ranges, so it takes two answers.
    second: Blob = sync(get_loop(), _probe, url, options)
    if not second.ranged and (first.size != second.size or not is_same_version(first.version, second.version)):
        raise TransientError(f"{urls.public(url)}: the server gave two answers of different sizes or versions")
    return second


async def check_download(blob: Blob, response: Any) -> Response:
    """Raise unless the response can hold the blob's stored bytes."""
    await raise_for_status(response)
    answer = wrap_response(response)
    # The blob was listed without an encoding, so a proxy has compressed this answer, whatever range it claims.
    if response.status not in _DATA_STATUSES or (blob.ranged and answer.is_encoded):
        raise UnverifiedResponse(blob.url)
    return answer


@asynccontextmanager
async def _download(blob: Blob, byte_range: str | None) -> AsyncIterator[Response]:
    async with open_url(blob.url, blob.options, byte_range, reuse=True) as response:
        answer = await check_download(blob, response)
        if blob.version and not answer.version:
            raise UnverifiedResponse(blob.url)
        yield answer


def get(blob: Blob, byte_range: str | None) -> Request:
    return _download(blob, byte_range if blob.ranged else None)


BACKEND = Backend(get, make_client, stat)
