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

from tarloom.errors import StorageError
from tarloom.storage import urls
from tarloom.storage.blob import Blob
from tarloom.storage.retry import PassingFault, changed

BLOCK = 8 << 20
_CONTENT_RANGE = re.compile(r"bytes (\d+)-\d+/(\d+|\*)")


class DoubtfulEnd(PassingFault):
    """A body had no length and ended by closing the connection, which is also what a cut looks like."""


@dataclass(frozen=True)
class Answer:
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
        """The size of the whole object, if the answer tells it."""
        size = self.span[2] if self.span else self.headers.get("content-length", "")
        return int(size) if size.isdigit() else None


Request = AbstractAsyncContextManager[Answer]


def _check(blob: Blob, answer: Answer, start: int) -> None:
    is_other_version = blob.version and answer.version not in (None, blob.version)
    if is_other_version or (blob.ranged and answer.total not in (None, blob.size)):
        raise changed(blob.url)
    if answer.span and int(answer.span[1]) > start:
        raise StorageError(
            f"{urls.public(blob.url)}: the server answered with another range than was asked for. "
            "Check any proxy in front of it."
        )


async def _blocks(blob: Blob, request: Request, start: int, end: int | None) -> AsyncGenerator[bytes, None]:
    async with request as answer:
        _check(blob, answer, start)
        position = int(answer.span[1]) if answer.span else 0
        pieces: list[bytes] = []
        handed_over = start
        try:
            while (end is None or position < end) and (piece := await answer.read()):
                pieces.append(piece[max(0, start - position) : None if end is None else end - position])
                position += len(piece)
                if position <= start:
                    pieces.clear()
                elif end is None and position - handed_over >= BLOCK:
                    block, pieces, handed_over = b"".join(pieces), [], position
                    yield block
        except Exception:
            yield b"".join(pieces)
            raise
    yield b"".join(pieces)
    if end is None and answer.total is None and "chunked" not in answer.headers.get("transfer-encoding", ""):
        raise DoubtfulEnd(f"{urls.public(blob.url)}: the server gives no length, and its answers end at varying places")


def body(blob: Blob, request: Request, start: int, end: int | None) -> Iterator[bytes]:
    """The bytes from `start` to `end`. If the server ignores the range, those before `start` are read and dropped."""
    loop, blocks = get_loop(), _blocks(blob, request, start, end)
    try:
        while (block := sync(loop, anext, blocks, None)) is not None:
            if block:
                yield block
    except BaseException:
        asyncio.run_coroutine_threadsafe(blocks.aclose(), loop)
        raise
