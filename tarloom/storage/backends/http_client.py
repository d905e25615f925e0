"""fsspec's client for web servers, with checks. Importing aiohttp is slow, so only `connect` imports this."""

from typing import Any

from fsspec.implementations.http import HTTPFileSystem

from tarloom.storage import urls
from tarloom.storage.redirects import Redirects, open_url
from tarloom.storage.responses import ErrorPage, is_error_page, raise_for_status, raise_unless_missing
from tarloom.storage.retry import TransientError


class WebClient(HTTPFileSystem):  # type: ignore[misc]
    """`options` are the `storage_options` that it was made for. fsspec names its coroutines with an underscore."""

    def __init__(self, options: dict[str, Any], **settings: Any) -> None:
        super().__init__(**settings)
        self.options = options
        self.redirects = Redirects()

    async def _cat_file(self, url: str, start: int | None = None, end: int | None = None, **_: Any) -> bytes:
        async with open_url(url, self.options, decompress=True) as response:
            await raise_for_status(response)
            data: bytes = await response.read()
            if response.status != 200 or is_error_page(url, response.headers, data):
                raise ErrorPage(url)
        return data[start:end]

    def _walk(self, path: str, maxdepth: int | None = None, **arguments: Any) -> Any:
        """Raise a folder's fault. fsspec would leave the folder out."""
        return super()._walk(path, maxdepth, **(arguments | {"on_error": raise_unless_missing}))

    async def _isfile(self, path: str, **arguments: Any) -> bool:
        """fsspec would take an index without links for a file."""
        return not urls.split_query(path)[0].endswith("/") and await super()._isfile(path, **arguments)

    async def _info(self, url: str, **arguments: Any) -> Any:
        """Ask nothing about a glob's root folder. fsspec would report any fault as a missing file."""
        if urls.split_query(url)[0].endswith("/"):
            return {"name": url, "size": None, "type": "directory"}
        return await super()._info(url, **arguments)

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
