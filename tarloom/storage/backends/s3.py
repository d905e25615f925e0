"""Downloads and uploads on S3 and the stores that speak its protocol."""

import base64
import hashlib
import io
import re
import tempfile
import zlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

from tarloom.errors import StorageError
from tarloom.storage import urls
from tarloom.storage.backends import Backend
from tarloom.storage.backends.s3_parts import MAX_PARTS, PartSizes
from tarloom.storage.blob import Blob
from tarloom.storage.clients import connect
from tarloom.storage.download import BLOCK, Request, Response
from tarloom.storage.options import Options, upload_deadline
from tarloom.storage.retry import NotFound, damaged_upload, request

_MD5_HEADER = re.compile(r"content.?md5", re.IGNORECASE)
_buckets_without_md5: set[tuple[str, str]] = set()
"""The endpoints and names of the buckets that have refused `Content-MD5` and taken a CRC-32."""
_buckets_without_conditions: set[tuple[str, str]] = set()
"""Those that have refused a conditional write and taken a plain one."""
_LAST_REQUESTS = ("put_object", "complete_multipart_upload")


class _Md5Refused(StorageError):
    """The store does not take `Content-MD5`."""


def make_client(url: str, settings: dict[str, Any], timeout: float) -> tuple[Any, str]:
    from tarloom.storage.backends.s3_client import S3Client

    # Without botocore's retries, which would multiply tarloom's and overrun `retry_seconds`.
    config = {"connect_timeout": timeout, "read_timeout": timeout, "retries": {"total_max_attempts": 1}}
    # Uploads carry their own checksum. R2 refuses a second one, and over TLS botocore would send it after the body,
    # in a stream that cannot be sent again after a redirect to the bucket's region.
    config |= {"request_checksum_calculation": "when_required"}
    config |= {"max_pool_connections": 64} | settings.get("config_kwargs", {})
    return S3Client(**(settings | {"config_kwargs": config})), url.partition("://")[2].rstrip("/")


def get(blob: Blob, byte_range: str | None) -> Request:
    fs, path = connect(blob.url, blob.options)
    bucket, _, key = path.partition("/")
    conditions = {name: value for name, value in (("IfMatch", blob.version), ("Range", byte_range)) if value}

    @asynccontextmanager
    async def download() -> AsyncIterator[Response]:
        # The coroutine behind `call_s3`. With that, a cut could come before the first read, and void the bytes so far.
        found = await fs._call_s3("get_object", Bucket=bucket, Key=key, **conditions)
        try:
            metadata, read = found["ResponseMetadata"], partial(found["Body"].read, BLOCK)
            yield Response(metadata["HTTPStatusCode"], metadata["HTTPHeaders"], found.get("ETag"), read)
        finally:
            found["Body"].close()

    return download()


def _md5(body: io.BufferedIOBase) -> bytes:
    body.seek(0)
    return hashlib.file_digest(body, partial(hashlib.md5, usedforsecurity=False)).digest()


def _crc32(body: io.BufferedIOBase) -> bytes:
    body.seek(0)
    crc = 0
    while block := body.read(1 << 20):
        crc = zlib.crc32(block, crc)
    return crc.to_bytes(4)


def _response_of(error: OSError) -> dict[str, Any]:
    return getattr(error.__cause__, "response", None) or {}


def _status_of(error: OSError) -> int | None:
    status: int | None = _response_of(error).get("ResponseMetadata", {}).get("HTTPStatusCode")
    return status


def _refuses_md5(error: OSError) -> bool:
    """Tell whether s3fs's error is a refusal of `Content-MD5` itself. S3's directory buckets answer it with 501."""
    status = _status_of(error)
    if status == 400:
        cause = _response_of(error).get("Error", {})
        return cause.get("Code") != "BadDigest" and bool(_MD5_HEADER.search(cause.get("Message") or ""))
    return status == 501


