"""gcsfs's client for the JSON API. Importing it is slow, so only `make_client` does, when it meets a gs:// URL.

Every use of a gcsfs name that starts with an underscore is in this module.
"""

import contextlib
import inspect
import urllib.request
from typing import Any
from urllib.parse import quote, urlsplit

from gcsfs.core import GCSFileSystem

_OBJECT = "b/{}/o/{}"  # `call` fills in the bucket and the key.


def _proxy_for(url: str) -> str | None:
    """Return the proxy that the environment names for a URL, if any."""
    parts = urlsplit(url)
    proxy = urllib.request.getproxies().get(parts.scheme)
    if not proxy or urllib.request.proxy_bypass(parts.netloc):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


class GcsClient(GCSFileSystem):  # type: ignore[misc]
    # Without gcsfs's retries, which no option turns off. They last 34 s whatever `retry_seconds` says, also on a 401.
    _request = inspect.unwrap(GCSFileSystem._request)

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        # Not aiohttp's `trust_env`, which also reads ~/.netrc: a default login there would clash with the token.
        session = settings.get("session_kwargs") or {}
        if "trust_env" not in session and (proxy := _proxy_for(self.base)):
            self.session_kwargs = {"proxy": proxy} | session

    def describe(self, path: str) -> Any:
        """Like `info`, with one request for an object. `info` also lists it, in case it is a folder."""
        bucket, key, generation = self.split_path(path)
        if key:
            with contextlib.suppress(FileNotFoundError):
                return self.call("GET", _OBJECT, bucket, key, generation=generation, json_out=True) | {"type": "file"}
        return self.info(path)

    async def generation_of(self, path: str) -> str:
        bucket, key, _ = self.split_path(path)
        metadata = await self._call("GET", _OBJECT, bucket, key, json_out=True)  # The coroutine behind `call`.
        return str(metadata["generation"])

    def upload_url(self, bucket: str) -> str:
        return f"{self.base.removesuffix('/storage/v1/')}/upload/storage/v1/b/{quote(bucket, safe='')}/o"

    async def start_download(self, path: str, generation: str | None, headers: dict[str, str]) -> Any:
        """Return the aiohttp response, with its body unread and left as it is stored."""
        headers = dict(headers)
        self.credentials.apply(headers)
        query = {}
        if self.requester_pays:
            query["userProject"] = self.requester_pays if isinstance(self.requester_pays, str) else self.project
        session = await self._set_session()  # `session` is None until this has run.
        url = self.url(path, generation=generation)
        return await session.get(
            url, params=query, headers=headers, timeout=self.requests_timeout, auto_decompress=False
        )
