"""Several reads that flow into one write."""

import apache_beam as beam
import pytest

from tarloom.transforms import ExplodeMembers, Ledger, ReadChunks, RegroupById, Reshard, WriteShards
from tests.support import read_manifest, rejects, write_tar, written


def members_of(pipeline, folder, ledger):
    chunks = pipeline | f"Read {folder.name}" >> ReadChunks(folder, ledger=ledger)
    return chunks | f"Explode {folder.name}" >> ExplodeMembers(ledger=ledger)


@pytest.fixture
def folders(tmp_path):
    """They are read in this order, which is not that of their names."""
    write_tar(tmp_path / "z/0.tar", {"d.txt": "z", "both.txt": "z"})
    write_tar(tmp_path / "z/1.tar", {"c.txt": "z"})
    write_tar(tmp_path / "y/0.tar", {"b.txt": "y", "a.txt": "y", "both.txt": "y"})
    return tmp_path / "z", tmp_path / "y"


@pytest.mark.parametrize("count", [0, 1, 2])
def test_a_repeated_id_is_rejected_and_reads_keep_their_order(tmp_path, folders, count):
    shared = Ledger() if count == 1 else None
    with beam.Pipeline("FnApiRunner") as pipeline:
        reads = []
        for folder in folders:
            ledger = Ledger() if count == 2 else shared
            reads.append(members_of(pipeline, folder, ledger) | folder.name >> RegroupById(ledger=ledger))
        _ = reads[::-1] | beam.Flatten() | WriteShards(tmp_path / "out", max_rejected=0.5, ledger=shared)
    assert list(written(tmp_path / "out")) == ["d.txt", "c.txt", "b.txt", "a.txt"]
    assert rejects(tmp_path / "out")["both"]["reason"] == "duplicate_field"
    assert list(read_manifest(tmp_path / "out")["counts"].values()) == [6, 4, 2, 0, 0, 4, 2, 0]


def test_the_last_member_is_that_of_the_last_read(tmp_path, folders):
    with beam.Pipeline("FnApiRunner") as pipeline:
        members = [members_of(pipeline, folder, None) for folder in folders] | beam.Flatten()
        _ = members | RegroupById("last") | WriteShards(tmp_path / "out")
    assert list(written(tmp_path / "out").items())[2:] == [("b.txt", b"y"), ("a.txt", b"y"), ("both.txt", b"y")]


def test_a_plain_job_has_no_shuffle_for_repeated_ids(tmp_path, folders):
    def has_shuffle(pipeline):
        names = [each.unique_name for each in pipeline.to_runner_api().components.transforms.values()]
        return any("GroupByIdRange" in name for name in names)

    plain, own = beam.Pipeline("FnApiRunner"), beam.Pipeline("FnApiRunner")
    config = {"input": {"paths": folders[0]}, "filter": "id != 'c'", "splits": {"train": 0.5, "test": 0.5}}
    (tmp_path / "t.csv").write_text("id,n\nd,1\n")
    _ = plain | Reshard(config | {"tables": [{"path": tmp_path / "t.csv"}], "output": {"path": tmp_path / "out"}})
    _ = members_of(own, folders[0], None) | RegroupById() | beam.FlatMap(lambda s: [s, s]) | WriteShards(tmp_path)
    assert (has_shuffle(plain), has_shuffle(own)) == (False, True)
