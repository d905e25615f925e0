"""s3fs's client, with checks. s3fs is optional, so only `make_client` imports this."""

from typing import Any

from s3fs import S3FileSystem  # type: ignore[import-untyped]

from tarloom.storage.responses import HEAD_SIZE, ErrorPage, raise_unless_missing


async def _check_response(http_response: Any, model: Any, **_: Any) -> None:
    """Handle botocore's `after-call` event. It takes a page for an object, an empty listing or a finished upload."""
    headers = http_response.headers
    if http_response.status_code != 200 or any(name.lower().startswith(("x-amz", "etag")) for name in headers):
        return
    if model.name in ("GetObject", "HeadObject"):
        is_page = True  # Every object has an ETag.
    else:
        # Not by content type: some stores call their XML HTML.
        is_page = b"<html" in (await http_response.content)[:HEAD_SIZE].lower()
    if is_page:
        http_response.raw.close()
        raise ErrorPage(str(http_response.url))


class S3Client(S3FileSystem):  # type: ignore[misc]
    retries = 1  # tarloom's own retries keep to `retry_seconds`.

    async def get_s3(self, bucket: str | None = None) -> Any:
        """Add the check to botocore's client. s3fs makes these late, and may make one for each region."""
        client = await super().get_s3(bucket)
        client.meta.events.register("after-call.s3", _check_response, unique_id=__name__)
        return client

    def _walk(self, path: str, maxdepth: int | None = None, **arguments: Any) -> Any:
        """Raise a folder's fault. fsspec does not pass `on_error` on to subfolders."""
        return super()._walk(path, maxdepth, **(arguments | {"on_error": raise_unless_missing}))
