"""The commit's checks and deletions, as tasks."""

import os
import shutil

import pytest

from tarloom.errors import DataError, StorageError
from tarloom.pipeline import run
from tarloom.sharding import commit
from tarloom.storage.folder import Folder
from tests.servers.jobs import PLAIN, SHARDS, assert_finished, files_in, local_job


@pytest.fixture(autouse=True)
def small_tasks(monkeypatch):
    monkeypatch.setattr(commit, "_REQUESTS_PER_TASK", 2)


def before(monkeypatch, method, action):
    real = getattr(commit.Commit, method)
    monkeypatch.setattr(commit.Commit, method, lambda *arguments: action() or real(*arguments))


def test_each_task_makes_a_few_requests(tmp_path, gcs, monkeypatch):
    tasks, run_task = [], {}
    for kind in (commit._CheckInputs, commit._CheckShards, commit._Delete):
        run_task[kind] = kind.run
        monkeypatch.setattr(kind, "run", lambda task: tasks.append(task) or run_task[type(task)](task))
    staging, left = Folder(gcs.url("tmp"), gcs.options), []
    before(monkeypatch, "clean_up", lambda: left.extend(staging.sizes(deep=True)))

    run(local_job(tmp_path) | {"staging": {"path": staging.url, "storage_options": gcs.options}}, workers=1)

    assert sorted(len(task.blobs) for task in tasks if isinstance(task, commit._CheckInputs)) == [1, 2]
    assert [len(task.receipts) for task in tasks if isinstance(task, commit._CheckShards)] == [2] * (SHARDS // 2)
    assert len([task for task in tasks if isinstance(task, commit._Delete)]) > 1
    assert left == []
    assert_finished(files_in(tmp_path / "out"))


def test_a_failed_check_of_an_input_leaves_no_manifest(tmp_path, monkeypatch):
    before(monkeypatch, "checks", lambda: os.utime(tmp_path / "in" / PLAIN, (0, 0)))
    with pytest.raises(StorageError, match=f"{PLAIN} changed"):
        run(local_job(tmp_path), workers=1)
    assert not (tmp_path / "out/manifest.json").exists()


def test_a_change_that_begins_just_after_the_commit_keeps_its_files(tmp_path, monkeypatch):
    state = tmp_path / "out/.tarloom"

    def begin_change():
        (state / "claims/change").write_text("[]")
        shutil.copy(tmp_path / "out/manifest.json", state / "previous-manifest.json")

    before(monkeypatch, "tidying", begin_change)
    run(local_job(tmp_path), workers=1)
    assert (state / "previous-manifest.json").exists()
    assert (state / "staging").exists()


@pytest.mark.parametrize("method", ["checks", "tidying"])
def test_a_shard_that_an_earlier_try_replaces_leaves_no_manifest(tmp_path, monkeypatch, method):
    config = local_job(tmp_path)
    run(config, workers=1)
    (tmp_path / "out/manifest.json").unlink()
    before(monkeypatch, method, lambda: os.truncate(tmp_path / "out/train-000005.tar", 512))
    with pytest.raises(DataError, match=r"train-000005\.tar changed after it was written"):
        run(config, workers=1)
    assert not (tmp_path / "out/manifest.json").exists()
