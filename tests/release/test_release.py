"""Holds the first release, commit 7496313: its job ids, bytes, folders, pickles and public surface.

`record.py` made the expected values by running that release. They never change. Compressed and Parquet bytes also
depend on the versions of the libraries, so they hold for those in constraints.txt.
"""

import json
import os
import pickle
import shutil
import subprocess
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
def test_a_job_gives_the_id_bytes_and_counts_of_the_release(here, name):
    assert jobs.run_pinned(name, here / "out") == OUTCOMES[name]


@pytest.mark.parametrize("name", jobs.FINISHED)
def test_a_folder_that_the_release_finished_is_finished(here, name):
    folder = here / "finished" / name
    before = json.loads((folder / "manifest.json").read_text())
    files = [folder / "manifest.json", *(folder / shard["path"] for shard in before["shards"])]
    states = [(file.stat().st_mtime_ns, file.read_bytes()) for file in files]

    assert jobs.run_config(jobs.FINISHED[name], folder)["job"] == before["job"]
    assert [(file.stat().st_mtime_ns, file.read_bytes()) for file in files] == states


def test_datasets_that_the_release_pickled_load(here):
    datasets = pickle.loads((PINS / "datasets.pickle").read_bytes())

    assert [(sample["id"], sample["txt"]) for sample in datasets["webdataset"]] == [("a", "3"), ("b", "4"), ("c", "5")]
    assert [sample["npy"].shape for sample in datasets["tfrecord"]] == [(n, 2, 2, 3) for n in range(1, 6)]
    assert [datasets["parquet"].getinfo(n)["json"] for n in range(3)] == [{"n": 0}, {"n": 8}, {"n": 9}]
    assert len(pickle.loads(pickle.dumps(datasets["parquet"]))) == 3


def test_a_pickled_dataset_with_notes_and_tables_loads_in_a_new_process(here):
    manifest = jobs.run_config(jobs.NOTED, here / "noted")
    assert manifest["notes"] and manifest["tables"]
    program = "import pickle, sys; print(*(sample['id'] for sample in pickle.load(sys.stdin.buffer)))"

    ids = subprocess.check_output([sys.executable, "-c", program], input=(PINS / "noted.pickle").read_bytes())

    assert ids.decode().split() == [sample["id"] for sample in tarloom.open_dataset(here / "noted")]


def test_every_public_name_flag_and_config_key_is_still_there():
    assert set((PINS / "names.txt").read_text().splitlines()) - set(surface.names()) == set()


def breaks(old, new):
    """The parameters for which a call that fitted the old signature would fail or change its meaning."""
    now = {name: (place, kind, default) for place, (name, kind, default) in enumerate(new)}
    kinds = {kind for _, kind, _ in new}
    broken = []
    for place, (name, kind, default) in enumerate(old):
        if kind.startswith("VAR_"):
            fits = kind in kinds
        elif name in now:
            new_place, new_kind, new_default = now[name]
            fits_kind = new_kind in (kind, "POSITIONAL_OR_KEYWORD")
            fits = fits_kind and (kind == "KEYWORD_ONLY" or new_place == place) and default in (None, new_default)
        else:
            fits = False
        if not fits:
            broken.append(name)
    known = {name for name, _, _ in old}
    return broken + [name for name, kind, default in new if name not in known and not default and "VAR_" not in kind]


def test_every_call_that_fitted_the_release_still_fits():
    now = surface.signatures(type(tarloom.open_dataset(PINS / "finished/webdataset")))
    for name, old in json.loads((PINS / "signatures.json").read_text()).items():
        assert breaks(old, now[name]) == [], name


def test_the_comparison_allows_additions_and_no_break():
    a, b = ["a", "POSITIONAL_OR_KEYWORD", None], ["b", "POSITIONAL_OR_KEYWORD", "1"]
    assert breaks([a, b], [a, b, ["c", "KEYWORD_ONLY", "None"]]) == []
    assert breaks([a, b], [a, b, ["c", "KEYWORD_ONLY", None]]) == ["c"]
    assert breaks([a, b], [b, a]) == ["a", "b"]
    for changed in ([], [["b", "KEYWORD_ONLY", "1"]], [["b", "POSITIONAL_OR_KEYWORD", "2"]]):
        assert breaks([a, b], [a, *changed]) == ["b"]
