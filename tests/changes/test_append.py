"""`run --append`."""

import os

import numpy as np
import pytest

from tarloom.errors import ConfigError, DataError, TarloomWarning
from tarloom.pipeline import remove, run
from tests.changes.support import (
    FIELDS,
    FORMATS,
    assert_sound,
    chunk,
    config,
    contents,
    files,
    sample,
    stamps,
    write_chunk,
)
from tests.formats.readers import load_dataset  # noqa: F401
from tests.support import duplicates, npy, rejects, write_tar

pytestmark = pytest.mark.slow


def test_old_shards_and_chunks_are_left_alone(tmp_path):
    out, job = tmp_path / "out", config(tmp_path, output={"dali_index": True})
    model = chunk(tmp_path, range(8))
    with pytest.warns(TarloomWarning, match="no dataset to append to"):
        run(job, append=True)
    before = stamps(out)
    run(job, append=True)
    assert stamps(out) == before

    model |= chunk(tmp_path, range(8, 13))
    planned = run(job, append=True, dry_run=True)
    assert stamps(out) == before
    manifest = run(job, append=True)
    assert [shard["path"] for shard in manifest["shards"]] == [f"train-{n:06d}.tar" for n in range(4)]
    assert planned["counts"] == manifest["counts"]
    assert (manifest["counts"]["members_read"], manifest["history"][0]["counts"]["members_read"]) == (52, 20)
    assert {name: stamp for name, stamp in before.items() if "train-" in name}.items() <= stamps(out).items()
    assert list(contents(out).items()) == list(model.items())
    assert_sound(out)

    before = stamps(out)
    assert run(job, append=True) == run(job) == manifest
    assert stamps(out) == before


def test_a_known_id_is_rejected_and_too_many_stop_the_append(tmp_path):
    out, job = tmp_path / "out", config(tmp_path, "tfrecord")
    model = chunk(tmp_path, range(4))
    run(job)
    before, new = files(out), chunk(tmp_path, [3, 4, 5], "ant")
    with pytest.raises(DataError, match=r"1 of 3 samples(.|\n)*ids that the dataset has already"):
        run(job, append=True)
    assert files(out) == before
    assert list(rejects(out / ".tarloom/stopped")) == ["s003"]

    manifest = run(job | {"max_rejected": 0.5}, append=True)
    assert contents(out) == new | model
    assert rejects(out)["s003"]["reason"] == "duplicate_field"
    assert [shard["path"] for shard in manifest["shards"]] == ["train.tfrecords-0-of-1", "train.tfrecords-1-of-2"]
    assert_sound(out)


@pytest.mark.parametrize(("format", "key"), list(zip(FORMATS, ["txt", ["json.n", "cls"], "npy"], strict=True)))
def test_dedupe_sees_the_old_samples(tmp_path, format, key):
    out, job = tmp_path / "out", config(tmp_path, format, dedupe=key)
    model = chunk(tmp_path, range(3))
    run(job)
    write_chunk(tmp_path / "in/a.tar", {"copy": model["s001"], "new": sample(7)[1], "newer": sample(7)[1]})
    assert run(job, append=True)["filtered"] == {"dedupe": 2}
    assert duplicates(out) == {"copy": "s001", "newer": "new"}
    assert list(contents(out)) == [*model, "new"]
    assert_sound(out)


def test_what_does_not_fit_is_refused(tmp_path):
    out, job = tmp_path / "out", config(tmp_path, splits={"train": 0.5, "test": 0.5})
    chunk(tmp_path, range(4))
    run(job)
    before = files(out)
    write_chunk(tmp_path / "in/wide.tar", {"wide": sample(9)[1] | {"npy": [[1, 2, 3, 4]] * 2}})
    for changed, message in [
        ({"output": job["output"] | {"format": "parquet"}}, 'output.format is "parquet", and the dataset\'s is "webd'),
        ({"splits": {"test": 0.5, "train": 0.5}}, "splits is"),
        ({"split_seed": 1}, "split_seed is 1"),
        ({"sample": {"count": 1}}, "sample.count must see all samples"),
        ({"dedupe": "row.url", "fields": {}}, "the dataset does not hold 'row.url'"),
    ]:
        with pytest.raises(ConfigError, match=message):
            run(job | changed, append=True)
    with pytest.raises(DataError, match=r"npy: it is npy int32 \(2, 3\) in the dataset, and npy int32 \(2, 4\)"):
        run(job, append=True)
    assert files(out) == before

    manifest = run(job | {"fields": FIELDS | {"npy": {"shape": [2, "N"]}}}, append=True)
    assert manifest["fields"]["npy"]["shape"] == [2, None]
    assert_sound(out)
    chunk(tmp_path, range(5))
    with pytest.raises(DataError, match=r"1 input changed(.|\n)*s000.tar\nGive only the new chunks"):
        run(job, append=True)


