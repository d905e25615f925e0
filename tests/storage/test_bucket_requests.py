"""The route and the credentials of requests to buckets."""

import base64
import os

import pytest

from tarloom.errors import StorageError
from tarloom.storage.folder import Folder
from tarloom.storage.read import read, stat
from tests.servers.serving import LoopbackServer, QuietHandler
from tests.servers.stores import SECRET
from tests.servers.tunnel import Tunnel


@pytest.fixture
def over_tls():
    return True


@pytest.fixture(autouse=True)
def no_proxy_variables(monkeypatch):
    for name in list(os.environ):
        if name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)


@pytest.fixture
def tunnel(bucket):
    with Tunnel(bucket.proxy.server_port) as tunnel:
        yield tunnel


def new_folder(bucket, tunnel, **options):
    """A folder with a client of its own, since a client reads the environment when it is made."""
    return Folder(bucket.url("out"), bucket.options | {"timeout_seconds": 60 + tunnel.server_port / 1e5} | options)


@pytest.mark.parametrize("prefix", ["", f"http://me:{SECRET}@"], ids=["bare", "login"])
def test_https_proxy_is_used(bucket, tunnel, monkeypatch, prefix):
    monkeypatch.setenv("HTTPS_PROXY", f"{prefix}127.0.0.1:{tunnel.server_port}")
    folder = new_folder(bucket, tunnel)
    folder.write("a", b"abcdef")
    assert (folder.sizes(), read(folder.stat("a"), 2, 3)) == ({"a": 6}, b"cde")
    login = "Basic " + base64.b64encode(f"me:{SECRET}".encode()).decode()
    assert set(tunnel.logins) == {login if prefix else None}


def test_no_proxy_is_honoured(bucket, tunnel, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", tunnel.url)
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    new_folder(bucket, tunnel).write("a", b"abc")
    assert (bucket.get("out/a"), tunnel.logins) == (b"abc", [])


def test_a_proxy_that_refuses_is_not_passed_by_and_its_password_not_shown(bucket, tunnel, monkeypatch):
    monkeypatch.setenv("HTTPS_PROXY", tunnel.url.replace("//", "//me:proxy-password@"))
    tunnel.port = None
    with pytest.raises(StorageError, match="out/a: ") as caught:
        new_folder(bucket, tunnel, retry_seconds=0).write("a", b"abc")
    assert "proxy-password" not in str(caught.value)
    assert bucket.proxy.log == []


class OneObject(QuietHandler):
    def do_GET(self):
        self.server.seen.append((self.path, self.headers["Authorization"]))
        body = b"abc" if "/download/" in self.path else b'{"size": "3", "generation": "7"}'
        headers = {"Content-Length": len(body), "x-goog-generation": 7}
        if "Range" in self.headers:
            self.start_answer(206, headers | {"Content-Range": "bytes 0-2/3"})
        else:
            self.start_answer(200, headers)
        self.wfile.write(body)


@pytest.mark.parametrize(("requester_pays", "payer"), [(True, "mine"), ("other", "other")])
def test_gcs_requests_carry_the_token_and_the_payer(tmp_path, monkeypatch, requester_pays, payer):
    from google.oauth2.credentials import Credentials

    (tmp_path / "netrc").write_text("default login me password unrelated\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with LoopbackServer(OneObject) as endpoint, LoopbackServer(OneObject) as proxy:
        endpoint.seen, proxy.seen = [], []
        monkeypatch.setenv("http_proxy", proxy.url)
        options = {"token": Credentials(SECRET), "project": "mine", "requester_pays": requester_pays}
        assert read(stat("gs://b/a", options | {"endpoint_url": endpoint.url}), 0, 3) == b"abc"
    assert endpoint.seen == []
    assert proxy.seen == [
        (f"{endpoint.url}/storage/v1/b/b/o/a?userProject={payer}", f"Bearer {SECRET}"),
        (f"{endpoint.url}/download/storage/v1/b/b/o/a?alt=media&generation=7&userProject={payer}", f"Bearer {SECRET}"),
    ]
