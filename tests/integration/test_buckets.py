"""Shards of several upload parts, on fake-gcs-server and MinIO."""

import random

import pytest

from tests.integration.harness import Python, assert_same_dataset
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