class Transfer:
    """One upload. s3fs's own uploads hide the store's answers, which hold the checksums.

    Each request carries one checksum: MD5, which nearly all stores check, or CRC-32 for a store that refuses it.
    """

    def __init__(self, url: str, options: Options, expected_size: int, expected: str | None = None) -> None:
        self._url, self._options, self._expected_size = url, options, expected_size
        self._fs, path = connect(url, options)
        self._bucket, _, self._key = path.partition("/")
        self._endpoint: str = request(lambda: self._fs.s3.meta.endpoint_url, url, options)
        self._uses_md5 = (self._endpoint, self._bucket) not in _buckets_without_md5
        self._conditions = {}
        if expected is not None and (self._endpoint, self._bucket) not in _buckets_without_conditions:
            self._conditions = {"IfMatch": expected} if expected else {"IfNoneMatch": "*"}
        self._deadline = upload_deadline(options)
        self._upload_id: str | None = None
        self._parts: list[dict[str, Any]] = []
        self._spill: io.BufferedIOBase | None = None

    def send(self, part: bytes) -> None:
        sizes = PartSizes.choose(self._endpoint, len(part), self._expected_size)
        size = sizes.size_of(len(self._parts) + 1)
        if size == len(part):
            self._send_part(io.BytesIO(part))
            return
        # A larger part is gathered on disk, so that memory does not grow with the object.
        if self._spill is None:
            self._spill = tempfile.TemporaryFile()  # noqa: SIM115 - closed by _close_spill
            self._deadline = upload_deadline(self._options) * size / len(part)
        self._spill.write(part)
        if self._spill.tell() >= size:
            self._send_part(self._spill)
            self._close_spill()

    def finish(self, rest: bytes, crc: int) -> None:
        if self._spill is not None:
            self._spill.write(rest)
        body = self._spill or io.BytesIO(rest)
        if self._upload_id is None:
            self._send_whole(body)
        else:
            self._send_part(body)
            parts = {"UploadId": self._upload_id, "MultipartUpload": {"Parts": self._parts}}
            self._request(partial(self._call, "complete_multipart_upload", **parts))
        self._close_spill()

    def abort(self) -> None:
        try:
            if self._upload_id is not None:
                self._call("abort_multipart_upload", UploadId=self._upload_id)
        finally:
            self._close_spill()

    def _close_spill(self) -> None:
        if self._spill is not None:
            self._spill.close()
            self._spill = None

    def _send_whole(self, body: io.BufferedIOBase) -> None:
        try:
            self._request(partial(self._put, "put_object", body))
        except _Md5Refused:
            self._uses_md5 = False
            self._send_whole(body)

    def _send_part(self, body: io.BufferedIOBase) -> None:
        number = len(self._parts) + 1
        if number > MAX_PARTS:
            raise StorageError(
                f"{urls.public(self._url)}: the object needs more than {MAX_PARTS:,} parts, which is the store's "
                "limit. Write smaller files, or use other storage."
            )
        if self._upload_id is None:
            checksum = {} if self._uses_md5 else {"ChecksumAlgorithm": "CRC32"}
            self._upload_id = self._request(partial(self._call, "create_multipart_upload", **checksum))["UploadId"]
        try:
            part_entry = self._request(
                partial(self._put, "upload_part", body, UploadId=self._upload_id, PartNumber=number)
            )
        except _Md5Refused:
            # An upload's kind of checksum is fixed at its start, so it starts anew.
            self._request(partial(self._call, "abort_multipart_upload", UploadId=self._upload_id))
            self._upload_id, self._uses_md5 = None, False
            self._send_part(body)
        else:
            self._parts.append({"PartNumber": number} | part_entry)

    def _call(self, method: str, **arguments: Any) -> Any:
        call = partial(self._fs.call_s3, method, Bucket=self._bucket, Key=self._key, timeout=self._deadline)
        if not (self._conditions and method in _LAST_REQUESTS):
            return call(**arguments)
        try:
            return call(**arguments, **self._conditions)
        except OSError as error:
            if _status_of(error) != 501:
                raise
        if "Body" in arguments:
            arguments["Body"].seek(0)
        answer = call(**arguments)
        _buckets_without_conditions.add((self._endpoint, self._bucket))
        return answer

    def _request(self, call: partial[Any]) -> Any:
        try:
            return request(call, self._url, self._options)
        except NotFound:
            if self._upload_id is None:
                raise
            raise damaged_upload(self._url) from None  # The upload was aborted, or ended with an answer that was lost.

    def _put(self, method: str, body: io.BufferedIOBase, **arguments: Any) -> dict[str, str]:
        """Send an object or a part with its checksum. Return what a multipart upload's last request says of it."""
        digest = _md5(body) if self._uses_md5 else _crc32(body)
        checksum = {"ContentMD5" if self._uses_md5 else "ChecksumCRC32": base64.b64encode(digest).decode()}
        body.seek(0)
        try:
            stored = self._call(method, Body=body, **checksum, **arguments)
        except OSError as error:
            if self._uses_md5 and not self._parts and _refuses_md5(error):
                raise _Md5Refused from None
            raise
        if self._shows_damage(stored, body, digest):
            if self._upload_id is None:
                request(partial(self._call, "delete_object"), self._url, self._options)
            raise damaged_upload(self._url, deleted=self._upload_id is None)
        part_entry = {"ETag": stored.get("ETag", "")}
        if not self._uses_md5:
            _buckets_without_md5.add((self._endpoint, self._bucket))
            part_entry |= checksum
        return part_entry

    def _shows_damage(self, stored: dict[str, Any], body: io.BufferedIOBase, digest: bytes) -> bool:
        """Check the store's answer. S3 refuses bytes that differ from their checksum, but some stores keep them."""
        if not self._uses_md5 and "ChecksumCRC32" in stored:
            return base64.b64decode(stored["ChecksumCRC32"]) != digest
        etag: str = stored.get("ETag", "").strip('"')
        is_encrypted = "ServerSideEncryption" in stored or "SSECustomerAlgorithm" in stored  # Then it may be no MD5.
        if is_encrypted or not re.fullmatch("[0-9a-f]{32}", etag):
            return False
        return etag != (digest if self._uses_md5 else _md5(body)).hex()


BACKEND = Backend(get, make_client)
