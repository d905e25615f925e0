"""A fresh store behind a proxy for each test. `store` and `bucket` run a test once for each kind.

A module that overrides `over_tls` gets the same stores behind HTTPS.
"""

import pytest
import trustme

from tests.servers import stores
from tests.servers.proxy import Proxy
from tests.servers.web import WebServer


@pytest.fixture(scope="session")
def gcs_proxy():
    with stores.gcs_emulator() as url, Proxy(url, most_upstream=1) as proxy:  # Neither emulator is safe for threads.
        yield proxy


@pytest.fixture(scope="session")
def s3_proxy():
    with stores.s3_emulator() as url, Proxy(url, most_upstream=1) as proxy:
        yield proxy


@pytest.fixture(scope="session")
def authority():
    """A certificate authority that this process's aiohttp trusts."""
    # aiohttp reads SSL_CERT_FILE once, when it is imported, and gcsfs has no option for a certificate.
    from aiohttp.connector import _SSL_CONTEXT_VERIFIED

    authority = trustme.CA()
    authority.configure_trust(_SSL_CONTEXT_VERIFIED)
    return authority


@pytest.fixture
def trusted_authority(authority, tmp_path_factory, monkeypatch):
    """The authority, which botocore and new processes now trust too."""
    path = tmp_path_factory.getbasetemp() / "authority.pem"  # Cached clients keep the path, so it outlives the test.
    authority.cert_pem.write_to_path(path)
    monkeypatch.setenv("SSL_CERT_FILE", str(path))
    monkeypatch.setenv("AWS_CA_BUNDLE", str(path))
    return authority


@pytest.fixture(scope="session")
def gcs_tls_proxy(authority):
    with stores.gcs_emulator("https") as url, Proxy(url, most_upstream=1).use_tls(authority) as proxy:
        yield proxy


@pytest.fixture(scope="session")
def s3_tls_proxy(authority, s3_proxy):
    with Proxy(s3_proxy.upstream, most_upstream=1).use_tls(authority) as proxy:
        yield proxy


@pytest.fixture
def over_tls():
    return False


def _fresh_proxy(request, kind, over_tls):
    if over_tls:
        request.getfixturevalue("trusted_authority")
    proxy = request.getfixturevalue(f"{kind}_tls_proxy" if over_tls else f"{kind}_proxy")
    proxy.reset()
    return proxy


@pytest.fixture
def gcs(request, over_tls):
    return stores.GcsStore(_fresh_proxy(request, "gcs", over_tls))


@pytest.fixture
def s3(request, over_tls):
    return stores.S3Store(_fresh_proxy(request, "s3", over_tls))


@pytest.fixture
def web(request, over_tls, tmp_path_factory):
    with WebServer(tmp_path_factory.mktemp("web")) as server, Proxy(server.url) as proxy:
        if over_tls:
            proxy.use_tls(request.getfixturevalue("trusted_authority"))
        yield stores.WebStore(proxy, server)


@pytest.fixture
def ftp(tmp_path_factory):
    with stores.ftp_server(tmp_path_factory.mktemp("ftp")) as url:
        yield url


@pytest.fixture(params=["gcs", "s3", "web"])
def store(request, over_tls):  # Named here, so that pytest sees the parameters of an override.
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["gcs", "s3"])
def bucket(request, over_tls):
    return request.getfixturevalue(request.param)
