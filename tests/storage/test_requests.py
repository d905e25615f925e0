"""How many requests a job makes, and the relay that keeps them few."""

import gzip
import random
import tarfile
import tempfile

import numpy as np
import pytest

from benchmarks import requests
from benchmarks.workloads import ensure
from tarloom import columns
from tarloom.batches import MemberBatch
from tarloom.model import Chunk, Member
from tarloom.pipeline import run
from tarloom.pipeline.config.file import load_config
from tarloom.sharding import payload_shuffle
from tarloom.storage.read import stat
from tarloom.wording import byte_size
from tests.servers.jobs import PLAIN, RELAYED, Command, assert_finished, chunks, files_in, job
from tests.support import shard_bytes, tar_bytes

SAMPLES = 400


@pytest.fixture(scope="module")
def mixed():
    """Small members, with empty ones, hard links, and some that are too large to relay. Enough to be spilled."""
    rng, members = random.Random(1), {}
    for number in range(SAMPLES):
        size = payload_shuffle.SMALL + number // 100 - 2 if number % 100 == 0 else rng.randrange(30_000)
        members[f"{number}.bin"] = rng.randbytes(size)
        link = {"type": tarfile.LNKTYPE, "linkname": "1.txt"}
        members[f"{number}.txt"] = link if number % 7 == 3 else f"caption {number}" * (number % 5)
    return tar_bytes(members)


@pytest.mark.parametrize("format", ["webdataset", "tfrecord", "parquet"])
def test_relayed_members_give_the_bytes_of_a_local_run(web, tmp_path, mixed, format):
    url, settings = web.put("a.tar", mixed), {"format": format, "shuffle": 5, "num_shards": 3}
    for name, path in (("local", web.server.root / "a.tar"), ("remote", url)):
        run({"input": {"paths": [str(path)]}, "output": {"path": str(tmp_path / name), **settings}})
    assert shard_bytes(tmp_path / "remote") == shard_bytes(tmp_path / "local")
    assert len(web.proxy.log) < SAMPLES / 10
    assert not (tmp_path / "remote/.tarloom/staging").exists()


def test_the_settings_that_other_tests_use_for_the_relay(web, tmp_path, monkeypatch):
    filled, fill = [], payload_shuffle.read_region
    monkeypatch.setattr(payload_shuffle, "read_region", lambda orders: filled.append(1) or fill(orders))
    run(job(web, tmp_path / "direct"))
    assert not filled
    run(job(web, tmp_path / "relayed", **RELAYED))
    assert filled
    assert_finished(files_in(tmp_path / "relayed"), **RELAYED)


def test_many_orders_for_one_payload_are_filled_in_bounded_lots(web):
    size = payload_shuffle.SMALL - 1
    member = Member("", "", "", size, Chunk.of(stat(web.put("a.tar", bytes(size)), {})), 0)
    requests = MemberBatch.from_members([member] * 500)
    requests = requests.with_columns(shard=columns.repeated(b"train/0", 500), number=np.arange(500))
    lots = [len(payloads) for _, payloads in payload_shuffle.read_region(requests)]
    assert sum(lots) == 500
    assert max(lots) * size < 40 << 20


def test_the_benchmark_meets_its_target_for_a_shuffle_on_less_data(tmp_path):
    (case,) = [case for case in requests.CASES if "shuffled" in case.name]
    row, has_passed = requests.measure(case, ensure(case.workload, tmp_path / "in", 0.03), tmp_path)
    assert has_passed, row


def test_large_members_are_read_once(web, tmp_path):
    root = ensure("large", web.server.root / "large", 0.02)
    run(load_config("tempofunk", [web.url("large")], str(tmp_path)), workers=1)
    size = sum(chunk.stat().st_size for chunk in root.glob("data/*"))
    assert 0.99 * size < sum(request.downloaded for request in web.proxy.log) <= 1.1 * size


@pytest.mark.parametrize("place", ["default", "bucket"])
def test_a_dry_run_prints_the_staging_space_and_leaves_nothing(web, gcs, tmp_path, monkeypatch, place):
    config = job(web, tmp_path / "out", **RELAYED)
    if place == "bucket":
        config["staging"] = {"path": gcs.url("tmp"), "storage_options": gcs.options}
    command = Command(tmp_path, config, "--dry-run")
    assert command.run() == 0
    unpacked = sum(len(gzip.decompress(data)) for name, data in chunks().items() if name != PLAIN)
    (line,) = [line for line in command.output.splitlines() if line.split()[0] == "staging"]
    assert f" {byte_size(unpacked)} of unpacked chunks" in line
    if place == "default":
        assert f"up to {byte_size(60 * len('sample 000'))} of small members" in line

    (tmp_path / "tmp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "tmp"))
    run(config, dry_run=True)
    assert [path.parent.name for path in (tmp_path / "tmp").rglob("*")] == ["tmp"], "only tarloom's empty folder"
    assert not (tmp_path / "out").exists()
    assert gcs.names() == []
