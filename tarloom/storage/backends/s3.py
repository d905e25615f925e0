"""Downloads and uploads on S3 and the stores that speak its protocol."""

import base64
import hashlib
import re
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any

import fsspec

from tarloom.storage import urls
from tarloom.storage.backends import Backend
from tarloom.storage.blob import Blob
from tarloom.storage.clients import Options, connect, upload_deadline
from tarloom.storage.download import BLOCK, Answer, Request
from tarloom.storage.retry import NotFound, PassingFault, request


def make_client(url: str, settings: dict[str, Any], timeout: float) -> tuple[Any, str]:
    # Without botocore's and s3fs's retries, which would multiply tarloom's and overrun `retry_seconds`.
    config = {"connect_timeout": timeout, "read_timeout": timeout, "retries": {"total_max_attempts": 1}}
    config |= {"max_pool_connections": 64} | settings.get("config_kwargs", {})
    fs = fsspec.filesystem("s3", **(settings | {"config_kwargs": config}))
    fs.retries = 1
    return fs, url.partition("://")[2].rstrip("/")


def get(blob: Blob, byte_range: str | None) -> Request:
    fs, path = connect(blob.url, blob.options)
    bucket, _, key = path.partition("/")
    conditions = {name: value for name, value in (("IfMatch", blob.version), ("Range", byte_range)) if value}

    @asynccontextmanager
    async def download() -> AsyncIterator[Answer]:
        # s3fs names its coroutines with an underscore.
        found = await fs._call_s3("get_object", Bucket=bucket, Key=key, **conditions)
        try:
            yield Answer(
                found["ResponseMetadata"]["HTTPHeaders"], found.get("ETag"), partial(found["Body"].read, BLOCK)
            )
        finally:
            found["Body"].close()

    return download()


class Transfer:
    """s3fs's own uploads hide the store's answers, which hold the checksums."""

    def __init__(self, url: str, options: Options) -> None:
        self._url, self._options = url, options
        self._fs, path = connect(url, options)
        self._bucket, _, self._key = path.partition("/")
        self._upload_id: str | None = None
        self._parts: list[dict[str, Any]] = []

    def send(self, part: bytes) -> None:
        if self._upload_id is None:
            self._upload_id = self._request(partial(self._call, "create_multipart_upload"))["UploadId"]
        number = len(self._parts) + 1
        stored = self._request(partial(self._put, "upload_part", part, UploadId=self._upload_id, PartNumber=number))
        self._parts.append({"PartNumber": number, "ETag": stored["ETag"]})

    def finish(self, rest: bytes, crc: int) -> None:
        if self._upload_id is None:
            self._request(partial(self._put, "put_object", rest))
            return
        self.send(rest)
        parts = {"UploadId": self._upload_id, "MultipartUpload": {"Parts": self._parts}}
        self._request(partial(self._call, "complete_multipart_upload", **parts))

    def abort(self) -> None:
        if self._upload_id is not None:
            self._call("abort_multipart_upload", UploadId=self._upload_id)

    def _call(self, method: str, **arguments: Any) -> Any:
        deadline = upload_deadline(self._options)
        return self._fs.call_s3(method, Bucket=self._bucket, Key=self._key, timeout=deadline, **arguments)

    def _request(self, call: partial[Any]) -> Any:
        try:
            return request(call, self._url, self._options)
        except NotFound:
            if self._upload_id is None:
                raise
            raise self._spoilt() from None  # The upload was aborted, or ended with an answer that was lost.

    def _put(self, method: str, data: bytes, **arguments: Any) -> Any:
        """S3 refuses bytes that differ from their MD5. The ETag is the check for stores that take them."""
        md5 = hashlib.md5(data, usedforsecurity=False)
        stored = self._call(method, Body=data, ContentMD5=base64.b64encode(md5.digest()).decode(), **arguments)
        etag = stored.get("ETag", "").strip('"')
        is_encrypted = "ServerSideEncryption" in stored or "SSECustomerAlgorithm" in stored  # Then it may be no MD5.
        if re.fullmatch("[0-9a-f]{32}", etag) and not is_encrypted and etag != md5.hexdigest():
            if self._upload_id is None:
                request(partial(self._call, "delete_object"), self._url, self._options)
            raise self._spoilt()
        return stored

    def _spoilt(self) -> PassingFault:
        return PassingFault(f"{urls.public(self._url)}: the store did not receive the bytes that were sent")


BACKEND = Backend(make_client, get)
