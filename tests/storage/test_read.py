import gzip
import random
from dataclasses import replace

import pytest

from tarloom.errors import ConfigError, StorageError
from tarloom.storage.range_reader import RangeReader
from tarloom.storage.read import IsFolder, check_unchanged, read, stat, stream
from tarloom.storage.retry import InputChanged, NotFound
from tests.servers.proxy import CUT, DROP, IGNORE_RANGE, STALL, STALL_BODY
from tests.servers.stores import IMPATIENT
from tests.support import tar_bytes

DATA = random.Random(1).randbytes(300_000)


def listed(store, data=DATA, **options):
    blob = stat(store.put("in/a.tar", data), store.options | options)
    store.proxy.reset()
    return blob


def whole(blob):
    return b"".join(stream(blob))


def test_ranges_are_exact_and_cost_one_request(store):
    blob, rng = listed(store), random.Random(2)
    spans = [(0, 1), (len(DATA) - 1, 1), (0, len(DATA)), *((rng.randrange(200_000), 999) for _ in range(5))]
    assert [read(blob, *span) for span in spans] == [DATA[at : at + size] for at, size in spans]
    assert len(store.proxy.seen(store.downloads)) == len(spans)


@pytest.mark.parametrize("name", ["a b.tar", "a+b%20c.tar", "é#1?.tar"])
def test_odd_names(store, name):
    assert whole(stat(store.put(name, b"abc"), store.options)) == b"abc"


def test_an_empty_object(store):
    assert whole(listed(store, b"")) == b""


def test_a_folder_is_not_a_file(bucket):
    listed(bucket)
    with pytest.raises(IsFolder):
        stat(bucket.url("in"), bucket.options)


def test_transient_faults_are_retried(store):
    blob = listed(store)
    for fault in (408, 429, 500, 502, 503, 504, DROP):
        store.proxy.reset()
        store.proxy.inject(fault, times=1)
        assert read(blob, 5, 1000) == DATA[5:1005]
        assert [request.fault for request in store.proxy.seen(store.downloads)] == [fault, None]
        store.proxy.inject(fault, times=1)
        assert stat(blob.url, blob.options) == blob


@pytest.mark.parametrize("fault", [CUT, STALL_BODY])
def test_a_read_goes_on_from_the_byte_reached(store, fault):
    blob = listed(store)
    blob = replace(blob, options=blob.options | {"timeout_seconds": 0.4})
    store.proxy.inject(fault, times=1)
    assert read(blob, 100, 200_000) == DATA[100:200_100]
    assert store.proxy.seen(store.downloads)[-1].range == "bytes=100100-200099"


def test_a_silent_server_times_out(store):
    url = store.put("a.tar", DATA)
    store.proxy.inject(STALL)
    with pytest.raises(StorageError, match=r"a\.tar: .*time.*out.*gave up"):
        stat(url, store.options | {"timeout_seconds": 0.2, "retry_seconds": 0})


@pytest.mark.parametrize("fault", [503, DROP])
def test_an_outage_ends_within_the_budget_and_logs_nothing(store, fault, caplog):
    blob = listed(store, **IMPATIENT)
    store.proxy.inject(fault)
    for action in (lambda: read(blob, 0, 10), lambda: stat(blob.url, blob.options)):
        with pytest.raises(StorageError, match=r"in/a\.tar: .*gave up after \d tr.*same command"):
            action()
    assert len(store.proxy.log) < 40
    assert not caplog.records


@pytest.mark.parametrize("status", [401, 403])
def test_denied_access_fails_at_once(store, status):
    blob = listed(store)
    store.proxy.inject(status)
    with pytest.raises(StorageError, match=f"{blob.url}: access denied .HTTP {status}"):
        read(blob, 0, 10)
    assert len(store.proxy.log) == 1
    with pytest.raises(StorageError, match=f"{blob.url}: access denied .HTTP {status}"):
        stat(blob.url, blob.options)
    assert len(store.proxy.log) <= 3  # gcsfs also tries to find the object by listing.


