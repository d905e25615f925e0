"""`add-fields`, and the readers of companions."""

import json
import re
from pathlib import Path

import pytest

import tarloom
from tarloom.dataset.manifest import require_manifest
from tarloom.dataset.reader import folder_at
from tarloom.dataset.verify import verify
from tarloom.errors import ConfigError, DataError
from tarloom.pipeline import add_fields, run
from tests.changes.support import assert_sound, chunk, config, contents, files, stamps, table, write_chunk
from tests.support import read_tar, tarloom_command, write_tar

pytestmark = pytest.mark.slow


def labels(folder, rows, name="cls", type="class"):
    path = table(folder / f"{len(list(folder.glob('*.jsonl')))}.jsonl", {id: {"x": x} for id, x in rows.items()})
    tables = [{"path": path, "key": "id", "into": "row", "write": False, "required": False}]
    return {"tables": tables, "fields": {name: {"from": "row.x", "type": type, "required": False}}}


def test_readers_see_one_dataset(tmp_path, monkeypatch):
    out, model = tmp_path / "out", chunk(tmp_path, range(6))
    run(config(tmp_path))
    before = {name: stamp for name, stamp in stamps(out).items() if name.endswith(".tar")}
    path = table(tmp_path / "t.jsonl", {"s001.txt": {"score": 1}, "s005": {"score": 5}, "nobody": {}})
    result = tarloom_command("add-fields", out, "--set", f"tables=[{{path: {path}, into: meta, required: false}}]")
    assert "Added 'meta' to 2 samples" in result.stdout
    assert before.items() <= stamps(out).items()
    add_fields(out, labels(tmp_path, {"s001": "new words"}, "txt", "text"))
    assert [name for name, stamp in before.items() if stamps(out)[name] != stamp] == ["train-000000.tar"]
    assert list(read_tar(out / "added/1/train-000001.tar")) == ["s004._none", "s005.meta.json"]

    assert tarloom.open_dataset(out).get("s001")["meta"]["score"] == 1
    assert tarloom.open_dataset(out).getinfo(1)["txt"] == "new words"
    assert json.loads(tarloom_command("show", out, "s001", "--json").stdout)["fields"]["txt"] == "new words"
    sizes, scores = tarloom.get_info(out, ["txt.size", "meta.score"], cache_dir=tmp_path / "cache")
    assert (list(sizes)[:2], scores[5]) == ([len(model["s000"]["txt"]), 9], 5)

    page = (Path(__file__).parents[2] / "docs/changes.md").read_text()
    (code,) = [code for code in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "webdataset" in code]
    monkeypatch.chdir(tmp_path)
    exec(code, names := {})
    samples = list(names["dataset"])
    assert [sample["__key__"] for sample in samples] == list(model)
    assert (samples[1]["txt"], samples[5]["meta.json"]["score"], "_none" in samples[0]) == ("new words", 5, False)


def test_a_replaced_field_keeps_its_numbers_until_all_of_it_is_replaced(tmp_path):
    out, model = tmp_path / "out", chunk(tmp_path, range(5))
    run(config(tmp_path, "parquet"))
    assert add_fields(out, labels(tmp_path, {"s000": "ant"}))["fields"]["cls"]["classes"] == ["cat", "dog", "ant"]
    with pytest.raises(DataError, match="cls: it is class in the dataset, and int in the new samples"):
        add_fields(out, labels(tmp_path, {"s000": 7}, type="int"))

    manifest = add_fields(out, job := labels(tmp_path, dict.fromkeys(model, 7), type="int"))
    assert contents(out) == {id: values | {"cls": 7} for id, values in model.items()}
    assert not (out / "added").exists()
    assert add_fields(out, job) == manifest
    assert_sound(out)
    chunk(tmp_path, [9])
    with pytest.raises(DataError, match="cls: it is int in the dataset, and class in the new samples"):
        run(config(tmp_path, "parquet"), append=True)


def test_tensorflow_reads_companions(tmp_path):
    pytest.importorskip("tensorflow")
    from tarloom.tensorflow import load

    chunk(tmp_path, range(2))
    run(config(tmp_path, "tfrecord"))
    add_fields(tmp_path / "out", labels(tmp_path, {"s000": 1, "s001": 2}, "json", "int") | {"map": f"{__name__}:shout"})
    samples = list(load(tmp_path / "out").as_numpy_iterator())
    assert [(sample["json"], sample["txt"][:7], sample["note/present"]) for sample in samples] == [
        (1, b"<secret", False),
        (2, b"<SECRET", True),
    ]


