"""Holds the first release, commit 7496313: its shard bytes, counts, folders and documented names.

`record.py` made the expected values by running that release. They never change. Compressed and Parquet bytes also
depend on the versions of the libraries, so they hold for those in constraints.txt.
"""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest

import tarloom
from tests.release import inputs, jobs, surface

PINS = Path(__file__).parent
OUTCOMES = json.loads((PINS / "outcomes.json").read_text())


@pytest.fixture
def here(tmp_path, monkeypatch):
    if not os.path.isdir(inputs.HERE):
        pytest.skip(f"needs {inputs.HERE} for paths that are the same in every run")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    inputs.write_local(tmp_path)
    shutil.copytree(PINS / "finished", tmp_path / "finished")
    yield tmp_path
    sys.modules.pop("pinned_steps", None)


@pytest.mark.parametrize("name", [*jobs.CONFIGS, *jobs.PIPELINES])
def test_a_job_gives_the_bytes_and_counts_of_the_release(here, name):
    assert jobs.run_pinned(name, here / "out") == OUTCOMES[name]


@pytest.mark.parametrize("name", jobs.FINISHED)
def test_a_folder_that_the_release_finished_is_finished(here, name):
    folder = here / "finished" / name
    before = json.loads((folder / "manifest.json").read_text())
    files = [folder / shard["path"] for shard in before["shards"]]
    states = [(file.stat().st_mtime_ns, file.read_bytes()) for file in files]

    assert jobs.run_config(jobs.FINISHED[name], folder)["counts"] == before["counts"]
    assert [(file.stat().st_mtime_ns, file.read_bytes()) for file in files] == states


def test_the_folders_of_the_release_open_whole():
    datasets = {name: tarloom.open_dataset(PINS / "finished" / name) for name in jobs.FINISHED}

    assert [(sample["id"], sample["txt"]) for sample in datasets["webdataset"]] == [("a", "3"), ("b", "4"), ("c", "5")]
    assert [sample["npy"].shape for sample in datasets["tfrecord"]] == [(n, 2, 2, 3) for n in range(1, 6)]
    assert [sample["json"] for sample in datasets["parquet"]] == [{"n": 0}, {"n": 8}, {"n": 9}]


def test_every_public_name_flag_and_config_key_is_still_there():
    assert set((PINS / "names.txt").read_text().splitlines()) - set(surface.names()) == set()
