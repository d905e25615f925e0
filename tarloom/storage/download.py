"""The body of one GET from a web server, GCS or S3, checked against what was listed.

The clients' own reads hide the status and the headers, which are what show an ignored range or a changed object,
and they drop the bytes that came before a cut.
"""

import asyncio
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass

from fsspec.asyn import get_loop, sync

from tarloom.storage import urls
from tarloom.storage.blob import Blob
from tarloom.storage.responses import HEAD_SIZE, ErrorPage, is_error_page
from tarloom.storage.retry import TransientError

BLOCK = 8 << 20
_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+|\*)")


class AmbiguousEnd(TransientError):
    """A body had no length and ended by closing the connection, which is also what a cut looks like."""


class UnverifiedResponse(TransientError):
    """A response does not show the listed version and size. It is an error page, or the object has changed."""

    def __init__(self, url: str) -> None:
        super().__init__(f"{urls.public(url)}: the server's answer does not have the version and size that were listed")


def is_same_version(first: str | None, second: str | None) -> bool:
    """Compare two versions. A weak ETag equals its strong form: one node of a CDN may weaken what another does not."""
    return (first or "").removeprefix("W/") == (second or "").removeprefix("W/")


@dataclass(frozen=True)
class Response:
    """The parts of a response that all clients have."""

    status: int
    headers: Mapping[str, str]
    """Looked up by lower-case names."""
    version: str | None
    read: Callable[[], Awaitable[bytes]]

    @property
    def span(self) -> re.Match[str] | None:
        return _CONTENT_RANGE.fullmatch(self.headers.get("content-range", ""))

    @property
    def is_encoded(self) -> bool:
        return self.headers.get("content-encoding", "identity") != "identity"

    @property
    def total(self) -> int | None:
        """The size of the whole object, if the response tells it."""
        size = self.span[2] if self.span else self.headers.get("content-length", "")
        return int(size) if size.isdigit() else None


Request = AbstractAsyncContextManager[Response]


def _check(blob: Blob, response: Response, start: int) -> None:
    """Raise unless the headers show the listed object, and a range that holds `start`."""
    has_version = bool(blob.version and response.version)
    if has_version and not is_same_version(response.version, blob.version):
        raise UnverifiedResponse(blob.url)
    if has_version:
        # A response that was compressed on its way keeps its version, but not its offsets.
        has_size = (
            not blob.ranged or response.total == blob.size or (response.total is None and not response.is_encoded)
        )
    else:
        has_size = response.total == blob.size or not (blob.ranged or blob.size)
    if not has_size:
        raise UnverifiedResponse(blob.url)
    if (response.span and int(response.span[1]) > start) or (response.status == 206 and not response.span):
        raise TransientError(f"{urls.public(blob.url)}: the server answered with another range than was asked for")


async def _read_checked_head(blob: Blob, response: Response) -> bytes:
    """Where the headers prove nothing, read the body's first bytes to see that it is no error page."""
    head = b""
    if not (blob.ranged or (blob.version and response.version)):
        while len(head) < HEAD_SIZE and (piece := await response.read()):
            head += piece
        if is_error_page(blob.url, response.headers, head):
            raise ErrorPage(blob.url)
    return head


async def _blocks(blob: Blob, request: Request, start: int, end: int | None) -> AsyncGenerator[bytes, None]:
    async with request as response:
        _check(blob, response, start)
        head = await _read_checked_head(blob, response)
        position = int(response.span[1]) if response.span else 0
        pieces: list[bytes] = []
        yielded_to = start
        try:
            while (end is None or position < end) and (piece := head or await response.read()):
                head = b""
                pieces.append(piece[max(0, start - position) : None if end is None else end - position])
                position += len(piece)
                if position <= start:
                    pieces.clear()
                elif end is None and position - yielded_to >= BLOCK:
                    block, pieces, yielded_to = b"".join(pieces), [], position
                    yield block
        except Exception:
            yield b"".join(pieces)
            raise
    yield b"".join(pieces)
    if end is None and response.total is None and "chunked" not in response.headers.get("transfer-encoding", ""):
        raise AmbiguousEnd(
            f"{urls.public(blob.url)}: the server gives no length, and its answers end at varying places"
        )


def body(blob: Blob, request: Request, start: int, end: int | None) -> Iterator[bytes]:
    """Yield the bytes from `start` to `end`. If the server ignores the range, drop those before `start`."""
    loop, blocks = get_loop(), _blocks(blob, request, start, end)
    try:
        while (block := sync(loop, anext, blocks, None)) is not None:
            if block:
                yield block
    except BaseException:
        asyncio.run_coroutine_threadsafe(blocks.aclose(), loop)
        raise
