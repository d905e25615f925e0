import gc
import json
import multiprocessing
import pickle
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from tarloom import ConfigError, DataError, open_dataset
from tarloom.expressions.expression import Expression
from tarloom.expressions.paths import MISSING
from tests.formats.support import FORMATS, IDS, assert_same, fields_of, mixed_copy, mixed_output, reshard, values_of
from tests.support import npy, read_manifest

KINDS = [*((format, None) for format in FORMATS), *((format, "gz") for format in FORMATS)]


def assert_is_mixed_dataset(samples):
    assert sorted(sample["id"] for sample in samples) == sorted(IDS)
    for sample in samples:
        assert sample["__key__"] == sample["id"]
        assert_same(fields_of(sample), values_of(sample["id"]))


@pytest.mark.parametrize(("format", "compress"), KINDS)
def test_every_format_gives_the_same_values(tmp_path_factory, format, compress):
    assert_is_mixed_dataset(list(open_dataset(mixed_output(tmp_path_factory, format, compress))))


@pytest.mark.parametrize("format", FORMATS)
def test_indexes_and_splits(tmp_path_factory, format):
    output = mixed_output(tmp_path_factory, format)
    dataset = open_dataset(output)
    splits = {
        split: [sample["id"] for sample in open_dataset(output, split=split)] for split in ("train", "validation")
    }
    assert all(ids and ids == sorted(ids, key=IDS.index) for ids in splits.values())
    ids = splits["train"] + splits["validation"]
    assert len(dataset) == len(ids) == 12
    for index in (7, 0, -1, 11, -12, np.int64(4)):
        assert dataset[index]["id"] == ids[index]
        assert ids[index] in splits[dataset.getinfo(index)["split"]]
    for index in (12, -13):
        with pytest.raises(IndexError):
            dataset[index]
    with pytest.raises(ConfigError, match=r"no split 'test'. Its splits are 'train', 'validation'"):
        open_dataset(output, split="test")


@pytest.mark.parametrize("format", FORMATS)
def test_getinfo_answers_references(tmp_path_factory, format):
    dataset = open_dataset(mixed_output(tmp_path_factory, format))
    for index in range(len(dataset)):
        info = dataset.getinfo(index)
        values = values_of(info["id"])
        frames = values["meta"]["frames"]
        wanted = {
            "clip.shape[0]": frames,
            "clip.dtype": "float16",
            "times.shape": (frames,),
            "meta.frames": frames,
            "photo.shape": (3, 4, 3),
            "sound.duration": frames / 1000,
            "blob.size": 3,
            "label": values["label"],
            "caption": values.get("caption", MISSING),
            "clip[0]": MISSING,
        }
        assert {name: next(iter(Expression(name).paths)).value_among(info) for name in wanted} == wanted


def test_getinfo_reads_only_the_header_of_a_large_array(web, tmp_path):
    output = reshard(tmp_path, {"a.npy": npy(np.zeros((4, 1 << 20), "u1"))})
    info = open_dataset(web.put_folder("out", output)).getinfo(0)["npy"]
    assert (info.shape, info.dtype, info.nbytes) == ((4, 1 << 20), "uint8", (4 << 20) + 128)
    ranges = [request.range.removeprefix("bytes=").split("-") for request in web.proxy.seen("^GET .*tar")]
    assert 0 < sum(int(end) - int(start) for start, end in ranges) < 100_000


def test_without_decode_payloads_stay_bytes(tmp_path_factory):
    sample = open_dataset(mixed_output(tmp_path_factory, "webdataset"), decode=False)[0]
    values = values_of(sample["id"])
    assert (sample["clip"], sample["meta"]) == (npy(values["clip"]), json.dumps(values["meta"]).encode())


def test_pickles_and_broken_payloads_stay_bytes(tmp_path):
    members = {"a.pyd": pickle.dumps({1}), "a.npy": npy(np.array([{2}])), "a.json": b"{"}
    output = reshard(tmp_path, members)
    assert fields_of(open_dataset(output)[0]) == {name[2:]: data for name, data in members.items()}
    trusting = open_dataset(output, allow_pickle=True)[0]
    assert (trusting["pyd"], trusting["npy"][0]) == ({1}, {2})


@pytest.mark.parametrize("format", FORMATS)
def test_a_bucket(tmp_path_factory, gcs, format):
    url = gcs.put_folder("out", mixed_output(tmp_path_factory, format))
    assert_is_mixed_dataset(list(open_dataset(url, storage_options=gcs.options)))


@pytest.mark.parametrize("format", FORMATS)
def test_a_server_without_ranges(tmp_path_factory, web, format):
    web.server.ranges = False
    assert_is_mixed_dataset(list(open_dataset(web.put_folder("out", mixed_output(tmp_path_factory, format)))))


@pytest.fixture
def temporary_files(tmp_path, monkeypatch):
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    return lambda: list(folder.glob("tarloom-*"))


def read_all(datasets, path):
    Path(path).write_bytes(pickle.dumps([list(dataset) for dataset in datasets]))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_worker_processes_leave_nothing_behind(tmp_path_factory, tmp_path, temporary_files, method):
    datasets = [open_dataset(mixed_output(tmp_path_factory, format, "gz")) for format in FORMATS]
    first = [dataset[0]["id"] for dataset in datasets]
    own = temporary_files()
    worker = multiprocessing.get_context(method).Process(target=read_all, args=(datasets, tmp_path / "found"))
    worker.start()
    worker.join()
    for samples in pickle.loads((tmp_path / "found").read_bytes()):
        assert_is_mixed_dataset(samples)
    assert temporary_files() == own != []
    assert [dataset[0]["id"] for dataset in datasets] == first


def test_threads_share_few_open_shards(tmp_path, temporary_files):
    dataset = open_dataset(reshard(tmp_path, {f"{n}.cls": str(n) for n in range(9)}, shard_samples=1, compress="zst"))
    before = set(temporary_files())
    with ThreadPoolExecutor(3) as pool:
        assert [sample["cls"] for sample in pool.map(dataset.__getitem__, [*range(9)] * 3)] == [*range(9)] * 3
    assert len(set(temporary_files()) - before) == 4
    del dataset
    gc.collect()
    assert set(temporary_files()) == before


def test_errors_name_the_shard(tmp_path_factory, tmp_path):
    with pytest.raises(DataError, match="has no manifest"):
        open_dataset(tmp_path)
    output = mixed_copy(tmp_path_factory, "webdataset")
    first, *_, last = (output / shard["path"] for shard in read_manifest(output)["shards"])
    first.write_bytes(first.read_bytes().replace(b"NUMPY", b"LUMPY"))
    last.unlink()
    with pytest.raises(DataError, match=f"{first.name}, sample '.+', field 'clip'"):
        open_dataset(output)[0]
    with pytest.raises(DataError, match=f"{last.name} is missing"):
        open_dataset(output)[-1]
