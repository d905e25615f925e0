"""fsspec's client for web servers, with checks. Importing aiohttp is slow, so only `make_client` imports this."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from fsspec.implementations.http import HTTPFileSystem

from tarloom.storage import urls
from tarloom.storage.redirects import Redirects, open_url
from tarloom.storage.responses import ErrorPage, is_error_page, raise_for_status, raise_unless_missing
from tarloom.storage.retry import TransientError


class _IndexSession:
    """Stands in for aiohttp's session where fsspec fetches a folder's index, so that `open_url` follows redirects."""

    def __init__(self, options: dict[str, Any]) -> None:
        self._options = options

    @asynccontextmanager
    async def get(self, url: object, **_: Any) -> AsyncIterator[Any]:
        async with open_url(str(url), self._options, decompress=True) as response:
            if response.status != 404:  # fsspec makes that a FileNotFoundError.
                await raise_for_status(response)
            yield response


class WebClient(HTTPFileSystem):  # type: ignore[misc]
    """Lists folders and reads small files. `options` are the `storage_options` that it was made for.

    The methods with an underscore are the coroutines that fsspec has its asynchronous file systems implement.
    """

    def __init__(self, options: dict[str, Any], **settings: Any) -> None:
        super().__init__(**settings)
        self.options = options
        self.redirects = Redirects()

    async def aiohttp_session(self) -> Any:
        return await super().set_session()

    async def set_session(self) -> _IndexSession:
        return _IndexSession(self.options)

    async def _cat_file(self, url: str, start: int | None = None, end: int | None = None, **_: Any) -> bytes:
        async with open_url(url, self.options, decompress=True) as response:
            await raise_for_status(response)
            data: bytes = await response.read()
            if response.status != 200 or is_error_page(url, response.headers, data):
                raise ErrorPage(url)
        return data[start:end]

    def _walk(self, path: str, maxdepth: int | None = None, **arguments: Any) -> Any:
        """Raise a folder's fault. fsspec does not pass `on_error` on to subfolders."""
        return super()._walk(path, maxdepth, **(arguments | {"on_error": raise_unless_missing}))

    # `find` and `glob` ask these two only about the folder that they list. fsspec's own would take an index without
    # links for a file, and any fault for a missing file.
    async def _isfile(self, path: str, **_: Any) -> bool:
        return False

    async def _info(self, url: str, **_: Any) -> dict[str, Any]:
        return {"name": url, "size": None, "type": "directory"}

    async def _ls(self, url: str, detail: bool = True, **arguments: Any) -> Any:
        """List a folder twice, since an error page looks like the index of a folder that holds other files."""
        first = await super()._ls(url, detail=True, **arguments)
        second = await super()._ls(url, detail=True, **arguments)
        if _names(first) != _names(second):
            raise TransientError(f"{urls.public(url)}: the server gave two different listings")
        return first if detail else sorted(entry["name"] for entry in first)


def _names(entries: list[Any]) -> set[str]:
    """Without queries, which may be signed anew each time. For an empty folder fsspec may give bare names."""
    return {urls.public(entry if isinstance(entry, str) else entry["name"]) for entry in entries}
