"""gcsfs's client for the JSON API. Importing it is slow, so only `connect` does, when it meets a gs:// URL."""

import contextlib
import inspect
from typing import Any

from gcsfs.core import GCSFileSystem, quote


class GcsClient(GCSFileSystem):  # type: ignore[misc]
    # Without gcsfs's retries: they last 34 s whatever `retry_seconds` says, also on a 401, and log tracebacks.
    _request = inspect.unwrap(GCSFileSystem._request)

    async def _info(self, path: str, **options: Any) -> Any:
        """One request for an object. gcsfs also lists it, in case it is a folder."""
        with contextlib.suppress(FileNotFoundError):
            return await self._get_object(self._strip_protocol(path).rstrip("/"), options.get("generation"))
        return await super()._info(path, **options)

    async def generation_of(self, path: str) -> str:
        return str((await self._get_object(path))["generation"])

    def upload_url(self, bucket: str) -> str:
        return f"{self._location}/upload/storage/v1/b/{quote(bucket)}/o"

    async def start_download(self, path: str, generation: str | None, headers: dict[str, str]) -> Any:
        """The aiohttp response, with its body unread and left as it is stored."""
        session = await self._set_session()
        return await session.get(
            self.url(path, generation=generation),
            params=self._get_params({}),
            headers=self._get_headers(headers),
            timeout=self.requests_timeout,
            auto_decompress=False,
        )
