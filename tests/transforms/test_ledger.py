"""One ledger for several reads and writes, and a user's own steps between the transforms."""

import gzip
import json
from contextlib import suppress

import apache_beam as beam
import pytest

from tarloom import DataError
from tarloom.batches import MemberBatch
from tarloom.transforms import (
    ExplodeMembers,
    FilterSamples,
    JoinTables,
    Ledger,
    MapSamples,
    Member,
    ReadChunks,
    RegroupById,
    Sample,
    SplitSamples,
    ValidateShapes,
    WriteShards,
    elements,
)
from tests.support import read_manifest, rejects, shard_bytes, tar_bytes, write_tar, written

TABLES = [{"member": "t.csv", "required": False, "many": True}]


def members_of(pipeline, folder, ledger, **settings):
    chunks = pipeline | f"Read {folder.name}" >> ReadChunks(folder, ledger=ledger)
    return chunks | f"Explode {folder.name}" >> ExplodeMembers(ledger=ledger, **settings)


def member_counts(output):
    counts = read_manifest(output)["counts"]
    return [counts[f"members_{fate}"] for fate in ("read", "written", "rejected", "filtered", "skipped")]


def shout(sample):
    return None if sample["id"] == "1" else {"txt": sample["txt"].upper()}


def test_a_ledger_has_no_public_attributes(tmp_path):
    ledger, folder = Ledger(), write_tar(tmp_path / "in/0.tar", {"a.txt": "a"}).parent
    members = members_of(beam.Pipeline("FnApiRunner"), folder, ledger)
    _ = members | RegroupById(ledger=ledger) | WriteShards(tmp_path / "out", ledger=ledger)
    assert [name for name in dir(ledger) if not name.startswith("_")] == []


def test_each_write_accounts_for_every_member(tmp_path):
    data = tar_bytes([("0.txt", "a"), ("1.txt", "b"), ("2.txt", "c"), ("3.txt", "d"), ("3.txt", "e"), ("README", "")])
    (tmp_path / "0.tar.gz").write_bytes(gzip.compress(data))
    ledger = Ledger()
    with beam.Pipeline("FnApiRunner") as pipeline:
        members = members_of(pipeline, tmp_path / "0.tar.gz", ledger, staging=str(tmp_path / "staging"))
        samples = members | RegroupById(ledger=ledger)
        mapped = samples | MapSamples(shout, ledger=ledger)
        branches = {"all": samples, "mapped": mapped, "few": mapped | FilterSamples("id != '0'", ledger=ledger)}
        for name, branch in branches.items():
            _ = branch | name >> WriteShards(tmp_path / name, max_rejected=1, ledger=ledger)
    assert {name: (member_counts(tmp_path / name), written(tmp_path / name)) for name in branches} == {
        "all": ([6, 3, 2, 0, 1], {"0.txt": b"a", "1.txt": b"b", "2.txt": b"c"}),
        "mapped": ([6, 2, 2, 1, 1], {"0.txt": b"A", "2.txt": b"C"}),
        "few": ([6, 1, 2, 2, 1], {"2.txt": b"C"}),
    }
    assert [list(rejects(tmp_path / name)) for name in branches] == [["3"]] * 3
    assert [path for path in (tmp_path / "staging").rglob("*") if path.is_file()] == []


@pytest.mark.parametrize("policies", [("salvage", "fail"), ("fail", "salvage")])
def test_each_scan_keeps_its_own_settings(tmp_path, policies):
    (tmp_path / "cut.tar").write_bytes(tar_bytes({"a.txt": "a", "t.csv": "id,n\na,1\n"})[:2100])
    write_tar(tmp_path / "whole.tar", {"a.txt": "b"})
    ledger, pipeline = Ledger(), beam.Pipeline("FnApiRunner")
    first = members_of(pipeline, tmp_path / "cut.tar", ledger, on_damage=policies[0], tables=TABLES, id_scope="chunk")
    second = members_of(pipeline, tmp_path / "whole.tar", ledger, on_damage=policies[1])
    samples = [first, second] | beam.Flatten() | RegroupById(ledger=ledger) | JoinTables(TABLES, ledger=ledger)
    _ = samples | WriteShards(tmp_path / "out", ledger=ledger)
    if policies[0] == "fail":
        with pytest.raises(DataError, match=r"cut\.tar"):
            pipeline.run()
    else:
        pipeline.run()
        assert list(written(tmp_path / "out")) == ["cut/a.meta.json", "cut/a.txt", "a.txt"]


