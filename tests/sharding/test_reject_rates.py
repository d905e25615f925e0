"""`max_rejected` holds for each split and source."""

import json

import apache_beam as beam
import pytest

from tarloom import DataError
from tarloom.model import Reject
from tarloom.pipeline import run
from tarloom.runtime.stats import Stats
from tarloom.sharding.preflight import too_many_rejects
from tarloom.transforms import (
    ExplodeMembers,
    Ledger,
    ReadChunks,
    RegroupById,
    SplitSamples,
    ValidateShapes,
    WriteShards,
)
from tests.support import read_manifest, write_tar


def stop_for(max_rejected=0.05, **test):
    stats = Stats()
    stats.counts.update(samples_written=10_000, samples_rejected=test.get("rejected", 0))
    stats.fates.splits["train"].update(checked=10_000, passed=10_000)
    stats.fates.splits["test"].update(test)
    stats.rejected["bad_payload"] = 1
    stats.rejects["bad_payload"] = [Reject("a", "bad_payload", "broken", [])]
    return too_many_rejects(stats, max_rejected)


def test_a_split_is_judged_from_three_rejects_or_when_it_loses_all():
    assert stop_for(checked=10, rejected=2, passed=8) is None
    assert stop_for(checked=100, rejected=5, passed=95) is None
    assert stop_for(checked=100, rejected=5, passed=1, filtered=94) is None
    assert "6 of 100 samples of the split 'test' (6.0%)" in stop_for(checked=100, rejected=6, passed=94)
    assert "Every sample of the split 'test'" in stop_for(0.9, checked=1, rejected=1)
    assert stop_for(1, checked=1, rejected=1) is None


def test_a_split_that_split_from_empties_is_not_judged_by_what_is_left():
    assert stop_for(checked=1, rejected=1, renamed=99) is None


def members(prefix, count, cls="1"):
    folder, split = f"{prefix}/", json.dumps({"part": prefix})
    return {f"{folder}{prefix}{n}.{ext}": data for n in range(count) for ext, data in (("cls", cls), ("json", split))}


def fail_on_test(sample):
    return 1 / 0 if "test" in sample["id"] else sample


FIELDS = {"cls": {"type": "int"}, "json": {}}
BY_NAME = {"members": {"pattern": "{split}/{id}.{ext}"}}


def test_a_job_does_not_lose_a_whole_split(tmp_path):
    source = write_tar(tmp_path / "in.tar", members("train", 100) | members("test", 2, "x"))
    with pytest.raises(DataError, match="Every sample of the split 'test'"):
        run({"input": {"paths": source}, "output": {"path": tmp_path / "out"}, "fields": FIELDS})
    assert not list(tmp_path.glob("out/*.tar"))


@pytest.mark.parametrize(
    ("fields", "split_from"),
    [
        (FIELDS, "json.part"),
        pytest.param(FIELDS | {"part": {"from": "json.part", "type": "text"}}, "part", marks=pytest.mark.slow),
    ],
)
def test_a_reject_counts_in_the_split_that_split_from_would_give_it(tmp_path, fields, split_from):
    source, ledger = write_tar(tmp_path / "in.tar", members("a", 100) | members("b", 2, "x")), Ledger()
    with pytest.raises(DataError, match="Every sample of the split 'b'"), beam.Pipeline("FnApiRunner") as pipeline:
        valid, _ = (
            pipeline
            | ReadChunks(str(source), ledger=ledger)
            | ExplodeMembers(fields=fields, ledger=ledger)
            | RegroupById(ledger=ledger)
            | ValidateShapes(fields, split_from=split_from, ledger=ledger)
        )
        valid | SplitSamples(split_from=split_from, ledger=ledger) | WriteShards(str(tmp_path / "out"), ledger=ledger)


@pytest.mark.slow
def test_an_append_does_not_lose_a_whole_split(tmp_path):
    config = {"input": {"paths": tmp_path / "*.tar"}, "output": {"path": tmp_path / "out"}, "fields": FIELDS} | BY_NAME
    write_tar(tmp_path / "0.tar", {"train/old.cls": "1", "train/old.json": "{}"})
    first = run(config)
    write_tar(tmp_path / "1.tar", members("train", 100) | members("test", 2, "x"))
    with pytest.raises(DataError, match="Every sample of the split 'test'"):
        run(config, append=True)
    assert read_manifest(tmp_path / "out") == first


@pytest.mark.slow
def test_a_source_whose_members_are_all_skipped_stops_the_job(tmp_path):
    parts = {"web": members("a", 3), "books": {"1.pdf": "x"}}
    sources = {name: {"input": {"paths": write_tar(tmp_path / f"{name}.tar", own)}} for name, own in parts.items()}
    with pytest.raises(DataError, match=r"All members of the source books were skipped \(1\).*'1.pdf'"):
        run({"sources": sources, "output": {"path": tmp_path / "out"}, "fields": FIELDS})


@pytest.mark.slow
def test_a_map_does_not_lose_a_split_of_a_dataset(tmp_path):
    source = write_tar(tmp_path / "in.tar", members("train", 100) | members("test", 2))
    run({"input": {"paths": source}, "output": {"path": tmp_path / "a"}} | BY_NAME)
    config = {"input": {"paths": tmp_path / "a"}, "output": {"path": tmp_path / "b"}, "map": f"{__name__}:fail_on_test"}
    with pytest.raises(DataError, match="Every sample of the split 'test'"):
        run(config)
    run(config | {"max_rejected": 1})
    assert read_manifest(tmp_path / "b")["counts"]["samples_written"] == 100


@pytest.mark.slow
def test_each_source_is_judged(tmp_path):
    parts = {"web": members("a", 200), "books": members("a", 10) | members("b", 4, "x")}
    sources = {name: {"input": {"paths": write_tar(tmp_path / f"{name}.tar", own)}} for name, own in parts.items()}
    with pytest.raises(DataError, match="4 of 14 samples of the source 'books'"):
        run({"sources": sources, "output": {"path": tmp_path / "out"}, "fields": FIELDS})
