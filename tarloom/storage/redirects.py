"""GET requests that remember where a URL redirects to.

aiohttp would ask the first host again for every range, spell the target anew, which breaks a signature, and pass
on every header but `Authorization`.
"""

import asyncio
import re
from collections import OrderedDict
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from string import punctuation
from typing import Any
from urllib.parse import quote, urljoin, urlsplit

from tarloom.errors import StorageError
from tarloom.storage import urls
from tarloom.storage.clients import connect
from tarloom.storage.options import Options

_MAX_REDIRECTS = 10
_MAX_TARGETS = 4096
_REDIRECT_STATUSES = (301, 302, 303, 307, 308)
_CREDENTIALS = ("auth", "cookies", "cookie_jar", "headers", "params")


class Redirects:
    """One client's last target for each URL: the URL itself, if it did not redirect. For the event loop's thread."""

    def __init__(self) -> None:
        self.pending: dict[str, asyncio.Event] = {}
        self.targets: OrderedDict[str, str] = OrderedDict()

    def remember(self, url: str, target: str) -> None:
        self.targets[url] = target
        self.targets.move_to_end(url)
        if len(self.targets) > _MAX_TARGETS:
            self.targets.popitem(last=False)

    def forget(self, url: str, target: str) -> None:
        if target != url and self.targets.get(url) == target:
            del self.targets[url]


def is_same_host(first: str, second: str) -> bool:
    """Whether the credentials for one URL may go to the other. A move from HTTP up to HTTPS keeps them."""
    a, b = urlsplit(first), urlsplit(second)
    ends = [(url.scheme, url.port or (443 if url.scheme == "https" else 80)) for url in (a, b)]
    return a.hostname == b.hostname and (ends[0] == ends[1] or ends == [("http", 80), ("https", 443)])


def _without_credentials(options: Options) -> dict[str, Any]:
    kept = {key: value for key, value in options.items() if key not in _CREDENTIALS}
    kept["headers"] = {
        name: value for name, value in (options.get("headers") or {}).items() if name.lower() == "user-agent"
    }
    if "client_kwargs" in options:
        kept["client_kwargs"] = _without_credentials(options["client_kwargs"] or {})
    return kept


async def _send(url: str, target: str, options: Options, headers: Mapping[str, str], decompress: bool) -> Any:
    """Send one request to `target`, on the way that began at `url`."""
    from yarl import URL

    is_first_host = is_same_host(url, target)
    # Other options give another session, so the first host's cookies stay behind too.
    fs, _ = connect(target, options if is_first_host else _without_credentials(options))
    arguments = fs.kwargs | {"allow_redirects": False, "auto_decompress": decompress}
    arguments["headers"] = {**(fs.kwargs.get("headers") or {}), "Accept-Encoding": "identity", **headers}
    if target == url:
        address = fs.encode_url(url)
    else:
        arguments.pop("params", None)
        address, first = URL(target, encoded=True), URL(url)
        if is_first_host and first.user and not address.user:
            address = address.with_user(first.user).with_password(first.password)
    session = await fs.set_session()
    return await session.get(address, **arguments)


def _location(response: Any, base: str) -> str | None:
    location = response.headers.get("Location")
    if response.status not in _REDIRECT_STATUSES or not location:
        return None
    # Only what cannot be sent is encoded: spaces, and bytes outside ASCII.
    location = quote(location.partition("#")[0], safe=punctuation, errors="surrogateescape")
    return location if re.match("https?://", location) else urljoin(base, location)


async def _follow(url: str, options: Options, headers: Mapping[str, str], decompress: bool) -> tuple[str, Any]:
    """Return the URL that answered in the end, and its response."""
    target = url
    for _ in range(_MAX_REDIRECTS + 1):
        response = await _send(url, target, options, headers, decompress)
        location = _location(response, target)
        if location is None:
            return target, response
        response.release()
        if urls.scheme(location) != "http":
            raise StorageError(f"{urls.public(url)}: the server redirects to something that is no web URL.")
        target = location
    raise StorageError(f"{urls.public(url)}: the server redirects more than {_MAX_REDIRECTS} times.")


@asynccontextmanager
async def open_url(
    url: str, options: Options, byte_range: str | None = None, *, reuse: bool = False, decompress: bool = False
) -> AsyncIterator[Any]:
    """Give aiohttp's response to a GET. With `reuse`, ask the last target until it fails, as it does once expired."""
    redirects: Redirects = connect(url, options)[0].redirects
    headers = {"Range": byte_range} if byte_range else {}
    response, target = None, url
    try:
        # Twice: a target may be refused, and another request may have its successor on the way by then.
        for _ in range(2 if reuse else 0):
            if url not in redirects.targets and url in redirects.pending:
                await redirects.pending[url].wait()
            target = redirects.targets.get(url, url)
            if target == url:
                break
            response = await _send(url, target, options, headers, decompress)
            if response.status < 300 or response.status == 429 or response.status >= 500:
                break
            response.release()
            response = None
            redirects.forget(url, target)

        if response is None:
            answered = redirects.pending.setdefault(url, asyncio.Event())
            try:
                target, response = await _follow(url, options, headers, decompress)
                if response.status < 300:
                    redirects.remember(url, target)
            finally:
                if redirects.pending.get(url) is answered:
                    del redirects.pending[url]
                answered.set()
        async with response:
            yield response
    except Exception:
        if response is None or response.status != 429:
            redirects.forget(url, target)
        raise
