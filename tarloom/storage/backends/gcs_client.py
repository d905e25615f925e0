"""gcsfs's client for the JSON API. Importing it is slow, so only `make_client` does, when it meets a gs:// URL.

Every use of a gcsfs name that starts with an underscore is in this module.
"""

import contextlib
import inspect
from typing import Any
from urllib.parse import quote

from gcsfs.core import GCSFileSystem

from tarloom.storage.proxies import proxy_for
from tarloom.storage.responses import MARKUP_NAME, ErrorPage, is_html, raise_for_status
from tarloom.storage.waits import requested_wait

_OBJECT = "b/{}/o/{}"  # `call` fills in the bucket and the key.


async def _check_response(response: Any) -> None:
    """Check each response before gcsfs does, which drops an error's headers and takes any 200 for data."""
    is_download = response.url.query.get("alt") == "media"
    if response.status >= 400 and (requested_wait(response.headers) or (is_download and response.status == 403)):
        await raise_for_status(response)
    is_object = "x-goog-generation" in response.headers or (is_download and MARKUP_NAME.search(response.url.path))
    # GCS calls its empty answers HTML.
    if response.status == 200 and is_html(response.headers) and response.content_length != 0 and not is_object:
        response.release()
        raise ErrorPage(str(response.url))


class GcsClient(GCSFileSystem):  # type: ignore[misc]
    session_kwargs: dict[str, Any]
    # Without gcsfs's retries, which no option turns off. They last 34 s whatever `retry_seconds` says, also on a 401.
    _request = inspect.unwrap(GCSFileSystem._request)

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        defaults: dict[str, Any] = {"raise_for_status": _check_response}
        if "trust_env" not in self.session_kwargs:
            defaults["proxy"] = proxy_for(self.base)
        self.session_kwargs = defaults | self.session_kwargs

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
