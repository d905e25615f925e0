"""`add-fields`: which samples it computes, and where a replaced value goes."""

import io
import json
import os

import numpy as np
import pytest
import webdataset
from PIL import Image

import tarloom
from tarloom.errors import DataError
from tarloom.pipeline import add_fields, prune, remove, restore, run
from tests.changes.support import FORMATS, assert_sound, chunk, config, contents, files, secret, table, write_chunk
from tests.changes.test_add_fields import labels
from tests.formats.readers import load_dataset  # noqa: F401
from tests.support import write_tar

pytestmark = pytest.mark.slow

OUTPUTS = [
    ("webdataset", {"dali_index": True, "energon": True}),
    ("webdataset", {"compress": "gz"}),
    ("tfrecord", {"dali_index": True}),
    ("tfrecord", {"compress": "gz"}),
    ("parquet", {"compress": "zst"}),
]


def measure(sample):
    with open(os.environ["CALLS"], "a") as log:
        print(sample["id"], file=log)
    if sample["id"] == os.environ.get("FAILING"):
        raise OSError("no luck")
    return None if sample["id"] == "s000" else {"length": len(sample["txt"])}


def exclaim(sample):
    return {"txt": sample["txt"] + "!"}


@pytest.fixture
def computed(tmp_path, monkeypatch):
    """Runs a job that has `measure`, and returns the ids that it was called for."""
    monkeypatch.setenv("CALLS", str(log := tmp_path / "calls"))

    def computed(**keys):
        log.write_text("")
        add_fields(tmp_path / "out", {"map": f"{__name__}:measure", **keys}, workers=1)
        return sorted(set(log.read_text().split()))

    return computed


@pytest.mark.parametrize("format", FORMATS)
def test_the_same_command_computes_only_what_is_lacking(tmp_path, computed, format):
    out, job, model = tmp_path / "out", config(tmp_path, format), chunk(tmp_path, range(6))
    run(job)
    assert computed() == list(model)
    new = chunk(tmp_path, [6, 7])
    run(job, append=True)
    remove(out, ["s001"])
    assert computed() == list(new)
    assert computed() == []
    restore(f"{out}@3")
    assert computed() == list(new)
    add_fields(out, labels(tmp_path, {"s007": "x"}, "txt", "text"))
    assert computed() == list(new)
    expected = {id: len(secret(id)) for id in ["s002", "s003", "s004", "s005", "s006"]} | {"s000": None, "s007": 1}
    assert {id: values.get("length") for id, values in contents(out).items()} == expected
    assert_sound(out)


def test_only_the_samples_that_failed_are_tried_again(tmp_path, computed, monkeypatch):
    out, job = tmp_path / "out", config(tmp_path)
    chunk(tmp_path, range(6))
    run(job)
    monkeypatch.setenv("FAILING", "s002")
    computed(max_rejected=0.5)
    chunk(tmp_path, [6])
    run(job, append=True)
    assert computed() == ["s002", "s006"]
    monkeypatch.delenv("FAILING")
    assert computed() == ["s002"]
    assert computed() == []
    assert [id for id, values in contents(out).items() if "length" not in values] == ["s000"]
    assert_sound(out)


def test_a_filter_chooses_by_old_values_or_by_a_table(tmp_path, computed):
    out, model = tmp_path / "out", chunk(tmp_path, range(6))
    run(config(tmp_path, "parquet"))
    assert computed(filter="json.n > 3") == ["s004", "s005"]
    job = labels(tmp_path, dict.fromkeys(["s001", "s003"], "new"), "txt", "text")
    job["tables"][0]["required"] = True
    add_fields(out, job | {"filter": f"txt == '{secret('s001')}'"})
    add_fields(out, labels(tmp_path, {"s002": "a", "s003": "b"}, "txt", "text") | {"filter": "row.x == 'b'"})
    expected = {id: values["txt"] for id, values in model.items()} | {"s001": "new", "s003": "b"}
    assert {id: values["txt"] for id, values in contents(out).items()} == expected


@pytest.mark.parametrize(("format", "output"), OUTPUTS)
def test_a_replaced_field_is_in_the_shards_and_each_sample_is_edited_once(tmp_path, format, output):
    out, job, model = tmp_path / "out", config(tmp_path, format, output), chunk(tmp_path, range(6))
    run(job)
    add_fields(out, labels(tmp_path, {"s001": "one"}, "note", "text"))
    edit = {"map": f"{__name__}:exclaim"}
    assert add_fields(out, edit, dry_run=True)["history"][-1]["rewritten"] == 2
    add_fields(out, edit)
    model |= chunk(tmp_path, [6])
    run(job, append=True)
    add_fields(out, edit)
    model["s001"]["note"] = "one"
    assert contents(out) == {id: values | {"txt": values["txt"] + "!"} for id, values in model.items()}
    assert [file.path for shard in assert_sound(out).shards for file in shard.companions if file.revision > 1] == []

    assert contents(out, version=1)["s002"]["txt"] == secret("s002")
    remove(out, ["s002"])
    assert "s002" not in contents(out, version=1)
    assert secret("s002").encode() not in b"".join(files(out, hidden=True).values())
    prune(out)
    (out / assert_sound(out).shards[0].path).unlink()
    with pytest.raises(DataError, match="would bring the old values back"):
        run(job)


