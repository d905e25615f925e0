"""Shuffles are sized by the members that were found."""

import pytest

from tarloom.pipeline import run
from tarloom.runtime import partitions
from tarloom.transforms import step
from tests.support import shard_bytes, write_tar


def counts_used(tmp_path, monkeypatch, name, chunks, **keys):
    """Run a job, and return the partition counts of its shuffles."""
    counts, real = set(), step.partitions_of
    paths = [str(write_tar(tmp_path / f"{name}{number}.tar", members)) for number, members in enumerate(chunks)]
    inputs = {"sources": {f"s{n}": {"input": {"paths": [path]}} for n, path in enumerate(paths)}}
    with monkeypatch.context() as patch:
        patch.setattr(step, "partitions_of", lambda ids, count: counts.add(count) or real(ids, count))
        run(inputs | {"output": {"path": str(tmp_path / name), "shuffle": 3, "num_shards": 2}, **keys}, workers=1)
    return counts


@pytest.fixture
def small_partitions(monkeypatch):
    monkeypatch.setattr(partitions, "_MEMBER_BYTES_PER_PARTITION", 10_000)


def tiny(count):
    return {f"{number}.bin": b"%d" % number for number in range(count)}


@pytest.mark.usefixtures("small_partitions")
def test_inputs_of_one_size_get_partitions_by_their_members(tmp_path, monkeypatch):
    few = {f"{number}.bin": bytes(100_000) for number in range(10)}
    assert counts_used(tmp_path, monkeypatch, "few", [few]) == {2}
    (count,) = counts_used(tmp_path, monkeypatch, "many", [tiny(1000)])
    assert 5 < count < 30


@pytest.mark.usefixtures("small_partitions")
def test_a_step_after_the_mix_counts_all_sources(tmp_path, monkeypatch):
    (tmp_path / "ids.txt").write_text("s0/1\n")
    each, both = sorted(counts_used(tmp_path, monkeypatch, "mix", [tiny(1000)] * 2, drop_ids=str(tmp_path / "ids.txt")))
    assert both in (2 * each, 2 * each + 1)


def test_the_count_changes_no_byte(tmp_path, monkeypatch, request):
    keys = {"dedupe": "bin", "sample": {"count": 700}}
    assert counts_used(tmp_path, monkeypatch, "two", [tiny(1000)], **keys) == {2}
    request.getfixturevalue("small_partitions")
    assert counts_used(tmp_path, monkeypatch, "more", [tiny(1000)], **keys) != {2}
    assert shard_bytes(tmp_path / "more") == shard_bytes(tmp_path / "two")