def test_rows_inside_chunks_are_in_the_order_of_the_reads(tmp_path):
    write_tar(tmp_path / "z.tar", {"a.txt": "a", "t.csv": "id,n\na,1\na,2\n"})
    write_tar(tmp_path / "y.tar", {"t.csv": "id,n\na,3\na,4\n"})
    ledger = Ledger()
    with beam.Pipeline("FnApiRunner") as pipeline:
        reads = [members_of(pipeline, tmp_path / name, ledger, tables=TABLES) for name in ("z.tar", "y.tar")]
        samples = reads | beam.Flatten() | RegroupById(ledger=ledger) | JoinTables(TABLES, ledger=ledger)
        _ = samples | WriteShards(tmp_path / "out", ledger=ledger)
    assert [row["n"] for row in json.loads(written(tmp_path / "out")["a.meta.json"])] == ["1", "2", "3", "4"]


def run_steps(folder, output, *, with_user_steps, with_map):
    ledger, fields = Ledger(), {"txt": {"type": "text"}, "y": {"from": "label", "type": "class"}}
    steps = [
        ReadChunks(folder, ledger=ledger),
        ExplodeMembers("{label}/{id}.{ext}", fields=fields, tables=TABLES, ledger=ledger),
        RegroupById(ledger=ledger),
        JoinTables(TABLES, ledger=ledger),
        ValidateShapes(fields, ledger=ledger),
        FilterSamples("txt != 'text 7'", ledger=ledger),
        SplitSamples({"train": 0.5, "test": 0.5}, ledger=ledger),
    ]
    if with_map:
        steps.append(MapSamples(shout, ledger=ledger))
    with beam.Pipeline("FnApiRunner") as pipeline:
        current = pipeline
        for number, step in enumerate(steps):
            current = (current | step)[0] if isinstance(step, ValidateShapes) else current | step
            if with_user_steps:
                current |= f"Own{number}" >> beam.Map(lambda element: element)
        _ = current | WriteShards(output, shard_samples=9, ledger=ledger)
    return shard_bytes(output), read_manifest(output)["counts"], rejects(output)


@pytest.fixture
def labelled(tmp_path):
    members = {f"c{number % 3}/{number}.txt": f"text {number}" for number in range(60)}
    write_tar(tmp_path / "in/0.tar", members | {"c0/\udcff.txt": "", "c0/bad.txt": b"\xff", "t.csv": "id,n\n2,x\n"})
    return tmp_path / "in"


@pytest.mark.parametrize("with_map", [False, True])
def test_a_users_steps_do_not_change_the_result(tmp_path, labelled, with_map):
    plain = run_steps(labelled, tmp_path / "plain", with_user_steps=False, with_map=with_map)
    assert list(plain[2]) == ["bad"]
    assert run_steps(labelled, tmp_path / "own", with_user_steps=True, with_map=with_map) == plain


def test_objects_are_made_only_for_a_users_steps(tmp_path, labelled, monkeypatch):
    made, to_members = [], MemberBatch.to_members
    monkeypatch.setattr(MemberBatch, "to_members", lambda batch: made.append(len(batch)) or to_members(batch))
    conversion = elements._CONVERSIONS[MemberBatch]._replace(to_objects=MemberBatch.to_members)
    monkeypatch.setitem(elements._CONVERSIONS, MemberBatch, conversion)
    run_steps(labelled, tmp_path / "out", with_user_steps=False, with_map=False)
    assert sum(made) < 40  # The report's previews.
    run_steps(labelled, tmp_path / "own", with_user_steps=True, with_map=False)
    assert sum(made) > 400


@pytest.mark.parametrize("count", [1, 2])
def test_a_sample_that_a_users_step_left_without_members_is_rejected(tmp_path, count):
    samples = [Sample("empty", [], 0), Sample("a", [Member("a", "txt", "txt", 1, data=b"a")], 1)][:count]
    with suppress(DataError), beam.Pipeline("FnApiRunner") as pipeline:  # Alone, it leaves nothing to write.
        _ = pipeline | beam.Create(samples) | WriteShards(tmp_path, max_rejected=1)
    assert rejects(tmp_path)["empty"]["reason"] == "missing_field"