@pytest.mark.parametrize("format", FORMATS)
def test_samples_move_to_the_buckets_of_their_new_values(tmp_path, computed, format):
    out, model = tmp_path / "out", chunk(tmp_path, range(8))
    run(config(tmp_path, format, {"bucket_by": ["cls", {"value": "len(txt)", "edges": [5]}]}))
    computed()
    add_fields(out, labels(tmp_path, {"s000": "ant", "s002": "cat", "s001": "cat"}))
    add_fields(out, labels(tmp_path, {"s005": "x"}, "txt", "text"))
    found, manifest = contents(out), assert_sound(out)
    buckets = [shard.bucket for shard in manifest.shards for _ in range(shard.samples)]
    assert buckets == [[own["cls"], "[5, inf)" if len(own["txt"]) > 4 else "(-inf, 5)"] for own in found.values()]
    for id, changed in {"s000": {"cls": "ant"}, "s002": {"cls": "cat"}, "s005": {"txt": "x"}}.items():
        model[id] |= changed
    assert found == {id: own | ({} if id == "s000" else {"length": len(secret(id))}) for id, own in model.items()}


@pytest.mark.parametrize("format", FORMATS)
def test_a_table_of_some_samples_and_a_map_after_it(tmp_path, computed, format):
    out = tmp_path / "out"
    write_tar(tmp_path / "in/a.tar", {"1.txt": "old one", "2.txt": "old two"})
    run(config(tmp_path, format) | {"fields": {}})
    computed(**labels(tmp_path, {"1": "new"}, "txt", "text"))
    assert contents(out) == {"1": {"txt": "new", "length": 3}, "2": {"txt": "old two", "length": 7}}
    assert_sound(out)


def test_an_input_replaces_a_field_beside_a_layout(tmp_path):
    out, picture = tmp_path / "out", io.BytesIO()
    Image.fromarray(pixels := np.arange(12, dtype=np.uint8).reshape(2, 2, 3)).save(picture, "png")
    write_tar(
        tmp_path / "in/a.tar", {"1.png": picture.getvalue(), "1.txt": "a", "2.png": picture.getvalue(), "2.txt": "b"}
    )
    run(config(tmp_path, "tfrecord", {"layout": "image"}) | {"fields": {}})
    write_chunk(tmp_path / "new.tar", {"2": {"txt": "c", "cls": 3}})
    add_fields(out, {"input": {"paths": [str(tmp_path / "new.tar")]}})
    assert contents(out) == {
        "1": {"png": pixels.tolist(), "txt": "a"},
        "2": {"png": pixels.tolist(), "txt": "c", "cls": 3},
    }
    assert_sound(out)


@pytest.mark.parametrize("format", ["webdataset", "parquet"])
def test_other_readers_get_the_new_values_under_a_readme_of_the_user(tmp_path, load_dataset, format):  # noqa: F811
    out, job = tmp_path / "out", config(tmp_path, format)
    model = chunk(tmp_path, range(6))
    run(job)
    rows = table(tmp_path / "rows.jsonl", {id: {"a": 1} for id in model})
    add_fields(out, {"tables": [{"path": rows, "key": "id", "into": "row"}]})
    (out / "README.md").write_text("---\nlicense: mit\n---\nMine\n")
    assert len(load_dataset(out)["train"]) == 6
    model |= chunk(tmp_path, [6], "ant")
    run(job, append=True)
    add_fields(out, {"map": f"{__name__}:exclaim"})
    expected = [values["txt"] + "!" for values in model.values()]
    assert list(load_dataset(out)["train"]["txt"]) == expected
    if format == "webdataset":
        shards = [str(out / shard["path"]) for shard in json.loads((out / "manifest.json").read_text())["shards"]]
        assert [each["txt"].decode() for each in webdataset.WebDataset(shards, shardshuffle=False)] == expected
    assert (out / "README.md").read_text().endswith("Mine\n") and len(tarloom.open_dataset(out)) == 7


@pytest.mark.parametrize(("kind", "format"), [("gcs", "tfrecord"), ("s3", "webdataset")])
def test_values_are_replaced_on_a_bucket(tmp_path, request, kind, format):
    bucket = request.getfixturevalue(kind)
    place = {"path": bucket.url("out"), "storage_options": bucket.options}
    job, model = config(tmp_path, format, place), chunk(tmp_path, range(5))
    edit = {"map": f"{__name__}:exclaim", "output": place}
    run(job | {"filter": "json.n != 6"})
    add_fields(place["path"], edit)
    model |= chunk(tmp_path, [5, 6])
    run(job, append=True)
    add_fields(place["path"], edit)
    found = contents(place["path"], storage_options=bucket.options)
    assert found == {id: values | {"txt": values["txt"] + "!"} for id, values in model.items() if id != "s006"}
    assert_sound(place["path"], bucket.options)
