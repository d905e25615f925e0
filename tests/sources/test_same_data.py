"""Whole jobs on the same data as a tar, as zips and as loose files."""

import json
import random
import zipfile
from collections import Counter

import apache_beam as beam
import pytest

from tarloom import DataError, StorageError
from tarloom.pipeline import run
from tarloom.sources import files, splits
from tarloom.transforms import ExplodeMembers, ReadChunks, store_shards
from tests.pipeline.test_model import FIELDS, members_of, model, random_chunks
from tests.sources.zips import write_files, zip_bytes
from tests.support import npy, rejects, shard_bytes, tar_bytes, tarloom_command, written


def some_members():
    rng, members = random.Random(0), {"labels.csv": "id,label\n" + "".join(f"{n},{n % 3}\n" for n in range(0, 30, 2))}
    for n in range(30):
        stem = f"{rng.choice(['cat', 'dög'])}/{n}"
        members[f"{stem}.bin"] = rng.randbytes(rng.choice([0, 1, 512, 3000]))
        members[f"{stem}.json"] = json.dumps({"score": n})
        members[f"{stem}.npy"] = npy([n, n]) if n != 7 else b"no array"
    return dict(sorted(members.items()))


MEMBERS = some_members()
CONTAINERS = {
    "tar": {"all.tar": tar_bytes(MEMBERS)},
    "stored": {"all.zip": zip_bytes(MEMBERS)},
    "deflated": {"all.zip": zip_bytes(MEMBERS, zipfile.ZIP_DEFLATED)},
    "files": MEMBERS,
}
CHOOSY = {
    "members": {"pattern": "{animal}/{id}.{ext}"},
    "fields": {"bin": {}, "json": {"type": "json"}, "npy": {"type": "npy"}},
    "tables": [{"member": "labels.csv", "into": "row", "required": False}],
    "filter": "json.score != 3",
    "dedupe": "bin",
}


def doubled(sample):
    return {**sample, "npy": sample["npy"] * 2}


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(files, "GROUP_FILES", 32)
    monkeypatch.setattr(splits, "SPLIT_SIZE", 8192)


def shards_of(path, output, settings, cache=None, **source):
    config = {
        **settings,
        "input": {"paths": [path], **source},
        "output": {"path": output, **settings.get("output", {})},
    }
    return run(config, cache_dir=cache)["counts"], shard_bytes(output), rejects(output).keys()


@pytest.mark.parametrize(
    "settings",
    [
        {},
        pytest.param({**CHOOSY, "output": {"shuffle": 1, "format": "parquet"}}, marks=pytest.mark.slow),
        pytest.param(
            {**CHOOSY, "map": f"{__name__}:doubled", "output": {"format": "tfrecord"}}, marks=pytest.mark.slow
        ),
    ],
    ids=["plain", "shuffled", "mapped"],
)
def test_the_shards_are_the_same(tmp_path, settings):
    found = [
        shards_of(write_files(tmp_path / kind, own), tmp_path / f"{kind}-out", settings)
        for kind, own in CONTAINERS.items()
    ]
    assert found == [found[0]] * 4
    assert found[0][0]["members_read"] == len(MEMBERS)


@pytest.mark.slow
def test_remote_inputs_and_cached_scans_give_them_too(tmp_path, gcs):
    settings = {**CHOOSY, "output": {"shuffle": 1}}
    expected = shards_of(write_files(tmp_path / "tar", CONTAINERS["tar"]), tmp_path / "out", settings)
    for kind in ("stored", "deflated", "files"):
        url = gcs.put_folder(kind, write_files(tmp_path / kind, CONTAINERS[kind])) + "/"
        for output in (tmp_path / f"{kind}-scanned", tmp_path / f"{kind}-cached"):
            assert shards_of(url, output, settings, tmp_path / "cache", storage_options=gcs.options) == expected


@pytest.mark.slow
def test_the_command_on_workers_with_its_output_and_table_among_the_files(tmp_path):
    write_files(tmp_path, {"a.txt": "a", "b.txt": "b", "labels.csv": "id,label\na,1\nb,2\n"})
    command = ["run", "-i", tmp_path, "-o", tmp_path / "out", "--set", f"tables=[{{path: {tmp_path}/labels.csv}}]"]
    first = tarloom_command(*command, "--workers", 2)
    assert "input    2 loose files (2 B); passed over 1 file: " in first.stdout
    assert {name.partition(".")[0] for name in written(tmp_path / "out")} == {"a", "b"}
    assert "finished already" in tarloom_command(*command).stdout
    (tmp_path / "b.txt").write_text("c")
    assert "another job" in tarloom_command(*command).stderr