def test_removed_samples_stay_out_and_their_shard_numbers_are_not_given_again(tmp_path):
    out, job = tmp_path / "out", config(tmp_path, output={"shard_samples": 2})
    chunk(tmp_path, range(4))
    run(job)
    remove(out, ["s002", "s003"])
    chunk(tmp_path, [2], name="again")
    manifest = run(job, append=True)
    assert (manifest["filtered"], manifest["history"][-1]["counts"]["samples_written"]) == ({"remove": 3}, 0)
    chunk(tmp_path, [3, 4], name="more")
    assert [shard["path"] for shard in run(job, append=True)["shards"]] == ["train-000000.tar", "train-000002.tar"]
    assert list(contents(out)) == ["s000", "s001", "s004"]
    assert_sound(out)


def test_sources_buckets_and_a_map(tmp_path):
    def write(name, numbers):
        write_tar(tmp_path / name / f"{numbers[0]}.tar", {f"{n}.npy": npy(np.zeros(1 + n % 2)) for n in numbers})

    out = tmp_path / "out"
    sources = {name: {"input": {"paths": [str(tmp_path / name)]}} for name in "ab"}
    output = {"path": str(out), "bucket_by": "npy.shape[0]"}
    job = {"sources": sources, "map": f"{__name__}:twice", "output": output}
    write("a", [0, 1])
    write("b", [0])
    run(job)
    write("b", [1, 2])
    manifest = run(job, append=True)
    assert [(shard["bucket"], shard["samples"]) for shard in manifest["shards"]] == [(1, 4), (2, 2), (1, 2), (2, 2)]
    assert manifest["sources"]["b"]["counts"]["samples_written"] == 6
    manifest = remove(out, where="source == 'a' and npy.size > 136")
    assert sorted(contents(out)) == [f"{id}_{n}" for id in ("a/0", "b/0", "b/1", "b/2") for n in range(2)]
    assert manifest["sources"]["a"]["filtered"] == {"remove": 2}
    assert sum(source["counts"]["members_written"] for source in manifest["sources"].values()) == 4
    assert_sound(out)


def twice(sample):
    return [{"npy": sample["npy"]}] * 2


def test_hugging_face_reads_new_classes(tmp_path, load_dataset):  # noqa: F811
    job = config(tmp_path, "parquet")
    chunk(tmp_path, range(4))
    run(job)
    chunk(tmp_path, [4], "ant")
    run(job, append=True)
    train = load_dataset(tmp_path / "out")["train"]
    assert train.features["cls"].int2str(list(train["cls"])) == ["dog", "cat", "dog", "cat", "ant"]
    assert train.with_format("numpy")[0]["npy"].shape == (2, 3)


def test_removed_samples_stay_out_after_a_reshard(tmp_path):
    model, mixed = chunk(tmp_path, range(6)), tmp_path / "mixed"
    run(config(tmp_path))
    remove(tmp_path / "out", ["s001"])
    reshard = {"input": {"paths": [str(tmp_path / "out")]}, "output": {"path": str(mixed), "shuffle": 1}}
    run(reshard)
    next(mixed.glob("removed/inherited-*.jsonl")).unlink()
    run(reshard)
    assert_sound(mixed)

    model |= chunk(tmp_path, [1, 6], name="again")
    job = config(tmp_path, output={"path": str(mixed)}) | {"input": {"paths": [str(tmp_path / "in/again.tar")]}}
    run(job, append=True)
    assert contents(mixed).keys() == model.keys() - {"s001"}


@pytest.mark.parametrize("is_changed", [False, True])
def test_the_refusal_of_another_job_names_an_input_with_a_new_time(tmp_path, is_changed):
    chunk(tmp_path, range(3))
    run(config(tmp_path))
    if is_changed:
        remove(tmp_path / "out", ["s001"])
    os.utime(tmp_path / "in/s000.tar", (0, 0))
    with pytest.raises(DataError, match=r"another size, version or time than in its manifest: .*s000\.tar"):
        run(config(tmp_path))
