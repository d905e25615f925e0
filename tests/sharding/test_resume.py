"""Two tries of one job may get other samples. Their shards never mix."""

import json
import os
import shutil
import signal

import pytest

from tarloom import TarloomError, TarloomWarning, pipeline
from tests.servers.jobs import Command, FlakyMap, assert_holds_model, assert_only_listed, files_in, local_job
from tests.support import write_tar, written


@pytest.fixture
def flaky(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    return FlakyMap(tmp_path)


def run(config, **flags):
    """Run in this process, where a test's patches hold."""
    return pipeline.run(config, workers=1, **flags)


def stamps(output):
    return {path.name: path.stat().st_mtime_ns for path in output.glob("*.tar")}


def rejected_in(output):
    assert_only_listed(files_in(output))
    return assert_holds_model(files_in(output), mapped=True)


def test_a_resume_keeps_only_shards_with_the_same_samples(tmp_path, flaky):
    output = tmp_path / "out"
    config = local_job(tmp_path, num_shards=None, shard_samples=10) | {"map": flaky.name}
    flaky.fail_for("023")
    run(config)
    (output / "manifest.json").unlink()  # As after a kill just before the commit.
    before = stamps(output)
    flaky.fail_for()
    run(config)
    assert rejected_in(output) == []
    assert sorted(name for name, _ in before.items() & stamps(output).items()) == sorted(before)[:2]


def test_a_second_try_with_other_names_leaves_no_file_of_the_first(tmp_path, flaky):
    settings = {"num_shards": None, "shard_samples": 59, "pattern": "{index}-of-{count}.tar", "dali_index": True}
    config = local_job(tmp_path, **settings) | {"map": flaky.name}
    run(config)
    (tmp_path / "out/manifest.json").unlink()
    flaky.fail_for("000")
    run(config)
    assert rejected_in(tmp_path / "out") == ["000"]
    assert list(stamps(tmp_path / "out")) == ["0-of-1.tar"]


def test_a_resume_writes_shards_again_whose_class_numbers_moved(tmp_path, flaky):
    labels = {"a": "cat", "b": "dog", "c": "ant"}
    write_tar(tmp_path / "in.tar", {f"{id}.{ext}": text for id, text in labels.items() for ext in ("txt", "kind")})
    config = {"input": {"paths": tmp_path / "in.tar"}, "output": {"path": tmp_path / "out", "shard_samples": 2}}
    config |= {"fields": {"txt": {}, "kind": {"type": "class"}}, "map": flaky.name, "max_rejected": 0.5}
    flaky.fail_for("c")
    run(config)
    (tmp_path / "out/manifest.json").unlink()
    flaky.fail_for()
    run(config)
    assert [data for name, data in written(tmp_path / "out").items() if "kind" in name] == [b"1", b"2", b"0"]


@pytest.mark.parametrize(
    ("failing", "has_digests"), [(["003"], False), (["035"], False), (["035"], True), ([], True)], ids=str
)
def test_a_repair_never_mixes_plans(tmp_path, flaky, failing, has_digests, recwarn):
    output = tmp_path / "out"
    config = local_job(tmp_path) | {"map": flaky.name}
    flaky.fail_for("003")
    run(config)
    if not has_digests:  # As the first release left it.
        for name in ("files", "attempts"):
            shutil.rmtree(output / ".tarloom/claims" / name)
        for path in output.glob(".tarloom/receipts/*/*"):
            path.write_text(json.dumps({k: v for k, v in json.loads(path.read_text()).items() if k != "digest"}))
    (output / "train-000001.tar").unlink()
    before = stamps(output)
    flaky.fail_for(*failing)
    run(config, repair=True)
    shutil.rmtree(output / ".tarloom/backups", ignore_errors=True)  # Of rejects with no checksum.
    assert rejected_in(output) == failing
    is_same = failing == ["003"]
    assert (before.items() <= stamps(output).items()) == is_same
    assert any(each.category is TarloomWarning and "other bytes" in str(each.message) for each in recwarn) != is_same


def test_a_repair_that_stops_halfway_leaves_no_manifest_that_lies(tmp_path, flaky):
    output = tmp_path / "out"
    # Staging lies elsewhere, so that the checkpoints of the map do not count as changes.
    config = local_job(tmp_path) | {"map": flaky.name, "staging": {"path": str(tmp_path / "staging")}}
    flaky.fail_for("003")
    run(config)
    (output / "train-000005.tar").unlink()
    flaky.fail_for("055")
    before = stamps(output)
    assert Command(tmp_path, config, "--workers", "1", fatal_change=16).run() == -signal.SIGKILL
    assert stamps(output) != before
    assert not (output / "manifest.json").exists()
    run(config)
    assert rejected_in(output) == ["055"]


@pytest.mark.parametrize("second_is_killed", [False, True])
def test_of_two_tries_at_once_the_earlier_stops(tmp_path, flaky, monkeypatch, second_is_killed):
    """The second try runs while the first is about to give a shard its name."""
    output = tmp_path / "out"
    config = local_job(tmp_path) | {"map": flaky.name}
    second = Command(tmp_path, config, "--workers", "1", fatal_change=24 if second_is_killed else None)
    rename, statuses = os.replace, []

    def interleave(source, target):
        if str(target).endswith("train-000001.tar") and not statuses:
            flaky.fail_for()
            statuses.append(second.run())
        rename(source, target)

    flaky.fail_for("003", "004")
    monkeypatch.setattr(os, "replace", interleave)
    with pytest.raises(TarloomError, match="a later run of this one" if second_is_killed else None):
        run(config)
    assert statuses == [-signal.SIGKILL if second_is_killed else 0], second.output
    if second_is_killed:
        run(config)
    assert rejected_in(output) == []
