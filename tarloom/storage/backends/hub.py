"""Reads from repositories on the Hugging Face Hub, pinned to the commit that was listed.

`HfFileSystem` follows a branch while it reads, reads 5 MiB ahead, keeps its listings for good, and spends one of the
Hub's few `/resolve/` calls on every range. It is left with what is not an input, such as writes.
"""

import json
import os
import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, replace
from typing import Any
from urllib.parse import quote

import fsspec
from fsspec.asyn import get_loop, sync

from tarloom.errors import ConfigError
from tarloom.storage import urls
from tarloom.storage.backends import Backend
from tarloom.storage.backends.http import check_download
from tarloom.storage.blob import Blob, from_listing
from tarloom.storage.clients import connect
from tarloom.storage.download import Request, Response, is_same_version
from tarloom.storage.options import OWN_OPTIONS, Options
from tarloom.storage.redirects import is_same_host, open_url
from tarloom.storage.responses import ErrorPage, raise_for_status
from tarloom.storage.retry import NotFound, request
from tarloom.storage.snapshot import pinned_commits

_MAX_LISTINGS = 64

Entries = dict[str, dict[str, Any]]
"""fsspec's `info` for each path in a repository, without its name."""

# Held during API calls, so that look-ups which run side by side share one commit and one listing.
_lock = threading.Lock()
_listings: dict[tuple[str, str], Entries] = {}


@dataclass(frozen=True, repr=False)
class _Location:
    """A path in a repository, and the way to reach it."""

    url: str
    api: str
    """The repository's URL in the Hub's API."""
    site: str
    """Its URL for downloads."""
    revision: str | None
    path: str
    web_options: Options


def _locate(url: str, options: Options) -> _Location:
    connect(url, options)  # Says what to install if the library is missing.
    from huggingface_hub import constants, get_token
    from huggingface_hub.utils import parse_hf_uri  # type: ignore[attr-defined]

    try:
        uri = parse_hf_uri(url.rstrip("/"))
    except ValueError:
        raise ConfigError(
            f"{urls.public(url)} names no repository. The form is hf://datasets/OWNER/NAME[@REVISION][/PATH]."
        ) from None
    if constants.HF_HUB_OFFLINE and not (options.get("endpoint") or os.environ.get("HF_ENDPOINT")):
        raise ConfigError(f"{urls.public(url)}: the Hub cannot be read while HF_HUB_OFFLINE is set. Unset it.")
    token = options.get("token")
    if token is True or (token is None and not constants.HF_HUB_DISABLE_IMPLICIT_TOKEN):
        token = get_token()
    web_options = {key: value for key, value in options.items() if key in OWN_OPTIONS}
    if token:
        web_options["headers"] = {"Authorization": f"Bearer {token}"}
    endpoint = (options.get("endpoint") or constants.ENDPOINT).rstrip("/")
    site = f"{endpoint}/{constants.REPO_TYPES_URL_PREFIXES.get(uri.type, '')}{uri.id}"
    api = f"{endpoint}/api/{uri.type}s/{uri.id}"
    return _Location(url, api, site, uri.revision, uri.path_in_repo, web_options | {"encoded": True})


def _call(location: _Location, url: str, kind: type) -> tuple[Any, str | None]:
    """Return the API's JSON, which must be of `kind`, and the URL of its next page."""

    async def fetch() -> tuple[Any, str | None]:
        options = location.web_options if is_same_host(location.api, url) else {**location.web_options, "headers": {}}
        async with open_url(url, options, decompress=True) as response:
            await raise_for_status(response)
            document = json.loads(await response.read())
            if not isinstance(document, kind) or (isinstance(document, dict) and not document.get("sha")):
                raise ErrorPage(location.url)
            link = response.links.get("next")
            return document, str(link["url"]) if link else None

    page: tuple[Any, str | None] = request(lambda: sync(get_loop(), fetch), location.url, location.web_options)
    return page


def _commit(location: _Location) -> str:
    url = location.api
    if location.revision:
        url += f"/revision/{quote(location.revision, safe='')}"
    commits = pinned_commits()
    with _lock:
        if url not in commits:
            commits[url] = _call(location, f"{url}?expand=sha", dict)[0]["sha"]
        return commits[url]


def _list(location: _Location, folder: str, recursive: bool) -> Entries:
    """List a folder at the pinned commit. A commit never changes, so its listings are kept."""
    commit = _commit(location)
    first_page = f"{location.api}/tree/{commit}/{quote(folder, safe='')}".rstrip("/") + f"?recursive={recursive}"
    key = (first_page, str(location.web_options.get("headers")))
    with _lock:
        if key not in _listings:
            entries: Entries = {}
            url: str | None = first_page
            while url:
                page, url = _call(location, url, list)
                for item in page:
                    metadata = {"type": item["type"], "size": item.get("size", 0), "blob_id": item["oid"]}
                    entries[item["path"]] = metadata | {"commit": commit}
            if len(_listings) >= _MAX_LISTINGS:
                del _listings[next(iter(_listings))]
            _listings[key] = entries
        return _listings[key]


def stat(url: str, options: Options) -> Blob | None:
    location = _locate(url, options)
    entries = _list(location, location.path.rpartition("/")[0], recursive=False)
    if not location.path:
        return None
    if location.path not in entries:
        raise NotFound(f"{urls.public(url)}: not found (404)")
    info = entries[location.path]
    return None if info["type"] == "directory" else from_listing(url, info, options)


class _Lister(fsspec.AbstractFileSystem):  # type: ignore[misc]
    """Lists a repository. fsspec builds `glob` on its `find`."""

    cachable = False

    def __init__(self, options: Options) -> None:
        super().__init__()
        self._options = options

    def find(self, path: str, maxdepth: int | None = None, withdirs: bool = False, **_: Any) -> Entries:
        location = _locate(f"hf://{path}", self._options)
        root = path.rstrip("/").removesuffix(location.path).rstrip("/")
        _commit(location)  # A missing repository is an error, unlike a missing folder.
        try:
            entries = _list(location, location.path, recursive=maxdepth != 1)
        except NotFound:
            return {}
        return {
            f"{root}/{name}": info | {"name": f"{root}/{name}"}
            for name, info in entries.items()
            if withdirs or info["type"] != "directory"
        }


def make_lister(url: str, options: Options) -> tuple[Any, str]:
    # Job ids hold the names that HfFileSystem gives, which have no prefix for a model.
    return _Lister(options), url.partition("://")[2].removeprefix("models/").rstrip("/")


def get(blob: Blob, byte_range: str | None) -> Request:
    location = _locate(blob.url, blob.options)
    # Only a file that this job wrote comes without a commit.
    url = f"{location.site}/resolve/{blob.commit or _commit(location)}/{quote(location.path)}"

    @asynccontextmanager
    async def download() -> AsyncIterator[Response]:
        async with open_url(url, location.web_options, byte_range, reuse=True, expect_redirect=True) as response:
            answer = await check_download(blob, response)
            # The commit pins the content. The ETag is git's id for a small file, but a CDN has its own.
            is_git_id = is_same_version(answer.version, f'"{blob.version}"')
            yield replace(answer, version=blob.version if is_git_id else None)

    return download()


BACKEND = Backend(get, stat=stat, make_lister=make_lister)
