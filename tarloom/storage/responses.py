"""Tells a server's refusals and error pages from the data that was asked for."""

import contextlib
import html
import json
import re
import zlib
from collections.abc import Mapping
from typing import Any

from tarloom.storage import urls
from tarloom.storage.options import scrub
from tarloom.storage.retry import TransientError

HEAD_SIZE = 512
"""How much of a body `is_error_page` needs."""

_MAX_REASON_BYTES = 8192
MARKUP_NAME = re.compile(r"\.(x?html?|xml|svg)$", re.IGNORECASE)
_BINARY_NAME = re.compile(r"\.(tar|t?gz|t?bz2?|t?xz|lzma|[pt]?zstd?|zip|parquet|tfrecords?|np[yz])$", re.IGNORECASE)
_CONTROL_BYTE = re.compile(rb"[\x00-\x08\x0e-\x1f]")


class ErrorPage(TransientError):
    """A success status came with something other than what was asked for."""

    def __init__(self, url: str) -> None:
        super().__init__(f"{urls.public(url)}: the server answered with a web page or a message, not with the data")


def is_html(headers: Mapping[str, str]) -> bool:
    return "html" in headers.get("content-type", "").lower()


def is_error_page(url: str, headers: Mapping[str, str], head: bytes) -> bool:
    """Whether a body that starts with `head` cannot be the file at `url`.

    The content type alone says little: some servers call every file HTML, and some pages have no type.
    """
    name = urls.basename(url)
    if headers.get("content-encoding") == "gzip":
        with contextlib.suppress(zlib.error):
            head = zlib.decompressobj(zlib.MAX_WBITS | 16).decompress(head, HEAD_SIZE)
    text = head[:HEAD_SIZE].removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if not text or _CONTROL_BYTE.search(text) or MARKUP_NAME.search(name):
        return False
    if text.startswith((b"<!doctype html", b"<html")) or (is_html(headers) and text.startswith(b"<")):
        return True
    # Each of these formats has a control byte in its first block. A range may be too short to hold one.
    return bool(_BINARY_NAME.search(name)) and "content-range" not in headers


async def read_head(response: Any, size: int = HEAD_SIZE) -> bytes:
    """Read the first `size` bytes of an aiohttp response, or all of a shorter one."""
    head = b""
    while len(head) < size and (piece := await response.content.read(size - len(head))):
        head += piece
    return head


def _reason(body: str) -> str:
    """Find the message in an error's body. The other parts of S3's and GCS's XML repeat the signed request."""
    with contextlib.suppress(ValueError, LookupError, TypeError, RecursionError):
        document = json.loads(body)
        error = document.get("error", document) if isinstance(document, dict) else document
        return error if isinstance(error, str) else str(error["message"])
    if parts := re.findall(r"<(?:Code|Message|Details)>([^<]*)<", body):
        return html.unescape(": ".join(parts))
    return html.unescape(re.sub(r"(?is)<(style|script)\b.*?(</\1>|$)|<[^<>]*>", " ", body))


async def raise_for_status(response: Any) -> None:
    """Raise aiohttp's error for a status of 400 or more. For a refusal, its message is the server's reason."""
    from aiohttp import ClientError, ClientResponseError

    if response.status not in (401, 403):
        response.raise_for_status()
        return
    body = b""
    with contextlib.suppress(ClientError, TimeoutError):
        if "content-encoding" not in response.headers:
            body = await read_head(response, _MAX_REASON_BYTES)
    response.release()
    reason = response.headers.get("x-error-message") or _reason(body.decode(errors="replace"))
    # Only here is it known what was sent, and to which of a redirect's URLs.
    sent = {name: response.request_info.headers.get(name) for name in ("Authorization", "Cookie")}
    message = scrub(reason, str(response.url), sent)
    raise ClientResponseError(
        response.request_info, (), status=response.status, message=message, headers=response.headers
    )


def raise_unless_missing(error: OSError) -> None:
    """Serve as `on_error` of fsspec's walk, which by default leaves out a folder whose listing fails."""
    if not isinstance(error, FileNotFoundError):
        raise error
