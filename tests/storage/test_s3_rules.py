"""Uploads over TLS to a store with the rules of S3, its directory buckets and R2."""

import random
import tracemalloc
import uuid

import pytest

from tarloom.errors import StorageError
from tarloom.storage import upload as uploads
from tarloom.storage.backends import s3, s3_parts
from tarloom.storage.backends.s3_parts import MAX_PARTS, PartSizes
from tarloom.storage.folder import Folder
from tests.servers.strict_s3 import StrictS3

PART = 1000
DATA = random.Random(2).randbytes(20 * PART + 7)
SIZES = pytest.mark.parametrize("size", [PART, 2 * PART + 1], ids=["one request", "parts"])
NOT_IMPLEMENTED = (501, "NotImplemented", "This bucket does not take that header.")
AWS, R2 = "https://s3.amazonaws.com", "https://account.eu.r2.cloudflarestorage.com"
MIB, GIB, TIB = 1 << 20, 1 << 30, 1 << 40


@pytest.fixture(scope="module")
def shared_server(authority):
    with StrictS3().use_tls(authority) as server:  # One for all tests, since a new client is slow to make.
        yield server


@pytest.fixture
def server(shared_server, trusted_authority, monkeypatch):
    monkeypatch.setattr(uploads, "_PART", PART)
    shared_server.reset()
    return shared_server


@pytest.fixture
def out(server):
    return Folder(f"s3://b{uuid.uuid4().hex}/out", server.options | {"retry_seconds": 5})


@pytest.fixture
def few_parts(monkeypatch):
    monkeypatch.setattr(s3, "MAX_PARTS", 8)
    monkeypatch.setattr(s3_parts, "MAX_PARTS", 8)
    monkeypatch.setattr(s3_parts, "_EQUAL_PARTS", 4)
    monkeypatch.setattr(s3_parts, "_DOUBLE_EVERY", 2)


def only_object(server):
    """Return its bytes and the sizes of its parts."""
    assert server.uploads == {}
    [parts] = server.objects.values()
    return b"".join(parts), list(map(len, parts))


@SIZES
def test_an_upload_has_one_checksum(server, out, size):
    out.write("a", DATA[:size])
    assert (only_object(server)[0], server.refusals) == (DATA[:size], [])


@SIZES
def test_the_first_upload_follows_a_redirect_to_the_region(server, out, size):
    server.region = "eu-west-1"
    out.write("a", DATA[:size])
    assert (only_object(server)[0], server.refusals) == (DATA[:size], ["PermanentRedirect"])


@SIZES
@pytest.mark.parametrize("refusal", [NOT_IMPLEMENTED, (400, "InvalidRequest", "Content-MD5 is not supported.")])
def test_a_bucket_that_refuses_md5_is_asked_once(server, out, size, refusal):
    server.md5_refusal = refusal
    for data in (DATA[:size], DATA[-size:]):
        out.write("a", data)
        assert (only_object(server)[0], server.refusals) == (data, [refusal[1]])


@SIZES
@pytest.mark.parametrize(
    "rules",
    [
        {},
        {"md5_refusal": NOT_IMPLEMENTED},
        {"md5_refusal": NOT_IMPLEMENTED, "checks": False},
        {"md5_refusal": NOT_IMPLEMENTED, "checks": False, "knows_crc32": False},
    ],
    ids=["store checks md5", "store checks crc32", "crc32 differs", "etag differs"],
)
def test_damage_is_noticed(server, out, size, rules):
    vars(server).update(rules, damage=1)
    out.write("a", DATA[:size])
    assert (only_object(server)[0], server.damage) == (DATA[:size], 0)
    assert ((server.url, out.url.split("/")[2]) in s3._buckets_without_md5) == bool(rules)


@pytest.mark.usefixtures("few_parts")
@pytest.mark.parametrize(
    ("size", "parts"), [(16 * PART, [1, 1, 1, 1, 2, 2, 4, 4]), (9 * PART, [1, 1, 1, 1, 2, 2, 1])], ids=["full", "short"]
)
def test_parts_grow_when_the_size_is_unknown(server, out, size, parts):
    out.write("a", DATA[:size])
    assert only_object(server) == (DATA[:size], [PART * count for count in parts])


@pytest.mark.usefixtures("few_parts")
def test_too_many_parts_are_an_error_that_leaves_nothing(server, out):
    with pytest.raises(StorageError, match="out/a: the object needs more than 8 parts"):
        out.write("a", DATA[: 16 * PART + 1])
    assert (server.objects, server.uploads) == ({}, {})


@pytest.mark.usefixtures("few_parts")
def test_a_large_part_survives_a_redirect_a_refusal_and_damage(server, out):
    vars(server).update(region="eu-west-1", md5_refusal=NOT_IMPLEMENTED, damage=1)
    out.publish("a", lambda upload: upload.write(DATA), expected_size=len(DATA))
    assert only_object(server) == (DATA, [6000, 6000, 6000, 2007])
    assert server.refusals == ["PermanentRedirect", "NotImplemented", "BadDigest"]


@pytest.mark.usefixtures("few_parts")
@pytest.mark.parametrize(("size", "parts"), [(len(DATA), [3000] * 6 + [2007]), (2500, [2500])])
def test_parts_stay_equal_on_r2(server, out, monkeypatch, size, parts):
    monkeypatch.setattr(s3_parts, "_R2_HOSTS", "127.0.0.1")
    monkeypatch.setattr(s3_parts, "_R2_MAX_OBJECT_SIZE", len(DATA))
    server.equal_parts = True
    out.write("a", DATA[:size])
    assert only_object(server) == (DATA[:size], parts)


def test_a_large_part_is_not_held_in_memory(server, out, monkeypatch):
    monkeypatch.setattr(uploads, "_PART", MIB)
    data = bytes(20 * MIB)
    with uploads.begin_upload(out.url_of("a"), out.options, expected_size=TIB) as upload:
        tracemalloc.start()
        try:
            upload.write(data)
            peak = tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()
    assert peak < 4 * MIB
    assert only_object(server)[0] == data


@pytest.mark.parametrize(
    ("endpoint", "expected_size", "first", "capacity"),
    [
        (AWS, 0, 16 * MIB, 5 * TIB),
        (AWS, GIB, 16 * MIB, 5 * TIB),
        (AWS, TIB, 224 * MIB, 5 * TIB),
        (AWS, 48 * TIB, 5 * GIB, 48 * TIB),
        (R2, 0, 528 * MIB, 5 * TIB),
        (R2, GIB, 16 * MIB, 156 * GIB),
        (R2, TIB, 224 * MIB, 2 * TIB),
    ],
)
def test_part_sizes_keep_to_the_services_limits(endpoint, expected_size, first, capacity):
    chosen = PartSizes.choose(endpoint, 16 * MIB, expected_size)
    sizes = [chosen.size_of(number) for number in range(1, MAX_PARTS + 1)]
    assert set(sizes if endpoint == R2 else sizes[:5000]) == {first}
    assert sum(sizes) >= capacity
    assert all(size <= 5 * GIB and size % (16 * MIB) == 0 for size in sizes)