def shout(sample):
    return sample | {"txt": sample["txt"].upper(), "note": "loud"} if sample["id"] == "s001" else sample


def fail_on_one(sample):
    return {"half": 1 // (sample["json"]["n"] - 1)}


def rename(sample):
    return [{"a": 1}, {"a": 2}]


def test_samples_that_fail_stay_as_they_are(tmp_path):
    out, model = tmp_path / "out", chunk(tmp_path, range(3))
    run(config(tmp_path))
    before, job = files(out), {"map": f"{__name__}:fail_on_one"}
    with pytest.raises(DataError, match=r"1 of 3 samples(.|\n)*ZeroDivisionError(.|\n)*The dataset is as it was"):
        add_fields(out, job)
    with pytest.raises(ConfigError, match="made several samples"):
        add_fields(out, {"map": f"{__name__}:rename"})
    write_chunk(tmp_path / "other.tar", {"other": {"txt": "x"}})
    with pytest.raises(DataError, match="No sample has these keys: 'other'"):
        add_fields(out, {"input": {"paths": [str(tmp_path / "other.tar")]}})
    with pytest.raises(ConfigError, match="Say where the fields come from"):
        add_fields(out, {})
    with pytest.raises(ConfigError, match=r"cannot apply 'dedupe', 'output\.shuffle'"):
        add_fields(out, job | {"dedupe": "txt", "output": {"shuffle": 1, "shard_samples": 4}})
    assert files(out) == before

    (change,) = (manifest := add_fields(out, job | {"max_rejected": 0.5}))["history"]
    assert change["rejected"] == {"map_failed": 1}
    assert add_fields(out, job) == manifest
    assert contents(out) == model | {"s000": model["s000"] | {"half": -1}, "s002": model["s002"] | {"half": 1}}
    assert json.loads((out / "added/1/rejects/00000.jsonl").read_text())["id"] == "s001"
    assert_sound(out)


def test_verify_finds_a_companion_of_other_samples(tmp_path):
    out = tmp_path / "out"
    chunk(tmp_path, range(8))
    run(config(tmp_path))
    add_fields(out, {"map": "tests.changes.support:shout"})
    manifest = json.loads((out / "manifest.json").read_text())
    first, second = manifest["shards"]
    first["companions"], second["companions"] = second["companions"], first["companions"]
    (out / "manifest.json").write_text(json.dumps(manifest))
    assert "its ids are not those of train-000000.tar" in tarloom_command("verify", out, "--deep").stderr
    with pytest.raises(DataError, match="has 's004' where its shard has 's000'"):
        tarloom.open_dataset(out)[0]


@pytest.mark.parametrize("damage", [Path.unlink, lambda path: path.write_bytes(bytes(path.stat().st_size))])
def test_the_same_command_replaces_a_damaged_companion(tmp_path, damage):
    out, model = tmp_path / "out", chunk(tmp_path, range(6))
    run(config(tmp_path))
    job = labels(tmp_path, dict.fromkeys(model, "new words"), "note", "text")
    add_fields(out, job)
    damage(out / "added/1/train-000001.tar")
    add_fields(out, job)
    assert [sample["note"] for sample in tarloom.open_dataset(out)] == ["new words"] * 6
    found = verify(folder_at(out, None), require_manifest(folder_at(out, None)), deep=True)
    assert (found.damaged, found.inconsistent) == ({}, {})
    chunk(tmp_path, [6])
    assert "add-fields gave the old samples 'note'" in run(config(tmp_path), append=True)["history"][-1]["warnings"][0]


def with_title(sample):
    return sample | {"title": "new"}


def test_two_fields_never_share_a_member_name(tmp_path):
    write_tar(tmp_path / "titled.tar", {"a.txt": "x", "a.title.txt": "old"})
    write_tar(tmp_path / "plain.tar", {"b.txt": "x"})
    titled, plain = (
        {"input": {"paths": [str(tmp_path / f"{name}.tar")]}, "output": {"path": str(tmp_path / name)}}
        for name in ("titled", "plain")
    )
    run(titled)
    with pytest.raises(DataError, match=r"'title' and the dataset's field 'title\.txt' would both be stored"):
        add_fields(tmp_path / "titled", {"map": f"{__name__}:with_title"})
    run(plain)
    add_fields(tmp_path / "plain", {"map": f"{__name__}:with_title"})
    with pytest.raises(DataError, match=r"'title\.txt' and the dataset's field 'title' would both be stored"):
        run(titled | {"output": plain["output"]}, append=True)
