"""The record sources in whole jobs, with remote storage, crashes and a map."""

import random
import signal

import pytest

from tarloom import open_dataset
from tarloom.errors import DataError, StorageError
from tarloom.formats.parquet import file as parquet_file
from tarloom.pipeline import run
from tests.formats import test_version_1 as version_1
from tests.formats.support import FORMATS, reshard
from tests.servers.jobs import Command, files_in
from tests.sources.records.support import write_examples, write_parquet
from tests.sources.records.test_dataset import convert
from tests.support import npy, read_manifest, shard_bytes

pytestmark = pytest.mark.slow


def test_shards_as_files_keep_their_splits(tmp_path):
    shards = version_1.FROZEN / "webdataset/*.tar.gz"
    assert [shard["split"] for shard in read_manifest(convert(shards, tmp_path))["shards"]] == ["train", "test"]


@pytest.mark.parametrize(("format", "kind"), [*zip(FORMATS, ("web", "gcs", "s3"), strict=True)])
def test_a_remote_dataset_is_fetched_once(request, tmp_path, monkeypatch, format, kind):
    monkeypatch.setattr(parquet_file, "_MAX_READ_WHOLE", 0)
    store, rng, members = request.getfixturevalue(kind), random.Random(0), {}
    for n in range(200):
        members |= {f"{n}.bin": rng.randbytes(10_000), f"{n}.npy": npy(n / 2), f"{n}.cls": str(n % 3)}
    fields = {"bin": {}, "npy": {"type": "npy"}, "cls": {"type": "class"}}
    first = reshard(tmp_path, members, {"fields": fields}, format=format, num_shards=2)
    for name, data in files_in(first).items():
        store.put(f"ds/{name}", data)
    source = {"paths": store.url("ds/"), "storage_options": store.options}
    again = convert("", tmp_path / "again", {"input": source, "filter": "npy >= 0"}, format=format, num_shards=2)
    assert shard_bytes(again) == shard_bytes(first)
    fetched = sum(request.downloaded for request in store.proxy.log if request.matches("train"))
    assert fetched < 1.15 * sum(map(len, shard_bytes(first).values()))


def test_remote_shards_as_files_keep_their_splits(web, tmp_path):
    paths = [web.put(f"ds/{name}", data) for name, data in files_in(version_1.FROZEN / "webdataset").items()]
    output = convert("", tmp_path / "out", {"input": {"paths": [path for path in paths if ".tar" in path]}})
    assert [shard["split"] for shard in read_manifest(output)["shards"]] == ["train", "test"]


def test_a_shard_that_is_not_the_indexed_one_is_refused(tmp_path):
    first = reshard(tmp_path, {f"{n}.txt": str(n) for n in range(4)}, num_shards=2)
    (first / "train-000000.tar").write_bytes((first / "train-000001.tar").read_bytes())
    with pytest.raises(StorageError, match=r"the header of '0\.txt' at offset 0 is another"):
        convert(first, tmp_path / "again")


@pytest.mark.parametrize("decode", [True, False])
def test_a_map_keeps_classes(tmp_path, decode):
    step = {"function": lambda sample: sample | {"copy.txt": sample["label"]}, "decode": decode}
    output = convert(version_1.FROZEN / "tfrecord", tmp_path / "out", {"map": step})
    assert read_manifest(output)["fields"]["label"]["classes"] == ["even", "odd"]
    for sample in open_dataset(output):
        number = version_1.values_of(sample["id"])["label"]
        assert (sample["label"], sample["copy.txt"]) == (number, ("even", "odd")[number] if decode else str(number))


def rows_in(folder):
    rows = [{"id": f"r{n}", "blob": bytes([0, n]), "box": [n, 1]} for n in range(20)]
    write_parquet(folder / "a.parquet", {name: [row[name] for row in rows[:10]] for name in rows[0]})
    write_examples(folder / "b.tfrecord", rows[10:])
    return {"paths": [str(folder / "a.parquet"), str(folder / "b.tfrecord")]}


def test_a_killed_job_goes_on_to_the_same_bytes(tmp_path):
    output = {"num_shards": 4, "shuffle": 1}
    config = {"input": rows_in(tmp_path), "output": output | {"path": str(tmp_path / "out")}}
    assert Command(tmp_path, config, "--workers", "1", fatal_change=10).run() == -signal.SIGKILL
    assert len(list(tmp_path.glob("out/.tarloom/staging/scans/*.scan"))) == 2
    run(config, workers=1)
    whole = convert("", tmp_path / "whole", {"input": config["input"]}, **output)
    assert shard_bytes(tmp_path / "out") == shard_bytes(whole) and not list(tmp_path.glob("out/.tarloom/staging/*"))


def test_damage_stops_a_job_unless_it_salvages(tmp_path):
    source = rows_in(tmp_path)
    (tmp_path / "b.tfrecord").write_bytes((tmp_path / "b.tfrecord").read_bytes()[:-1])
    with pytest.raises(DataError, match=r"b\.tfrecord at offset \d+: a record is cut short"):
        convert("", tmp_path / "out", {"input": source})
    output = convert("", tmp_path / "out", {"input": source | {"on_damage": "salvage"}})
    assert [sample["id"] for sample in open_dataset(output)] == [f"r{n}" for n in range(19)]
