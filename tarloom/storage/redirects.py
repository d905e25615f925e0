"""GET requests that remember where a URL redirects to.

aiohttp would ask the first host again for every range, spell the target anew, which breaks a signature, and pass
on every header but `Authorization`.
"""

import asyncio
import re
from collections import OrderedDict
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from functools import partial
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

_Send = Callable[[str, Mapping[str, str]], Awaitable[Any]]
"""Sends one request to a target with these headers, and gives aiohttp's response."""


class Redirects:
    """One client's last target for each URL: the URL itself, if it did not redirect. For the event loop's thread."""

    def __init__(self) -> None:
        self._pending: dict[str, asyncio.Event] = {}
        self._targets: OrderedDict[str, str] = OrderedDict()

    async def ask_last_target(self, url: str, send: _Send, headers: Mapping[str, str]) -> tuple[str, Any] | None:
        """Return the last target and its response, or None if the URL itself must be asked."""
        # Twice: a target may be refused, and another request may have its successor on the way by then.
        for _ in range(2):
            if url not in self._targets and url in self._pending:
                await self._pending[url].wait()
            target = self._targets.get(url, url)
            if target == url:
                break
            try:
                response = await send(target, headers)
            except Exception:
                self.forget(url, target)
                raise
            if response.status < 300 or response.status == 429 or response.status >= 500:
                return target, response
            response.release()
            self.forget(url, target)
        return None

    async def resolve(
        self, url: str, send: _Send, headers: Mapping[str, str], expect_redirect: bool
    ) -> tuple[str, Any]:
        """Ask the URL itself, and remember where it leads. Requests that want its target wait meanwhile."""
        answered = self._pending.setdefault(url, asyncio.Event())
        try:
            target, response = await _follow(url, send, headers, expect_redirect and self._targets.get(url) != url)
            if response.status < 300:
                self._targets[url] = target
                self._targets.move_to_end(url)
                if len(self._targets) > _MAX_TARGETS:
                    self._targets.popitem(last=False)
            return target, response
        finally:
            if self._pending.get(url) is answered:
                del self._pending[url]
            answered.set()

    def forget(self, url: str, target: str) -> None:
        if target != url and self._targets.get(url) == target:
            del self._targets[url]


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


async def _send(url: str, options: Options, decompress: bool, target: str, headers: Mapping[str, str]) -> Any:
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
    session = await fs.aiohttp_session()
    return await session.get(address, **arguments)


def _location(response: Any, base: str) -> str | None:
    location = response.headers.get("Location")
    if response.status not in _REDIRECT_STATUSES or not location:
        return None
    # Only what cannot be sent is encoded: spaces, and bytes outside ASCII.
    location = quote(location.partition("#")[0], safe=punctuation, errors="surrogateescape")
    return location if re.match("https?://", location) else urljoin(base, location)


async def _follow(url: str, send: _Send, headers: Mapping[str, str], expect_redirect: bool) -> tuple[str, Any]:
    """Return the URL that answered in the end, and its response."""
    target = url
    response = await send(url, {} if expect_redirect else headers)
    if expect_redirect and response.status == 200:
        response.close()
        response = await send(url, headers)
    redirect_count = 0
    while location := _location(response, target):
        response.release()
        redirect_count += 1
        if urls.scheme(location) != "http":
            raise StorageError(f"{urls.public(url)}: the server redirects to something that is no web URL.")
        if redirect_count > _MAX_REDIRECTS:
            raise StorageError(f"{urls.public(url)}: the server redirects more than {_MAX_REDIRECTS} times.")
        target = location
        response = await send(target, headers)
    return target, response


@asynccontextmanager
async def open_url(
    url: str,
    options: Options,
    byte_range: str | None = None,
    *,
    reuse: bool = False,
    expect_redirect: bool = False,
    decompress: bool = False,
) -> AsyncIterator[Any]:
    """Give aiohttp's response to a GET.

    With `reuse`, ask the last target until it fails, as it does once expired. With `expect_redirect`, the first
    request has no range, so that the server cannot sign a target that is good for that range alone.
    """
    redirects: Redirects = connect(url, options)[0].redirects
    headers = {"Range": byte_range} if byte_range else {}
    send = partial(_send, url, options, decompress)
    found = await redirects.ask_last_target(url, send, headers) if reuse else None
    target, response = found or await redirects.resolve(url, send, headers, expect_redirect)
    try:
        async with response:
            yield response
    except Exception:
        if response.status != 429:
            redirects.forget(url, target)
        raise
