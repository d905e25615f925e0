"""Changes on buckets, on folders of the first release, and two at once."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import tarloom
from tarloom.changes.claim import claimed
from tarloom.changes.transaction import Transaction
from tarloom.dataset.manifest import require_manifest
from tarloom.dataset.reader import folder_at
from tarloom.errors import DataError
from tarloom.pipeline import add_fields, remove, run
from tarloom.specs import OutputSpec
from tests.changes.support import FORMATS, assert_sound, chunk, config, contents, files, killed, table
from tests.release import jobs
from tests.release.test_release import here  # noqa: F401


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "format"), [("gcs", "webdataset"), ("s3", "parquet")])
def test_a_bucket(tmp_path, request, kind, format):
    bucket = request.getfixturevalue(kind)
    place = {"path": bucket.url("out"), "storage_options": bucket.options}
    job, model = config(tmp_path, format, place), chunk(tmp_path, range(5))
    run(job)
    model |= chunk(tmp_path, [5])
    run(job, append=True)
    add_fields(place["path"], {"map": "tests.changes.support:shout", "output": place})
    remove(place["path"], where="json.n == 1 or json.n == 4", storage_options=bucket.options)
    found = contents(place["path"], storage_options=bucket.options)
    assert {id: values["loud"] for id, values in found.items()} == {
        id: values["txt"].upper() for id, values in model.items() if id not in ("s001", "s004")
    }
    assert_sound(place["path"], bucket.options)


@pytest.mark.slow
@pytest.mark.parametrize("format", FORMATS)
def test_a_folder_of_the_first_release(here, format):  # noqa: F811
    out = here / "finished" / format
    ids = [sample["id"] for sample in tarloom.open_dataset(out)]
    first = jobs.FINISHED[format] | {"output": jobs.FINISHED[format]["output"] | {"path": str(out)}}
    assert run(first, append=True)["history"] == []

    assert remove(out, ids[:1])["format_version"] == 1
    assert b'id="previews"' not in b"".join(files(out, hidden=True).values())
    add_fields(out, {"tables": [{"path": table(here / "t.jsonl", {id: {} for id in ids}), "into": "new"}]})
    assert [sample["new"]["id"] for sample in tarloom.open_dataset(out)] == ids[1:]
    assert run(first, repair=True)["counts"]["samples_written"] == len(ids) - 1
    assert_sound(out)


def test_of_changes_that_start_together_one_gets_the_folder(tmp_path, monkeypatch):
    monkeypatch.setattr("tarloom.changes.claim._MAX_WAIT", 0.2)
    out = shutil.copytree(Path(jobs.__file__).parent / "finished/webdataset", tmp_path / "out")
    spec, manifest = OutputSpec.of({"path": str(out)}), require_manifest(folder_at(out, None))
    claims = [claimed(Transaction.on(spec, manifest, "remove", key), manifest, take_over=False) for key in "ab"]
    with ThreadPoolExecutor() as pool:
        errors = [future.exception() for future in [pool.submit(claim.__enter__) for claim in claims]]
    (refusal,) = filter(None, errors)
    assert "is claimed by another change (remove), which is running or was stopped" in str(refusal)


@pytest.mark.slow
def test_a_stopped_change_holds_the_folder(tmp_path):
    out, job = tmp_path / "out", config(tmp_path)
    model = chunk(tmp_path, range(8))
    run(job)
    chunk(tmp_path, range(8, 20))
    step = 10
    while not (out / "train-000002.tar").exists() and not (out / "train-000004.tar").exists():
        assert killed(step := step + 6, "run", job, append=True)
    assert contents(out) == model
    with pytest.raises(DataError, match=r"another change \(append\).*--take-over"):
        remove(out, ["s000"])
    with pytest.raises(DataError, match=r"another change \(append\)"):
        run(job)

    step = 6
    while (out / "manifest.json").exists():
        assert killed(step := step + 6, "remove", out, ["s000", "s007"], take_over=True)
    with pytest.raises(DataError, match="with neither --ids nor --where"):
        run(job, append=True, take_over=True)
    remove(out)
    assert list(contents(out)) == list(model)[1:-1]
    assert_sound(out)
