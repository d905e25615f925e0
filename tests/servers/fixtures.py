"""A fresh store behind a proxy for each test. `store` and `bucket` run a test once for each kind."""

import pytest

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


@pytest.fixture
def gcs(gcs_proxy):
    gcs_proxy.reset()
    return stores.GcsStore(gcs_proxy)


@pytest.fixture
def s3(s3_proxy):
    s3_proxy.reset()
    return stores.S3Store(s3_proxy)


@pytest.fixture
def web(tmp_path_factory):
    with WebServer(tmp_path_factory.mktemp("web")) as server, Proxy(server.url) as proxy:
        yield stores.WebStore(proxy, server)


@pytest.fixture
def ftp(tmp_path_factory):
    with stores.ftp_server(tmp_path_factory.mktemp("ftp")) as url:
        yield url


@pytest.fixture(params=["gcs", "s3", "web"])
def store(request):
    return request.getfixturevalue(request.param)


@pytest.fixture(params=["gcs", "s3"])
def bucket(request):
    return request.getfixturevalue(request.param)
