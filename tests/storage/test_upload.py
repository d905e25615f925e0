import gc
import os
import random
import tracemalloc

import pytest

from tarloom.errors import ConfigError, StorageError
from tarloom.storage import upload as uploads
from tarloom.storage.folder import Folder
from tarloom.storage.upload import begin_upload
from tests.servers.proxy import CORRUPT, DROP, LOSE_ANSWER, Reply
from tests.servers.stores import IMPATIENT

PART = 256 << 10
DATA = random.Random(1).randbytes(2 * PART + 1000)
# Without TLS, botocore also signs the body. That changes the bytes that are sent, but not the handling of an answer.
PLAIN_TOO = pytest.mark.parametrize("over_tls", [False, True], ids=["plain", "tls"])
SIZES = pytest.mark.parametrize("size", [1000, len(DATA)], ids=["one request", "parts"])


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(uploads, "_PART", PART)
    monkeypatch.setattr("moto.s3.models.S3_UPLOAD_PART_MIN_SIZE", PART)


@pytest.fixture
def over_tls():
    return True


def out(bucket, **options):
    return Folder(bucket.url("out"), bucket.options | options)


@PLAIN_TOO
def test_sizes_around_the_part_size(bucket):
    files = {f"{size} é+%.bin": DATA[:size] for size in (0, 1, PART, PART + 1, 2 * PART, len(DATA))}
    files["line end"] = b"abc\r"
    for name, data in files.items():
        out(bucket).publish(name, lambda upload, data=data: [upload.write(data[:7]), upload.write(data[7:])])
    assert bucket.files("out") == files


@SIZES
def test_a_failed_upload_leaves_the_old_object(bucket, size):
    bucket.put("out/a", b"old")
    with pytest.raises(KeyboardInterrupt), begin_upload(bucket.url("out/a"), bucket.options) as upload:
        upload.write(DATA[:size])
        raise KeyboardInterrupt
    begin_upload(bucket.url("out/b"), bucket.options).write(DATA[:size])
    gc.collect()
    assert bucket.files("out") == {"a": b"old"}
    assert len(bucket.proxy.seen("^DELETE")) == (size > PART)


@PLAIN_TOO
@pytest.mark.parametrize("fault", [503, DROP])
def test_a_failed_part_alone_is_sent_again(bucket, fault):
    bucket.proxy.inject(fault, bucket.uploads, after=1, times=1)
    out(bucket).write("a", DATA)
    assert bucket.get("out/a") == DATA
    assert sum(request.uploaded for request in bucket.proxy.seen(bucket.uploads)) == len(DATA) + PART


@pytest.mark.parametrize("step", range(4))
def test_a_lost_answer_at_any_step(bucket, step):
    bucket.proxy.inject(LOSE_ANSWER, after=step, times=1)
    out(bucket).write("a", DATA)
    assert bucket.files("out") == {"a": DATA}


def test_an_error_within_a_200_does_not_complete_an_upload(s3):
    error = Reply(200, {"x-amz-request-id": "1"}, b"<Error><Code>InternalError</Code><Message>x</Message></Error>")
    s3.proxy.inject(error, "^POST .*uploadId", times=1)
    out(s3).write("a", DATA)
    assert s3.files("out") == {"a": DATA}
    assert [request.fault for request in s3.proxy.seen("^POST .*uploadId")] == [error, None]


@PLAIN_TOO
@SIZES
def test_a_damaged_upload_is_sent_again(bucket, size):
    bucket.proxy.inject(CORRUPT, bucket.uploads, times=1)
    out(bucket).write("a", DATA[:size])
    assert bucket.get("out/a") == DATA[:size]


@SIZES
@pytest.mark.parametrize("fault", [CORRUPT, 503])
def test_an_upload_that_never_arrives_whole_leaves_no_object(bucket, size, fault):
    bucket.proxy.inject(fault, bucket.uploads)
    with pytest.raises(StorageError, match=r"out/a: .*gave up"):
        out(bucket, **IMPATIENT).write("a", DATA[:size])
    assert bucket.names() == []


@pytest.mark.parametrize("status", [401, 403])
def test_denied_access_fails_at_once(bucket, status):
    folder = out(bucket)
    bucket.proxy.inject(status)
    actions = [lambda: folder.write("a", b"x"), lambda: folder.write("a", DATA), lambda: folder.read("a")]
    for action in [*actions, folder.sizes, folder.clear, lambda: folder.delete(["a"])]:
        with pytest.raises(StorageError, match=f"{folder.url}.*: access denied .HTTP {status}"):
            action()
    assert len(bucket.proxy.log) == 6


@SIZES
def test_a_missing_bucket_fails_at_once(bucket, size):
    url = bucket.url("out").replace(bucket.bucket, "no-such-bucket")
    with pytest.raises(StorageError, match=f"{url}/a: not found .404"):
        Folder(url, bucket.options).write("a", DATA[:size])
    assert len(bucket.proxy.log) == 1


def test_an_upload_holds_one_part(gcs):
    out(gcs).write("warm-up", DATA)
    data = bytes(40 * PART)
    tracemalloc.start()
    try:
        with begin_upload(gcs.url("a"), gcs.options) as upload:
            upload.write(data)
            ours = tracemalloc.take_snapshot().filter_traces([tracemalloc.Filter(True, "*/tarloom/storage/*")])
    finally:
        tracemalloc.stop()
    assert 0 < sum(trace.size for trace in ours.traces) < 4 * PART


def test_http_cannot_be_written(web):
    with pytest.raises(ConfigError, match="can be read but not written"):
        Folder(web.url("out")).write("a", b"")


def test_a_local_file_has_its_name_only_when_whole(tmp_path):
    with pytest.raises(KeyboardInterrupt), begin_upload(str(tmp_path / "a"), {}) as upload:
        upload.write(DATA)
        assert not (tmp_path / "a").exists()
        raise KeyboardInterrupt
    assert os.listdir(tmp_path) == []