def test_a_missing_object_fails_at_once(store):
    with pytest.raises(NotFound, match=f"{store.url('no.tar')}: not found .404"):
        stat(store.url("no.tar"), store.options)
    assert len(store.proxy.log) <= 4  # A bucket is also asked whether it is a folder.


def test_a_range_that_is_ignored_later_still_gives_the_right_bytes(store):
    blob = listed(store)
    store.proxy.inject(IGNORE_RANGE)
    assert read(blob, 200_000, 50) == DATA[200_000:200_050]


@pytest.mark.parametrize("new", [DATA[::-1], DATA[:100], DATA + b"x", None], ids=["same size", "less", "more", "gone"])
def test_a_changed_object_is_an_error(store, new):
    blob = listed(store)
    store.delete("in/a.tar") if new is None else store.put("in/a.tar", new)
    with pytest.raises(InputChanged, match=r"in/a\.tar changed"):
        read(blob, 1000, 10)
    with pytest.raises(InputChanged):
        check_unchanged(blob)


def test_a_change_between_a_cut_and_its_retry_is_an_error(store):
    blob = listed(store)
    store.proxy.inject(CUT, times=1)
    store.proxy.inject(lambda _: store.put("in/a.tar", DATA[::-1]) and None, after=1, times=1)
    with pytest.raises(InputChanged):
        whole(blob)


def test_an_object_stored_with_gzip_encoding_arrives_as_stored(bucket):
    packed = gzip.compress(DATA)
    assert whole(stat(bucket.put("a.tar", packed, encoding="gzip"), bucket.options)) == packed


def test_a_range_reader_reads_what_a_slice_holds(web):
    data, rng = random.Random(3).randbytes(30 << 20), random.Random(4)
    with RangeReader(listed(web, data)) as range_reader:
        offset = 0
        while offset < len(data):
            size = rng.choice([512, 512, 3000, 100_000])
            assert range_reader.read(offset, size) == data[offset : offset + size]
            offset = max(0, offset + size + rng.choices([0, 2000, 400_000, -5000], [200, 50, 1, 1])[0])


@pytest.mark.parametrize("framing", ["length", "chunked", "close"])
@pytest.mark.parametrize("cuts", [0, 1, 2])
def test_a_server_without_ranges_is_read_once_and_again_after_a_cut(web, framing, cuts):
    archive = tar_bytes({"1.bin": DATA})
    web.server.ranges, web.server.framing = False, framing
    blob = listed(web, archive)
    web.proxy.inject(CUT, times=min(cuts, 1))
    web.proxy.inject(503, times=cuts // 2)
    assert not blob.ranged
    assert whole(blob) == archive
    assert len(web.proxy.log) == 1 + cuts


def test_an_end_without_a_length_is_confirmed_where_no_tar_ends(web):
    web.server.ranges, web.server.framing = False, "close"
    blob = listed(web)
    web.proxy.inject(CUT, times=1)
    assert whole(blob) == DATA
    assert len(web.proxy.log) == 3


def test_a_server_without_ranges_or_versions_cannot_mix_old_and_new(web):
    web.server.ranges = web.server.etags = False
    blob = listed(web)
    web.proxy.inject(CUT, times=1)
    web.proxy.inject(lambda _: web.put("in/a.tar", DATA[::-1]) and None, after=1, times=1)
    with pytest.raises(InputChanged):
        whole(blob)


def test_a_server_that_encodes_is_read_from_start_to_end(web):
    web.server.gzip = True
    blob = listed(web)
    assert not blob.ranged
    assert gzip.decompress(whole(blob)) == DATA


def test_a_signed_query_is_sent_as_it_is_spelt(web):
    web.server.signature = "Credential=a%2Fb%3Ac&Signature=x%2By%7E%3D"
    assert whole(listed(web)) == DATA


@pytest.mark.parametrize("options", [{"retry_seconds": "soon"}, {"retry_seconds": -1}, {"timeout_seconds": 0}])
def test_bad_seconds_are_config_errors(web, options):
    with pytest.raises(ConfigError, match=f"storage_options.{next(iter(options))} must be a number"):
        listed(web, **options)
