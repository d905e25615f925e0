"""Reads and whole jobs over TLS. test_upload.py runs the uploads both ways."""

import random
import subprocess
import sys

import pytest
import trustme

from tarloom.errors import StorageError
from tarloom.pipeline import run
from tarloom.storage.read import read, stat
from tarloom.storage.retry import InputChanged
from tests.servers.jobs import PLAIN, assert_finished, job
from tests.servers.proxy import CORRUPT, CUT, DROP, LOSE_ANSWER, Proxy

DATA = random.Random(3).randbytes(300_000)


@pytest.fixture
def over_tls():
    return True


def test_a_read_goes_on_through_faults(store):
    blob = stat(store.put("a", DATA), store.options)
    faults = [CUT, DROP, 503, CUT]
    for fault in faults:
        store.proxy.inject(fault, store.downloads, times=1)
    assert read(blob, 1000, 200_000) == DATA[1000:201_000]
    assert [request.fault for request in store.proxy.log if request.fault] == faults
    assert store.proxy.url.startswith("https://")


def test_a_read_notices_a_changed_object(store):
    blob = stat(store.put("a", DATA), store.options)
    store.put("a", DATA[::-1])
    with pytest.raises(InputChanged):
        read(blob, 0, 10)


def test_an_unknown_certificate_is_refused(store):
    url = store.put("a", DATA)
    with Proxy(store.proxy.upstream).use_tls(trustme.CA()) as stranger:
        options = store.options | ({"endpoint_url": stranger.url} if store.options else {})
        with pytest.raises(StorageError, match="certificate verify failed") as caught:
            stat(url.replace(store.proxy.url, stranger.url), options | {"retry_seconds": 2})
    assert "gave up" not in str(caught.value)
    assert stranger.log == []


def test_ssl_cert_file_names_the_authority_for_gcs_and_the_web(gcs, web):
    objects = [(store.put("a", DATA), store.options) for store in (gcs, web)]
    code = f"from tarloom.storage.read import stat; print([stat(*each).size for each in {objects!r}])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == f"{[len(DATA)] * 2}\n"


def test_gcs_to_s3_through_faults(gcs, s3):
    source, target = gcs, s3
    config = job(source, target.url("out"), target.options)
    faults = [503, DROP, CUT, LOSE_ANSWER]
    for number, fault in enumerate(faults):
        source.proxy.inject(fault, f"^GET .*{PLAIN}", after=2 * number, times=1)
    for number, fault in enumerate([503, DROP, LOSE_ANSWER, CORRUPT]):
        target.proxy.inject(fault, target.uploads, after=3 * number, times=1)
    run(config)
    assert_finished(target.files("out"))
    assert {request.fault for request in source.proxy.log} == {None, *faults}
    assert {request.fault for request in target.proxy.log} == {None, 503, DROP, LOSE_ANSWER, CORRUPT}
