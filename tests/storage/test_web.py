"""Redirects, proxies, refusals and TLS faults."""

import json
import os
import socket
import socketserver
from functools import partial

import pytest

from tarloom.errors import StorageError
from tarloom.sources.locate import locate
from tarloom.storage.blob import Blob
from tarloom.storage.read import in_order, read, stat
from tarloom.storage.redirects import is_same_host
from tests.servers.hub import Cdn
from tests.servers.proxy import Reply
from tests.servers.serving import LoopbackServer, QuietHandler
from tests.servers.stores import SECRET

DATA = bytes(range(256)) * 10


@pytest.fixture
def cdn(web):
    """Every request to `web` is redirected here."""
    with Cdn() as server:
        web.proxy.inject(lambda _: Reply(302, {"Location": server.sign(DATA), "Set-Cookie": f"visit={SECRET}"}))
        yield server


def test_a_target_is_reused_as_it_is_spelt_until_it_expires(web, cdn):
    blob = stat(web.url("a.tar"), {"retry_seconds": 0})
    for resolved in (1, 2):
        assert b"".join(in_order(partial(read, blob, size=1), range(40), ahead=8)) == DATA[:40]
        assert len(web.proxy.log) == resolved
        cdn.expire()


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("kind", ["url", "headers", "auth", "session"])
def test_credentials_stay_with_the_first_host(web, cdn, kind):
    from aiohttp import BasicAuth

    url, options = web.url("a.tar"), {"headers": {"X-Api-Key": SECRET}, "cookies": {"login": SECRET}}
    if kind == "url":
        url = url.replace("//", f"//me:{SECRET}@")
    elif kind == "headers":
        options["headers"]["Authorization"] = f"Bearer {SECRET}"
    else:
        options["auth"] = BasicAuth("me", SECRET)
    assert read(stat(url, {"client_kwargs": options} if kind == "session" else options), 0, 9) == DATA[:9]
    assert [{"Authorization", "Cookie", "X-Api-Key"} & set(headers) for headers in cdn.requests] == [set(), set()]


@pytest.mark.parametrize("pattern", ["", "*.tar"])
def test_credentials_stay_behind_when_a_folders_index_has_moved(web, pattern):
    keys = []

    class Mirror(web.server.RequestHandlerClass):
        def do_GET(self):
            keys.append(self.headers["X-Api-Key"])
            super().do_GET()

    url = web.put("in/a.tar", DATA)
    web.server.RequestHandlerClass = Mirror
    web.proxy.inject(lambda request: Reply(302, {"Location": web.server.url + request.target}))
    assert [blob.url for blob in locate([web.url("in/") + pattern], {"headers": {"X-Api-Key": SECRET}})] == [url]
    assert set(keys) == {None}


def test_a_refused_index_gives_the_reason(web):
    web.proxy.inject(Reply(403, body=b"Listings are off"))
    with pytest.raises(StorageError, match="HTTP 403: Listings are off"):
        locate([web.url("in/")], {})


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        ("https://me:pw@Host/a", "https://host:443/b", True),
        ("http://host/a", "https://host/a", True),
        ("https://host/a", "http://host/a", False),
        ("https://host/a", "https://cdn.host/a", False),
        ("http://host:81/a", "http://host:82/a", False),
    ],
)
def test_same_host(first, second, is_same):
    assert is_same_host(first, second) == is_same


@pytest.mark.parametrize(("location", "cause"), [("/a.tar", "more than 10 times"), ("file:///a.tar", "no web URL")])
def test_a_redirect_that_leads_nowhere(web, location, cause):
    web.proxy.inject(Reply(302, {"Location": location}))
    with pytest.raises(StorageError, match=rf"a\.tar: the server redirects .*{cause}"):
        stat(web.url("a.tar"), {})


def test_proxy_variables(web, monkeypatch):
    class Forwarder(web.server.RequestHandlerClass):
        def do_GET(self):
            self.path = "/" + self.path.split("/", 3)[3]
            super().do_GET()

    web.server.RequestHandlerClass = Forwarder
    web.put("in/a.tar", DATA)
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("HTTP_PROXY", web.server.url)
    with socket.socket() as unreachable:  # It does not listen, so only the proxy can answer for it.
        unreachable.bind(("127.0.0.1", 0))
        folder = f"http://127.0.0.1:{unreachable.getsockname()[1]}/in/"
        (blob,) = locate([folder], {"retry_seconds": 0})
        assert read(blob, 0, 9) == DATA[:9]
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        with pytest.raises(StorageError, match="gave up"):
            read(blob, 0, 9)


def test_a_403_gives_the_reason_without_secrets(store):
    reason = f"Billing is off for AKIA0123456789ABCDEFG\x1b, see http://host/help?key={SECRET}"
    bodies = {
        "gs": json.dumps({"error": {"code": 403, "message": reason}}),
        "s3": f"<Error><Code>Denied</Code><Message>{reason.replace(chr(27), '')}</Message><Token>xyz</Token></Error>",
        "http": f"<html><style>p {{xyz}}</style><p>{reason}. You sent {SECRET}</p></html>",
    }
    url = store.put("a.tar", DATA)
    kind = url.partition(":")[0]
    blob = stat(url, store.options or {"headers": {"Authorization": f"Bearer {SECRET}"}})
    store.proxy.inject(Reply(403, body=bodies[kind].encode()))
    for action in (partial(read, blob, 0, 1), partial(stat, url, blob.options)):
        with pytest.raises(StorageError, match=r"access denied \(HTTP 403: .*Billing is off for \*\*\*") as caught:
            action()
        assert not [text for text in (SECRET, "xyz", "\x1b") if text in str(caught.value)]


def test_a_tls_alert_is_retried(store):
    class Alert(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(1 << 16)
            self.request.sendall(bytes([21, 3, 3, 0, 2, 2, 80]))  # A fatal `internal_error`.

    with LoopbackServer(Alert) as server:
        endpoint = server.url.replace("http", "https")
        url = store.url("a.tar") if store.options else f"{endpoint}/a.tar"
        options = store.options and store.options | {"endpoint_url": endpoint}
        with pytest.raises(StorageError, match=r"gave up after \d+ tr"):
            read(Blob(url, 9, options=options | {"retry_seconds": 0}), 0, 9)


@pytest.mark.parametrize(
    ("status", "body", "is_retried"), [(502, "Bad gateway", True), (400, '{"error": "invalid_grant"}', False)]
)
def test_a_failed_token_refresh_is_retried_unless_the_login_is_revoked(gcs, status, body, is_retried):
    from google.oauth2.credentials import Credentials

    answers = [(status, body), (200, '{"access_token": "new", "expires_in": 3600}')]

    class TokenService(QuietHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["Content-Length"]))
            code, text = answers.pop(0)
            self.start_answer(code, {"Content-Length": len(text)})
            self.wfile.write(text.encode())

    with LoopbackServer(TokenService) as service:
        login = Credentials("old", "refresh", token_uri=service.url, client_id="me", client_secret=SECRET)
        blob = stat(gcs.put("a.tar", DATA), gcs.options | {"token": login})
        login.token = None
        if is_retried:
            assert read(blob, 0, 9) == DATA[:9]
        else:
            with pytest.raises(StorageError, match=r"access denied .*invalid_grant"):
                read(blob, 0, 9)
    assert len(answers) == (0 if is_retried else 1)
