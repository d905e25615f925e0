"""Runs each line of the table of readers in docs/formats.md with the reader itself. See scripts/test-readers."""

import json
import re
from glob import glob
from pathlib import Path

import pytest

import tarloom
from tests.formats import readers
from tests.formats.support import image_bytes, pixels, reshard
from tests.integration.harness import ROOT, call

pytestmark = pytest.mark.readers
wids = readers.wids

PROGRAM = Path(__file__).with_name("reader_user.py")
LINES = dict(re.findall(r"^\| ([^|]+) \|[^|]+\| `([^`]+)` \|", (ROOT / "docs/formats.md").read_text(), re.MULTILINE))
SETTINGS = {
    "webdataset": {"energon": True, "dali_index": True},
    "tfrecord": {"dali_index": True},
    "parquet": {},
}


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    """By format, a folder named `out`. Its train split has the 12 shards that the docs' lines name."""
    members = {}
    for number in range(60):
        split = "train" if number < 48 else "validation"
        members[f"{number:02d}.jpg"] = image_bytes(pixels(number, 6, 8, 3), "jpeg")
        members[f"{number:02d}.txt"] = f"caption {number}"
        members[f"{number:02d}.json"] = json.dumps({"split": split})
    config = {"fields": {"jpg": {}, "txt": {"type": "text"}, "json": {"type": "json"}}, "split_from": "json.split"}
    return {
        format: reshard(tmp_path_factory.mktemp(format), members, config, format=format, shard_samples=4, **settings)
        for format, settings in SETTINGS.items()
    }


TRAIN = [f"caption {number}" for number in range(48)]
VALIDATION = [f"caption {number}" for number in range(48, 60)]


def read_with(environment, reader, output, *arguments):
    python = ROOT / ".tools/readers" / environment / "bin/python"
    if not python.exists():
        pytest.fail(f"{python} is missing. Run: make test-readers", pytrace=False)
    result = call(python, "-I", PROGRAM, reader, *arguments, cwd=output.parent)
    return json.loads(result.stdout.splitlines()[-1])


def test_energon_divides_among_ranks_and_restores(outputs):
    found = read_with("energon", "energon", outputs["webdataset"], LINES["Megatron-Energon"])

    assert found["ranks"] == [TRAIN[:24], TRAIN[24:]]
    assert found["val"] == VALIDATION
    assert found["resumed"] == found["continued"]
    assert len(set(found["resumed"]) & set(TRAIN)) == 9


@pytest.mark.parametrize(("format", "row"), [("webdataset", "DALI, tar"), ("tfrecord", "DALI, TFRecord")])
def test_dali_reads_by_the_indexes(outputs, format, row):
    shards = "out/train-*.tar" if format == "webdataset" else "out/train.tfrecords-*"
    assert read_with("dali", "dali", outputs[format], LINES[row], shards, "out/index/train-*.idx") == TRAIN


def test_open_clip_knows_the_length(outputs):
    found = read_with("open_clip", "open_clip", outputs["webdataset"], LINES["open_clip"])

    assert found["length"] == 48
    assert sorted(found["captions"]) == sorted(TRAIN)
    assert found["sizes"] == [[8, 6]] * 48


@pytest.mark.parametrize("row", ["DuckDB", "Polars"])
def test_sql_and_data_frames_take_only_shards(outputs, row):
    assert read_with("tables", row.lower(), outputs["parquet"], LINES[row]) == TRAIN
    deep_glob = LINES[row].replace("train-*", "**/*")
    assert read_with("tables", row.lower(), outputs["parquet"], deep_glob) == TRAIN + VALIDATION


@pytest.mark.parametrize(
    ("row", "format", "key"),
    [
        *(("tarloom", format, "txt") for format in SETTINGS),
        ("webdataset", "webdataset", "txt"),
        ("wids", "webdataset", ".txt"),
        ("datasets", "webdataset", "txt"),
        ("datasets", "parquet", "txt"),
    ],
)
def test_the_readers_of_the_development_environment(outputs, monkeypatch, tmp_path, wids, row, format, key):
    import datasets
    import webdataset

    monkeypatch.chdir(outputs[format].parent)
    monkeypatch.setattr(datasets.config, "HF_DATASETS_CACHE", tmp_path)
    names = {"tarloom": tarloom, "webdataset": webdataset, "wids": wids, "datasets": datasets}
    assert sorted(sample[key] for sample in eval(LINES[row], names)) == sorted(TRAIN)


def test_tensorflow(outputs, monkeypatch):
    import tarloom.tensorflow

    monkeypatch.chdir(outputs["tfrecord"].parent)
    assert [sample["txt"].numpy().decode() for sample in eval(LINES["TensorFlow"], {"tarloom": tarloom})] == TRAIN


@pytest.mark.parametrize(
    ("format", "ending"), [("webdataset", "*.tar"), ("tfrecord", "*.tfrecords*"), ("parquet", "*.parquet")]
)
def test_a_glob_that_enters_hidden_folders_finds_only_shards(outputs, format, ending):
    assert any((outputs[format] / ".index").iterdir())
    assert len(glob(f"{outputs[format]}/**/{ending}", recursive=True, include_hidden=True)) == 15
