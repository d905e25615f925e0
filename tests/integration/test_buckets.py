"""Shards of several upload parts, on fake-gcs-server and MinIO."""

import random

import pytest

from tarloom.storage.backends import s3, s3_parts
from tarloom.storage.folder import Folder
from tests.integration.conftest import serving
from tests.integration.harness import MINIO_PASSWORD, MINIO_USER, Python, Store, assert_same_dataset, free_port, tool
from tests.support import write_tar, written

pytestmark = pytest.mark.integration


def big_job(source, target):
    return {"input": source, "output": target | {"num_shards": 2, "shuffle": 3}}


@pytest.fixture(scope="module")
def big(tmp_path_factory):
    """A folder with `chunks`, and `shards` from the local run."""
    folder, chance = tmp_path_factory.mktemp("big"), random.Random(5)
    payloads = {f"{number:02d}.bin": chance.randbytes(3_000_000 + number) for number in range(24)}
    write_tar(folder / "chunks/a.tar", list(payloads.items())[:12])
    write_tar(folder / "chunks/b.tar", list(payloads.items())[12:])
    Python().run_job(folder, big_job({"paths": ["chunks"]}, {"path": "shards"}))
    assert written(folder / "shards") == payloads
    return folder


def test_from_gcs_to_s3(big, gcs, minio, tmp_path):
    Python().run_job(tmp_path, big_job(gcs.upload(big / "chunks", "chunks"), minio.place("shards")))

    assert_same_dataset(minio.download("shards", tmp_path / "shards"), big / "shards")
    assert minio.fs.info(f"{minio.url}/shards/train-000000.tar")["ETag"].endswith('-3"')  # The number of parts.
    assert not minio.fs.call_s3("list_multipart_uploads", Bucket=minio.url.removeprefix("s3://")).get("Uploads")


def test_from_s3_to_gcs_then_mends_a_lost_shard(big, gcs, minio, tmp_path):
    config = big_job(minio.upload(big / "chunks", "chunks"), gcs.place("shards"))
    Python().run_job(tmp_path, config)
    assert_same_dataset(gcs.download("shards", tmp_path / "first"), big / "shards")
    kept = gcs.fs.info(f"{gcs.url}/shards/train-000000.tar")["generation"]
    gcs.fs.rm_file(f"{gcs.url}/shards/train-000001.tar")

    Python().run_job(tmp_path, config)

    assert_same_dataset(gcs.download("shards", tmp_path / "second"), big / "shards")
    assert gcs.fs.info(f"{gcs.url}/shards/train-000000.tar")["generation"] == kept


@pytest.fixture
def minio_over_tls(trusted_authority, tmp_path):
    port, certificates = free_port(), tmp_path / "certs"
    certificates.mkdir()
    certificate = trusted_authority.issue_cert("127.0.0.1")
    certificate.cert_chain_pems[0].write_to_path(certificates / "public.crt")
    certificate.private_key_pem.write_to_path(certificates / "private.key")
    command = [tool("conda/bin/minio"), "server", tmp_path / "data", "--address", f"127.0.0.1:{port}"]
    command += ["--certs-dir", certificates]
    login = {"MINIO_ROOT_USER": MINIO_USER, "MINIO_ROOT_PASSWORD": MINIO_PASSWORD}
    with serving(command, port, tmp_path / "log", MINIO_UPDATE="off", MINIO_BROWSER="off", **login):
        endpoint = f"https://127.0.0.1:{port}"
        yield Store.new_bucket("s3", {"key": MINIO_USER, "secret": MINIO_PASSWORD, "endpoint_url": endpoint})


def test_from_s3_to_s3_over_tls(big, minio_over_tls, tmp_path):
    minio = minio_over_tls
    Python().run_job(tmp_path, big_job(minio.upload(big / "chunks", "chunks"), minio.place("shards")))

    assert_same_dataset(minio.download("shards", tmp_path / "shards"), big / "shards")


def test_crc32_and_growing_parts_over_tls(minio_over_tls, monkeypatch):
    minio, data = minio_over_tls, random.Random(6).randbytes(70 << 20)
    bucket = minio.url.removeprefix("s3://")
    monkeypatch.setattr(s3, "_buckets_without_md5", {(minio.options["endpoint_url"], bucket)})
    monkeypatch.setattr(s3_parts, "_EQUAL_PARTS", 1)

    for name, content in (("whole", data[:1000]), ("parts", data)):
        Folder(minio.url, minio.options).write(name, content)
        assert minio.fs.cat_file(f"{bucket}/{name}") == content
        assert "ChecksumCRC32" in minio.fs.call_s3("head_object", Bucket=bucket, Key=name, ChecksumMode="ENABLED")
    assert minio.fs.info(f"{bucket}/parts")["ETag"].endswith('-3"')  # Of 16, 32 and 22 MiB.
