"""Downloads and uploads on Google Cloud Storage."""

import base64
import json
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from tarloom.errors import StorageError
from tarloom.storage.backends import Backend
from tarloom.storage.blob import Blob, from_listing
from tarloom.storage.clients import connect
from tarloom.storage.download import Request, Response
from tarloom.storage.options import Options, upload_deadline
from tarloom.storage.retry import NotFound, changed, damaged_upload, request

_BINARY = "application/octet-stream"


def make_client(url: str, settings: dict[str, Any], timeout: float) -> tuple[Any, str]:
    from aiohttp import ClientTimeout

    from tarloom.storage.backends.gcs_client import GcsClient

    timeouts = ClientTimeout(sock_connect=timeout, sock_read=timeout)
    return GcsClient(**({"requests_timeout": timeouts} | settings)), url.partition("://")[2].rstrip("/")


def stat(url: str, options: Options) -> Blob | None:
    fs, path = connect(url, options)
    info = fs.describe(path)
    return None if info["type"] == "directory" else from_listing(url, info, options)


def get(blob: Blob, byte_range: str | None) -> Request:
    fs, path = connect(blob.url, blob.options)
    # Asking for gzip keeps GCS from unpacking an object stored with that encoding, and from dropping its length.
    headers = {"Range": byte_range} if byte_range and blob.ranged else {}
    headers["Accept-Encoding"] = "identity" if blob.ranged else "gzip"

    @asynccontextmanager
    async def download() -> AsyncIterator[Response]:
        async with await fs.start_download(path, blob.version, headers) as response:
            response.raise_for_status()
            generation = response.headers.get("x-goog-generation")
            yield Response(response.status, response.headers, generation, response.content.readany)
        # GCS names the generation that it serves. A server that does not may have ignored the one asked for.
        if blob.version and generation is None and await fs.generation_of(path) != blob.version:
            raise changed(blob.url)

    return download()


class Transfer:
    """One upload. gcsfs's own send no checksum, so a damaged one would replace the object unnoticed."""

    def __init__(self, url: str, options: Options, expected: str | None = None) -> None:
        self._url, self._options = url, options
        self._conditions = {} if expected is None else {"ifGenerationMatch": expected or "0"}
        self._fs, self._path = connect(url, options)
        bucket, _, self._key = self._path.partition("/")
        self._endpoint = self._fs.upload_url(bucket)
        self._session: str | None = None
        self._sent = 0

    def send(self, part: bytes) -> None:
        if self._session is None:
            start = {"uploadType": "resumable", "name": self._key, "json": {"name": self._key, "contentType": _BINARY}}
            self._session = self._call("POST", self._endpoint, **start, **self._conditions)[0]["Location"]
        self._put(part, "*", {})

    def finish(self, rest: bytes, crc: int) -> None:
        checksum, size = base64.b64encode(crc.to_bytes(4)).decode(), self._sent + len(rest)
        if self._session is None:
            stored = self._post_whole(rest, checksum)
        else:
            stored = self._put(rest, str(size), {"X-Goog-Hash": f"crc32c={checksum}"})
            self._session = None
        metadata = json.loads(stored)
        if int(metadata.get("size", 0)) != size or metadata.get("crc32c", checksum) != checksum:
            request(partial(self._fs.rm_file, self._path), self._url, self._options)
            raise damaged_upload(self._url, deleted=True)

    def abort(self) -> None:
        if self._session is not None:
            self._fs.call("DELETE", self._session)

    def _call(self, method: str, url: str, **arguments: Any) -> Any:
        call = partial(self._fs.call, method, url, timeout=upload_deadline(self._options), **arguments)
        return request(call, self._url, self._options)

    def _post_whole(self, data: bytes, checksum: str) -> bytes:
        boundary = uuid.uuid4().hex
        metadata = json.dumps({"name": self._key, "crc32c": checksum})
        head = f"--{boundary}\r\nContent-Type: application/json\r\n\r\n{metadata}\r\n"
        head += f"--{boundary}\r\nContent-Type: {_BINARY}\r\n\r\n"
        body = b"".join((head.encode(), data, f"\r\n--{boundary}--".encode()))
        headers = {"Content-Type": f"multipart/related; boundary={boundary}"}
        query = {"uploadType": "multipart", **self._conditions}
        return bytes(self._call("POST", self._endpoint, headers=headers, data=body, **query)[1])

    def _put(self, part: bytes, total: str, headers: dict[str, str]) -> bytes:
        """Send a part to the session. GCS ignores bytes that it has already, and may keep fewer than it was sent."""
        assert self._session is not None
        end = self._sent + len(part)
        while True:
            span = {"Content-Range": f"bytes {self._sent}-{end - 1}/{total}", "Content-Type": _BINARY}
            try:
                answer, body = self._call("PUT", self._session, headers=headers | span, data=part[self._sent - end :])
            except StorageError as error:
                # The session has expired, or is out of step after an answer that was lost.
                if isinstance(error, NotFound) or "Content-Range" in str(error):
                    raise damaged_upload(self._url) from None
                raise
            if total != "*" and body.startswith(b"{"):
                return bytes(body)
            kept = int(answer["Range"].rpartition("-")[2]) + 1 if "Range" in answer else 0
            if kept == end and total == "*":
                self._sent = end
                return b""
            if not self._sent < kept < end:
                raise damaged_upload(self._url)
            self._sent = kept


BACKEND = Backend(get, make_client, stat)