@pytest.mark.slow
def test_a_bad_crc_stops_the_job_unless_it_salvages(tmp_path):
    data = zip_bytes({"a.txt": "first", "b.txt": "second", "c.txt": "third"}).replace(b"second", b"secund")
    write_files(tmp_path / "in", {"x.zip": data})
    with pytest.raises(DataError, match=r"(?s)1 chunk is damaged.*x\.zip at offset 40: .b\.txt.*CRC"):
        shards_of(tmp_path / "in", tmp_path / "out", {})
    shards_of(tmp_path / "in", tmp_path / "out", {}, on_damage="salvage")
    assert written(tmp_path / "out") == {"a.txt": b"first", "c.txt": b"third"}


def test_the_graph_does_not_hold_the_files(tmp_path, monkeypatch):
    monkeypatch.setattr(files, "GROUP_FILES", 8192)

    def graph_size(count):
        folder = write_files(tmp_path / str(count), {f"{random.Random(n).random()}.txt": "" for n in range(count)})
        pipeline = beam.Pipeline("FnApiRunner")
        _ = pipeline | ReadChunks(folder) | ExplodeMembers()
        return pipeline.to_runner_api().ByteSize()

    assert graph_size(1000) < graph_size(1) + 500


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["stored", "deflated", "files"])
def test_a_job_goes_on_after_a_crash(tmp_path, monkeypatch, kind):
    folder, output = write_files(tmp_path / "in", CONTAINERS[kind]), tmp_path / "out"
    settings, write_shard = {"output": {"num_shards": 3, "shuffle": 1}}, store_shards.write_shard

    def write_only_one(*arguments, **keywords):
        if any(output.glob("*.tar")):
            raise StorageError("the disk is gone")
        return write_shard(*arguments, **keywords)

    with monkeypatch.context() as patch, pytest.raises(StorageError, match="the disk is gone"):
        patch.setattr(store_shards, "write_shard", write_only_one)
        shards_of(folder, output, settings)
    ((kept, modified),) = [(path, path.stat().st_mtime_ns) for path in output.glob("*.tar")]
    assert shards_of(folder, output, settings) == shards_of(folder, tmp_path / "whole", settings)
    assert kept.stat().st_mtime_ns == modified


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Duplicate name")
@pytest.mark.parametrize("seed", range(4))
def test_a_mix_of_containers_agrees_with_the_model(tmp_path, seed):
    rng = random.Random(seed)
    chunks, faults = random_chunks(rng)
    paths = [tmp_path / str(number) for number in range(len(chunks))]
    for number, (path, chunk) in enumerate(zip(paths, chunks, strict=True)):
        pairs = [(name, payload) for name, _, _, payload in chunk]
        kind = ["files", "stored", "deflated", "tar"][(seed + number) % 4]
        if kind == "files" and 0 < len(dict(pairs)) == len(pairs):
            write_files(path, dict(pairs))
            chunk.sort()
        elif kind == "tar":
            path.write_bytes(tar_bytes(pairs))
        else:
            method = zipfile.ZIP_DEFLATED if kind == "deflated" else zipfile.ZIP_STORED
            path.write_bytes(zip_bytes({zipfile.ZipInfo(name): payload for name, payload in pairs}, method))
    config = {"members": {"pattern": "{field}_{id}.{ext}", "on_duplicate": "last"}, "fields": FIELDS}
    config |= {
        "input": {"paths": paths},
        "filter": "meta.keep",
        "max_rejected": 1,
        "output": {"path": tmp_path / "out"},
    }

    manifest = run(config)

    kept, reasons, counts = model(chunks, faults, "last")
    assert +Counter(manifest["counts"]) == +counts
    assert {id: reject["reason"] for id, reject in rejects(tmp_path / "out").items()} == reasons
    assert list(written(tmp_path / "out").items()) == [member for pair in kept.items() for member in members_of(*pair)]
