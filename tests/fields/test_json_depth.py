import json

import pytest

from tarloom import get_info
from tarloom.fields.json_depth import MAX_DEPTH, cut_too_deep, is_too_deep, is_value_too_deep
from tests.pipeline.support import run_on
from tests.support import rejects, written

DEPTHS = {"fits": MAX_DEPTH, "over": MAX_DEPTH + 1, "far": 600, "farther": 100_000}
DETAIL = "expected JSON nested at most 200 deep, found deeper"


def nest(depth):
    return "[" * depth + "]" * depth


def nested_list(depth):
    value = []
    for _ in range(depth - 1):
        value = [value]
    return value


def details(folder):
    return {id: (line["reason"], line["detail"].rpartition(": ")[2]) for id, line in rejects(folder / "out").items()}


def too_deep(reason):
    return dict.fromkeys(("over", "far", "farther"), (reason, DETAIL))


@pytest.mark.parametrize("text", ["[" * 300, '"' + "[" * 300, "\\", '\\"]]]', "é]" * 600_000], ids=range(5))
def test_brackets_in_strings_do_not_count(text):
    for depth in (MAX_DEPTH, MAX_DEPTH + 1):
        document = f"[{json.dumps(text)}, {nest(depth - 1)}, {json.dumps(text)}]"
        assert is_too_deep(document) == is_too_deep(document.encode()) == (depth > MAX_DEPTH)
    cut = cut_too_deep(f"[{json.dumps(text)}, {nest(5000)}, 7]")
    assert json.loads(cut) == [text, nested_list(MAX_DEPTH), 7]


def test_a_value_that_holds_itself_is_too_deep():
    value = []
    value += [value, value]
    assert is_value_too_deep(value)


def test_members(tmp_path):
    members = {f"{id}.json": '{"a": ' * (depth - 1) + "[]" + "}" * (depth - 1) for id, depth in DEPTHS.items()}
    run_on(tmp_path, members, filter="len(json.a) > 0", max_rejected=1, map=dict)

    assert details(tmp_path) == too_deep("bad_payload")
    assert written(tmp_path / "out") == {"fits.json": members["fits.json"].encode()}
    assert get_info(tmp_path / "out", "json", tmp_path / "cache", 1) == [json.loads(members["fits.json"])]


def test_rows_of_every_kind_of_table(tmp_path):
    cells = {id: nest(depth - 1) for id, depth in DEPTHS.items()}
    rows = {id: f'{{"id": "{id}", "x": {cell}}}' for id, cell in cells.items()}
    files = {
        "lines.json": ("\n".join(reversed(rows.values())), {}),
        "document.json": ('{"a": {"b": [' + ",".join(rows.values()) + "]}}", {"rows": "a.b"}),
        "typed.tsv": ("id\tx\n" + "".join(f"{id}\t{cell}\n" for id, cell in cells.items()), {"types": {"x": "json"}}),
    }
    for name, (text, settings) in files.items():
        folder = tmp_path / name
        folder.mkdir()
        (folder / name).write_text(text)
        tables = [{"path": folder / name, **settings}]
        run_on(folder, {f"{id}.txt": "" for id in DEPTHS}, tables=tables, max_rejected=1)

        assert details(folder) == too_deep("bad_payload"), name
        assert json.loads(written(folder / "out")["fits.meta.json"]) == json.loads(rows["fits"])


def deepen(sample):
    return {"made": nested_list(DEPTHS[sample["id"]]), "txt": type(sample["json"]).__name__}


def test_results_of_map_and_what_it_is_given(tmp_path):
    run_on(tmp_path, {f"{id}.json": nest(600) for id in DEPTHS}, map=deepen, max_rejected=1)

    assert details(tmp_path) == too_deep("map_failed")
    assert written(tmp_path / "out") == {"fits.made.json": nest(MAX_DEPTH).encode(), "fits.txt": b"bytes"}
