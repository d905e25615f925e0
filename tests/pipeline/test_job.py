"""The promises of a job about its output folder, and what it says when it stops."""

import json
import os

import pytest

from tarloom import ConfigError, DataError
from tarloom.pipeline import run
from tests.pipeline.support import run_on, texts
from tests.support import rejects, shard_bytes, write_tar, written

CHECKED = {"txt": {"type": "text"}}


def files(folder):
    paths = (path for path in folder.rglob("*") if path.is_file() and ".tarloom" not in path.parts)
    return {str(path.relative_to(folder)): (path.read_bytes(), path.stat().st_mtime_ns) for path in paths}


@pytest.mark.parametrize(("policy", "kept"), [("first", b"old"), ("last", b"new")])
def test_a_duplicate_loses(tmp_path, policy, kept):
    manifest = run_on(tmp_path, {"1.txt": "old"}, {"1.TXT": "new"}, members={"on_duplicate": policy})
    assert written(tmp_path / "out") == {"1.txt": kept}
    assert manifest["skipped"]["duplicate"]["count"] == 1


def test_a_duplicate_fails_the_job(tmp_path):
    with pytest.raises(DataError, match=r"'1\.txt' in .*0\.tar at offset 512 and '1\.txt' in .*1\.tar.*on_duplicate"):
        run_on(tmp_path, {"1.txt": "old"}, {"1.txt": "new"}, members={"on_duplicate": "fail"})


def test_ids_that_would_share_a_name_are_duplicates(tmp_path):
    members = {"a.b.txt": "", "a%2Eb.jpg": "", "c.d.txt": "", b"\xff.txt".decode(errors="surrogateescape"): ""}
    run_on(tmp_path, members, members={"pattern": "{id}.{ext}"}, max_rejected=1)
    assert list(written(tmp_path / "out")) == ["c%2Ed.txt", "\udcff.txt"]
    assert rejects(tmp_path / "out")["a.b"]["reason"] == "duplicate_field"


def test_too_many_rejects_stop_the_job_but_are_written(tmp_path):
    members = texts(9) | {"bad.txt": b"\xff"}
    with pytest.raises(DataError, match=r"1 of 10 samples \(10.0%\) were rejected.*max_rejected \(0.05\)"):
        run_on(tmp_path, members, fields=CHECKED)
    assert set(files(tmp_path / "out")) == {"rejects/00000.jsonl", "report.html"}
    assert rejects(tmp_path / "out")["bad"] == {
        "id": "bad",
        "reason": "bad_payload",
        "detail": "txt: expected UTF-8, found the byte 0xff at 0",
        "members": [{"chunk": "../in/0.tar", "name": "bad.txt", "offset": 9728, "size": 1}],
    }
    # The folder was not claimed, and the next job's output holds nothing stale.
    run_on(tmp_path, fields=CHECKED, drop_ids=_ids(tmp_path, "bad"))
    assert not (tmp_path / "out/rejects").exists()


def _ids(folder, *ids):
    (folder / "ids.txt").write_text("\n".join(ids))
    return folder / "ids.txt"


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"members": {"pattern": "{field}_{id}.{ext}"}}, r"No name matches.*'000\.txt'.*members\.pattern"),
        ({"fields": {"jpg": {}}}, r"No member belongs to a listed field.*'000\.txt'.*fields"),
        (
            {"fields": {"txt": {}, "jpg": {}}, "max_rejected": 1},
            r"(?s)All 2 samples were rejected.*'000\.txt'.*required",
        ),
        ({"filter": "id == 'x'"}, "All 2 were filtered out"),
    ],
)
def test_a_job_with_no_sample_says_why(tmp_path, config, message):
    with pytest.raises(DataError, match=message):
        run_on(tmp_path, texts(2), **config)
    assert not (tmp_path / "out/manifest.json").exists()


