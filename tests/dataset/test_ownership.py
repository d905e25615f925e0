"""No file is replaced or deleted unless tarloom wrote it and nobody has edited it since."""

import errno
import os
import shutil

import pytest

from tarloom import ConfigError, DataError, TarloomWarning
from tarloom.pipeline import run
from tests.servers.jobs import files_in, stopped_before_commit
from tests.support import tar_bytes, write_tar

MEMBERS = {f"{number}.txt": "text" for number in range(6)} | {"bad.txt": b"\xff"}
NOTE = b"my note\n"


@pytest.fixture
def output(tmp_path):
    write_tar(tmp_path / "in.tar", MEMBERS)
    return tmp_path / "out"


def config_for(output, max_rejected=0.5, **settings):
    return {
        "input": {"paths": output.parent / "in.tar"},
        "fields": {"txt": {"type": "text"}},
        "max_rejected": max_rejected,
        "output": {"path": output, "num_shards": 3, **settings},
    }


def edit(output, *names):
    """Return the files as they are after the edit."""
    for name in names:
        with open(output / name, "ab") as file:
            file.write(NOTE)
    return {name: (output / name).read_bytes() for name in names}.items()


def forget(output):
    """Leave the state that the first release wrote."""
    shutil.rmtree(output / ".tarloom")


@pytest.mark.parametrize("has_records", [True, False])
def test_edits_outlive_a_repair_and_an_overwrite(output, has_records):
    run(config_for(output))
    if not has_records:
        forget(output)
    edited = edit(output, "README.md", "report.html", "rejects/00000.jsonl")
    (output / "train-000001.tar").unlink()
    run(config_for(output), repair=True)
    assert edited <= files_in(output).items()
    assert (output / "train-000001.tar").exists()

    edited |= edit(output, "train-000002.tar", "sizes.json")
    (output.parent / "drop").write_text("bad")
    without_rejects = {"drop_ids": output.parent / "drop"}
    manifest = run(config_for(output, format="parquet", num_shards=1) | without_rejects, overwrite=True)
    assert edited <= files_in(output).items()
    assert not {"train-000000.tar", "train-000001.tar", "shardindex.json"} & files_in(output).keys()
    assert manifest["files"] == []
    assert all(name in " ".join(manifest["warnings"]) for name, _ in edited)


@pytest.mark.parametrize("name", ["train-000000.tar", "index/train-000000.idx", "sizes.json", "rejects/00000.jsonl"])
def test_an_overwrite_stops_at_an_edited_file_whose_name_it_needs(output, name):
    run(config_for(output, dali_index=True))
    edit(output, name)
    before = files_in(output)
    with pytest.raises(DataError, match=rf"{name}.*will not replace"):
        run(config_for(output, dali_index=True, shuffle=1), overwrite=True)
    assert before.items() <= files_in(output).items()


def test_an_overwrite_replaces_all_of_a_copy_without_its_state(output):
    run(config_for(output))
    shutil.rmtree(output / ".tarloom")
    before = files_in(output)
    with pytest.warns(TarloomWarning, match="backups"):
        manifest = run(config_for(output, num_shards=1), overwrite=True)
    assert manifest["warnings"] == []
    after = files_in(output)
    assert [name for name in before if before[name] == after.get(name)] == ["rejects/00000.jsonl"]
    assert sorted(path.name for path in output.glob("*.tar")) == ["train-000000.tar"]


def test_a_repair_mends_what_may_be_damage_and_keeps_a_copy(output):
    run(config_for(output))
    sound = files_in(output)
    edited = dict(edit(output, "train-000000.tar", "shardindex.json", "manifest.json"))
    (output / "manifest.json").write_bytes(noted := sound["manifest.json"].replace(b"{", b'{"note": 1,', 1))
    with pytest.warns(TarloomWarning, match=r"\.tarloom/backups"):
        run(config_for(output), repair=True)
    assert all(files_in(output)[name] == sound[name] for name in edited)
    assert set(files_in(output / ".tarloom/backups").values()) == set((edited | {"manifest.json": noted}).values())


def test_a_stale_lock_proves_nothing(output):
    with stopped_before_commit():
        run(config_for(output), workers=1)
    for path in output.glob("*.tar"):  # As if the job had been killed just after it took the lock.
        path.unlink()
    for name in (".tarloom/receipts", ".tarloom/claims", ".index", "rejects"):
        shutil.rmtree(output / name)
    mine = edit(output, "train-000002.tar", "README.md")
    with pytest.raises(DataError, match=r"train-000002\.tar.*will not replace"):
        run(config_for(output))
    run(config_for(output, num_shards=1), overwrite=True)
    assert mine <= files_in(output).items()


def test_a_resume_keeps_a_copy_of_a_file_at_the_name_of_its_unfinished_shard(output):
    with stopped_before_commit():
        run(config_for(output), workers=1)
    edited = dict(edit(output, "train-000002.tar"))
    with pytest.warns(TarloomWarning, match=r"\.tarloom/backups"):
        run(config_for(output), workers=1)
    assert list(files_in(output / ".tarloom/backups").values()) == list(edited.values())


def test_the_edited_files_of_a_stopped_job_stay(output):
    with pytest.raises(DataError, match="max_rejected"):
        run(config_for(output, max_rejected=0))
    edited = edit(output, "rejects/00000.jsonl", "report.html")
    with pytest.raises(DataError, match=r"\.tarloom/stopped"):
        run(config_for(output, max_rejected=0))
    run(config_for(output) | {"fields": {}})
    assert edited <= files_in(output).items()


@pytest.mark.parametrize("glob", ["*.tar", "*"])
def test_a_glob_does_not_take_the_jobs_own_files(tmp_path, glob):
    write_tar(tmp_path / "a.tar", MEMBERS)
    config = {"input": {"paths": f"{tmp_path}/{glob}"}, "output": {"path": tmp_path, "num_shards": 2}}
    with stopped_before_commit():
        run(config, workers=1)
    shutil.rmtree(tmp_path / ".tarloom/receipts")  # As after a kill between a shard and its receipt.
    manifest = run(config)
    assert [each["url"] for each in manifest["inputs"]] == ["a.tar"]
    assert run(config) == manifest


def test_a_glob_that_finds_only_shards_is_refused(output):
    run(config_for(output))
    with pytest.raises(ConfigError, match="the job reads them"):
        run({"input": {"paths": f"{output}/*.tar"}, "output": {"path": output}}, overwrite=True)


def test_a_glob_in_a_bucket_does_not_take_the_jobs_own_shards(bucket):
    bucket.put("d/a.tar", tar_bytes(MEMBERS))
    options = {"storage_options": bucket.options}
    config = {"input": {"paths": bucket.url("d/*.tar"), **options}, "output": {"path": bucket.url("d"), **options}}
    assert run(config) == run(config)


def test_a_finished_job_on_a_read_only_disk_is_finished(output, monkeypatch):
    manifest = run(config_for(output))

    def refuse(path, *_, **__):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS), path)

    with monkeypatch.context() as patch:  # Permissions do not bind root, and only root can mount a disk.
        for name in ("remove", "unlink", "replace", "rmdir", "mkdir"):
            patch.setattr(os, name, refuse)
        assert run(config_for(output)) == manifest
