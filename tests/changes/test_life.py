"""One dataset through every kind of change."""

import html
import re

import pytest

from tarloom.dataset.diff import diff
from tarloom.dataset.reader import folder_at
from tarloom.pipeline import add_fields, remove, run
from tests.changes.support import FORMATS, assert_sound, chunk, config, contents, secret, table, write_chunk


@pytest.mark.slow
@pytest.mark.parametrize("format", FORMATS)
def test_a_life_of_changes(tmp_path, format):
    out, job = tmp_path / "out", config(tmp_path, format)
    model = chunk(tmp_path, range(10))
    run(job)

    model |= chunk(tmp_path, range(10, 15), label="ant")
    manifest = run(job, append=True)
    assert contents(out) == model
    assert (manifest["fields"]["cls"]["classes"], manifest["format_version"]) == (["cat", "dog", "ant"], 3)
    assert_sound(out)

    manifest = remove(out, ["s001", "s008", "s009"])
    model = {id: values for id, values in model.items() if id not in ("s001", "s008", "s009")}
    assert (contents(out), manifest["format_version"]) == (model, 3)
    assert_sound(out)

    rows = {id: {"text": secret(id, "caption")} for id in ("s000", "s011")}
    tables = [
        {"path": table(tmp_path / "t.jsonl", rows), "key": "id", "into": "row", "write": False, "required": False}
    ]
    fields = {"txt": {"from": "row.text", "type": "text", "required": False}}
    assert add_fields(out, {"tables": tables, "fields": fields})["format_version"] == 3
    for id, row in rows.items():
        model[id]["txt"] = row["text"]
    assert contents(out) == model
    assert_sound(out)

    add_fields(out, {"map": {"function": "tests.changes.support:shout", "fields": ["txt"]}})
    for values in model.values():
        values |= {"loud": values["txt"].upper(), "size": [len(values["txt"])] * 2}
    assert contents(out) == model

    write_chunk(tmp_path / "more.tar", {"s002": {"note.txt": "hello"}})
    add_fields(out, {"input": {"paths": [str(tmp_path / "more.tar")]}})
    model["s002"]["note.txt"] = "hello"
    manifest = remove(out, where="json.n == 11 or len(loud) == 0")
    del model["s011"]
    assert contents(out) == model
    assert [change["kind"] for change in manifest["history"]] == ["append", "remove", *["add-fields"] * 3, "remove"]
    report = html.unescape((out / "report.html").read_text())
    assert re.findall(r'<td width="85%">(.*)</td>', report) == [
        "Wrote 10 samples.",
        "Appended 5 samples in 2 shards.",
        "Removed 3 samples. Wrote 1 file again, and deleted 1 empty shard.",
        "Added 'txt' to 2 samples. This replaced 'txt'. Wrote 2 shards again.",
        "Added 'loud', 'size' to 12 samples, beside 4 shards.",
        "Added 'note.txt' to 1 sample, beside 1 shard.",
        "Removed 1 sample. Wrote 3 files again. The condition was json.n == ... or len(loud) == ....",
    ]
    assert_sound(out)

    run({"input": {"paths": [str(out)]}, "output": {"path": str(tmp_path / "folded"), "format": format}})
    assert list(contents(tmp_path / "folded").items()) == list(model.items())
    assert diff(folder_at(out, None), folder_at(tmp_path / "folded", None)).is_empty
