"""Tables, filters, id lists, splits and classes, in whole jobs."""

import gzip
import json
from collections import defaultdict

import pytest

from tarloom import ConfigError, DataError, StorageError
from tarloom.hashing import seeded_hash, unit_hash
from tests.pipeline.support import run_on, texts
from tests.support import read_manifest, read_tar, rejects, written


def rows(folder, into="meta"):
    members = written(folder / "out").items()
    return {name.split(".")[0]: json.loads(data) for name, data in members if name.endswith(f".{into}.json")}


def reasons(folder):
    return {id: reject["reason"] for id, reject in rejects(folder / "out").items()}


def ids_by_split(folder):
    found = defaultdict(list)
    for shard in read_manifest(folder / "out")["shards"]:
        found[shard["split"]] += dict.fromkeys(name.split(".")[0] for name in read_tar(folder / "out" / shard["path"]))
    return found


def test_keys_fit_ids_and_names(tmp_path):
    members = {f"clips/{name}.wav": "" for name in ("a/1", "a/2", "a/3", "a/4", "a/5", "b/5", "a/6", "a/7", "a/8")}
    keys = ["a/1", "./clips//a/2.wav", "3.wav", "4", "5.wav", "6", "6", "a/7", "7", "nobody"]
    table = "path\tv\n" + "".join(f"{key}\t007\n" for key in keys)
    manifest = run_on(
        tmp_path, members, {"x/train.tsv": table},
        members={"pattern": "clips/{id}.{ext}"}, tables=[{"member": "*/train.tsv", "key": "path"}], max_rejected=1,
    )  # fmt: skip
    assert rows(tmp_path) == {
        f"a/{n}": {"path": keys[at], "v": "007"} for n, at in {1: 0, 2: 1, 3: 2, 4: 3, 6: 5}.items()
    }
    assert reasons(tmp_path) == dict.fromkeys(("a/5", "b/5", "a/7"), "ambiguous_row") | {"a/8": "missing_row"}
    assert manifest["tables"] == [
        {
            "into": "meta",
            "rows": 10,
            "samples_matched": 8,
            "rows_without_sample": {"count": 1, "examples": ["nobody"]},
            "samples_without_row": {"count": 1, "examples": ["a/8"]},
        }
    ]


def test_many_rows_from_many_files_keep_their_order(tmp_path):
    for number in range(40):
        (tmp_path / f"{number:02d}.jsonl.gz").write_bytes(gzip.compress(b'{"id": "000", "n": %d}\n' % number * 2))
    run_on(tmp_path, texts(2), tables=[{"path": f"{tmp_path}/*.jsonl.gz", "many": True, "required": False}])
    assert [row["n"] for row in rows(tmp_path)["000"]] == sorted(2 * list(range(40)))
    assert "001.txt" in written(tmp_path / "out")


def test_match_shares_a_row_and_gives_a_class_and_a_split(tmp_path):
    (tmp_path / "people.csv").write_text("uid,animal,part\n7,owl,dev\n8,cat,train\n")
    members = {f"{id}.json": json.dumps({"uid": uid}) for id, uid in {"a": 7, "b": "8", "c": 7}.items()}
    manifest = run_on(
        tmp_path, members,
        tables=[{"path": tmp_path / "people.csv", "key": "uid", "match": "json.uid"}],
        fields={"json": {}, "label": {"from": "meta.animal", "type": "class"}},
        split_from={"value": "meta.part", "mapping": {"dev": "validation"}},
    )  # fmt: skip
    assert ids_by_split(tmp_path) == {"train": ["b"], "validation": ["a", "c"]}
    assert manifest["fields"]["label"]["classes"] == ["cat", "owl"]
    assert [written(tmp_path / "out")[f"{id}.label.cls"] for id in "abc"] == [b"1", b"0", b"1"]


def test_a_table_inside_a_chunk_keeps_to_it_under_chunk_scope(tmp_path):
    chunks = [{"1.txt": "", "t.csv": f"id,v\n1,{value}\n"} for value in "xy"]
    run_on(tmp_path, *chunks, members={"id_scope": "chunk"}, tables=[{"member": "t.csv"}])
    assert rows(tmp_path) == {"0/1": {"id": "1", "v": "x"}, "1/1": {"id": "1", "v": "y"}}


def test_a_table_that_is_not_there(tmp_path):
    with pytest.raises(DataError, match=r"No table was found at member 't\.csv'.*'x/t\.csv'"):
        run_on(tmp_path, texts(1) | {"x/t.csv": "id\n000\n"}, tables=[{"member": "t.csv", "required": False}])
    with pytest.raises(StorageError, match=r"(?s)1 table not found.*none\.csv"):
        run_on(tmp_path, tables=[{"path": tmp_path / "none.csv"}])