def test_a_finished_job_only_mends(tmp_path):
    output, settings = tmp_path / "out", {"output": {"num_shards": 3}}
    manifest = run_on(tmp_path, texts(9), **settings)
    before, shards = files(output), shard_bytes(output)
    assert run_on(tmp_path, **settings) == manifest == json.loads(before["manifest.json"][0])
    assert files(output) == before

    (output / "train-000000.tar").unlink()
    (output / "train-000001.tar").write_bytes(flipped := shards["train-000001.tar"].replace(b"text", b"TEXT"))
    run_on(tmp_path, **settings, flags={"repair": False})
    assert shard_bytes(output)["train-000000.tar"] == shards["train-000000.tar"]
    (output / "train-000001.tar").write_bytes(flipped)
    run_on(tmp_path, **settings)
    assert shard_bytes(output)["train-000001.tar"] == flipped
    run_on(tmp_path, **settings, flags={"repair": True})
    assert shard_bytes(output) == shards
    assert files(output)["train-000002.tar"] == before["train-000002.tar"]


def test_another_jobs_folder_is_refused_and_left_whole(tmp_path):
    run_on(tmp_path, texts(4), output={"num_shards": 4})
    (tmp_path / "out/mine.tar").write_text("not tarloom's")
    before = files(tmp_path / "out")
    with pytest.raises(DataError, match="--overwrite"):
        run_on(tmp_path, output={"num_shards": 2})
    with pytest.raises(DataError, match=r"(?s)rejected.*\.tarloom/stopped"):
        run_on(tmp_path, fields={"txt": {"type": "int"}}, flags={"overwrite": True})
    assert files(tmp_path / "out") == before
    run_on(tmp_path, output={"num_shards": 1}, flags={"overwrite": True})
    assert sorted(path.name for path in (tmp_path / "out").glob("*.tar")) == ["mine.tar", "train-000000.tar"]


def test_no_file_that_tarloom_did_not_write_is_replaced(tmp_path):
    chunk = write_tar(tmp_path / "train-000000.tar", texts(1))
    (tmp_path / "README.md").write_text("mine")
    before = files(tmp_path)
    with pytest.raises(ConfigError, match="the job reads them"):
        run({"input": {"paths": chunk}, "output": {"path": tmp_path}}, overwrite=True)
    other = write_tar(tmp_path / "other.tar", texts(1))
    with pytest.raises(DataError, match="no record of writing"):
        run({"input": {"paths": other}, "output": {"path": tmp_path}}, overwrite=True)
    run({"input": {"paths": other}, "output": {"path": tmp_path, "pattern": "shards/{index}-of-{count}.tar"}})
    assert before.items() <= files(tmp_path).items()
    assert (tmp_path / "shards/0-of-1.tar").exists()


def test_a_dry_run_gives_the_plan_and_writes_nothing(tmp_path):
    settings = {"output": {"shard_size": "10kB", "shuffle": 1}}
    plan = run_on(tmp_path, texts(30), texts(5, 30), flags={"dry_run": True, "max_chunks": 1}, **settings)
    assert os.listdir(tmp_path) == ["in"]
    manifest = run_on(tmp_path, flags={"max_chunks": 1}, **settings)
    assert plan["counts"] == manifest["counts"]
    assert [(s["path"], s["samples"]) for s in plan["shards"]] == [
        (s["path"], s["samples"]) for s in manifest["shards"]
    ]
    assert manifest["counts"]["samples_written"] == 30


def test_a_seed_fixes_the_order(tmp_path):
    orders = []
    for number, (seed, chunks) in enumerate([(1, [texts(50)]), (1, [texts(25, 25), texts(25)]), (2, [texts(50)])]):
        run_on(tmp_path / str(number), *chunks, output={"shuffle": seed})
        orders.append(list(written(tmp_path / f"{number}/out")))
    assert orders[0] == orders[1] != orders[2] != sorted(orders[2]) == list(texts(50))


def test_an_earlier_output_among_the_inputs_stops_the_job(tmp_path):
    run_on(tmp_path, texts(2), output={"path": tmp_path / "in/v1"})
    with pytest.raises(DataError, match="v1/ is an output of tarloom"):
        run_on(tmp_path, members={"id_scope": "chunk"})
    paths = [tmp_path / "in/*.tar", tmp_path / "in/v1"]
    manifest = run_on(tmp_path, source={"paths": paths}, members={"id_scope": "chunk"}, flags={"dry_run": True})
    assert manifest["counts"]["samples_written"] == 4