def test_a_filter_counts_missing_values(tmp_path):
    values = {"a": {"a b": 3, "tag": "x"}, "b": {"a b": 1, "tag": "x"}, "c": {"tag": "x"}, "d": {"a b": 9, "tag": "z"}}
    members = {f"{id}.json": json.dumps(value) for id, value in values.items()} | {f"{id}.txt": "word" for id in values}
    manifest = run_on(tmp_path, members, filter='json["a b"] * 2 > len(txt) and json.tag in ["x", "y"]')
    assert ids_by_split(tmp_path) == {"train": ["a"]}
    assert (manifest["counts"]["samples_filtered"], manifest["counts"]["members_filtered"]) == (3, 6)
    assert manifest["warnings"] == [
        "In the filter, json['a b'] was missing in 1 sample, which made the comparison false"
    ]


@pytest.mark.parametrize("fields", [{}, {"txt": {}}], ids=["found", "listed"])
def test_an_unknown_field_in_a_filter(tmp_path, fields):
    with pytest.raises(ConfigError, match="Did you mean 'txt'"):
        run_on(tmp_path, texts(2), fields=fields, filter="len(text) > 1")


def test_dropped_ids_are_not_validated(tmp_path):
    (tmp_path / "keep.txt").write_bytes("000\r\n\r\n001\r\n002\r\n9\r\n".encode("utf-16"))
    (tmp_path / "drop.txt").write_text("001")
    lists = {"keep_ids": tmp_path / "keep.txt", "drop_ids": tmp_path / "drop.txt"}
    manifest = run_on(
        tmp_path, texts(8) | {"001.txt": b"\xff"}, fields={"txt": {"type": "text"}}, max_rejected=0, **lists
    )
    assert ids_by_split(tmp_path) == {"train": ["000", "002"]}
    assert manifest["counts"]["samples_filtered"] == 6
    assert manifest["warnings"] == ["keep_ids lists 1 id that no sample has, such as '9'"]


def test_a_sample_keeps_its_split_when_the_dataset_grows(tmp_path):
    settings = {"splits": {"train": 0.8, "test": 0.2}, "output": {"num_shards": 2}}
    run_on(tmp_path / "few", texts(100), **settings)
    manifest = run_on(tmp_path / "more", texts(1000), **settings)
    few, more = ids_by_split(tmp_path / "few"), ids_by_split(tmp_path / "more")
    assert few["test"] == [id for id in more["test"] if id < "100"]
    assert 160 < len(more["test"]) < 240
    assert [shard["path"] for shard in manifest["shards"]] == [
        f"{s}-00000{n}.tar" for s in ("train", "test") for n in (0, 1)
    ]


def test_split_by_keeps_a_group_together(tmp_path):
    members = {f"{speaker}/{speaker}-{n}.wav": "" for speaker in range(20) for n in range(5)}
    run_on(
        tmp_path, members, members={"pattern": "{speaker}/{id}.{ext}"}, splits={"a": 0.5, "b": 0.5}, split_by="speaker"
    )
    first, second = ({id.split("-")[0] for id in ids} for ids in ids_by_split(tmp_path).values())
    assert (len(first | second), first & second) == (20, set())


def test_members_that_disagree_on_a_group(tmp_path):
    members = dict.fromkeys(("train/1.jpg", "val/1.txt", "train/2.jpg", "../3.jpg"), "")
    run_on(tmp_path, members, members={"pattern": "{split}/{id}.{ext}"}, max_rejected=1)
    assert reasons(tmp_path) == {"1": "conflicting_group", "3": "conflicting_group"}


def test_the_hashes_behind_shuffles_and_splits_never_change():
    assert (seeded_hash(7, "sample"), unit_hash("sample")) == (6335488969618340462, 0.5725416030097388)


def test_typos_that_stop_nothing_give_warnings(tmp_path):
    (tmp_path / "rows.csv").write_text("id,part\nnobody,test\n")
    warnings = run_on(
        tmp_path, texts(4),
        tables=[{"path": tmp_path / "rows.csv", "key": "id", "required": False}],
        fields={"txt": {}, "caption": {"from": "text", "required": False}},
    )["warnings"]  # fmt: skip
    assert warnings == [
        "No sample has a row in the table meta. Check its key. The key 'nobody' and the name '000.txt' are unlike, "
        "so key may name the wrong column",
        "No sample that is written has the field caption. Check its name and its from",
    ]


@pytest.mark.parametrize(
    "config",
    [
        {"split_from": "meta.prat", "splits": {"train": 1}},
        {"filter": "not meta.prat"},
        pytest.param({"split_by": "meta.prat", "splits": {"train": 1}}, marks=pytest.mark.slow),
        pytest.param({"dedupe": "meta.prat"}, marks=pytest.mark.slow),
        pytest.param({"sample": {"count": 1, "per": "meta.prat"}}, marks=pytest.mark.slow),
    ],
)
def test_a_key_that_no_sample_has_stops_the_job(tmp_path, config):
    (tmp_path / "rows.csv").write_text("id,part\n000,1\n")
    with pytest.raises(ConfigError, match=r"no sample has 'meta.prat'. Did you mean 'meta.part'"):
        run_on(tmp_path, texts(1), tables=[{"path": tmp_path / "rows.csv", "key": "id"}], **config)
