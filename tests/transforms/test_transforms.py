"""Each transform alone, as in a user's own pipeline."""

import gzip
import json

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.metrics.metric import MetricsFilter
from apache_beam.testing.test_pipeline import TestPipeline
from apache_beam.testing.util import assert_that, equal_to

from tarloom import ConfigError, DataError, TarloomError
from tarloom.model import Fault
from tarloom.transforms import (
    ExplodeMembers,
    FilterSamples,
    JoinTables,
    Ledger,
    LoadSamples,
    MapSamples,
    Member,
    ReadChunks,
    RegroupById,
    Reshard,
    Sample,
    SplitSamples,
    ValidateShapes,
    WriteShards,
)
from tests.support import npy, read_manifest, rejects, tar_bytes, write_tar, written

FIELDS = {"x": {"from": "npy", "dtype": "float32", "shape": ["N", 2]}, "json": {"type": "json"}}


@pytest.fixture
def pipeline():
    # The default runner would try to download Prism.
    return TestPipeline(runner="FnApiRunner")


@pytest.fixture
def chunks(tmp_path):
    """Samples a and b are good and span both chunks. c has a wrong shape."""
    arrays = {"a": (3, 2), "b": (5, 2), "c": (2, 3)}
    write_tar(tmp_path / "in/0.tar", {f"{id}.npy": npy(np.ones(shape, "f4")) for id, shape in arrays.items()})
    notes = {f"{id}.json": json.dumps({"score": score}) for score, id in enumerate("cba")}
    (tmp_path / "in/1.tar.gz").write_bytes(gzip.compress(tar_bytes(notes | {"README": "", "t.csv": "id,n\na,1\n"})))
    return tmp_path / "in"


def samples_of(pipeline, chunks, ledger=None, **settings):
    members = pipeline | ReadChunks(chunks, ledger=ledger) | ExplodeMembers("{id}.{ext}", ledger=ledger, **settings)
    return members | RegroupById(ledger=ledger)


def ids(samples):
    return samples | beam.Map(lambda sample: sample.id)


def counters(pipeline):
    found = pipeline.run().metrics().query(MetricsFilter().with_namespace("tarloom"))["counters"]
    return {counter.key.metric.name: counter.committed for counter in found}


def held(id, field, position):
    return Member(id, field, field, 1, name=f"{id}.{field}", position=position, data=b"%d" % position)


def test_read_chunks(pipeline, chunks):
    found = pipeline | ReadChunks([chunks / "1.tar.gz", chunks]) | beam.Map(lambda c: (c.index, c.name, c.url))
    assert_that(found, equal_to([(0, "0", f"{chunks}/0.tar"), (1, "1", f"{chunks}/1.tar.gz")]))
    size = sum(path.stat().st_size for path in chunks.iterdir())
    assert counters(pipeline) == {"chunks_listed": 2, "bytes_listed": size}


def test_explode_members(pipeline, chunks):
    members = pipeline | ReadChunks(chunks) | ExplodeMembers(fields=FIELDS)
    arrays = [("a", "x", (3, 2)), ("b", "x", (5, 2)), ("c", "x", (2, 3))]
    found = members | beam.Map(lambda member: (member.id, member.field, member.facts.shape))
    assert_that(found, equal_to(arrays + [(id, "json", None) for id in "abc"]))
    assert counters(pipeline).items() >= {"members_read": 8, "members_skipped": 2}.items()


def test_explode_members_lists_every_damaged_chunk(pipeline, chunks):
    (chunks / "0.tar").write_bytes((chunks / "0.tar").read_bytes()[:1100])
    (chunks / "2.tar").touch()
    _ = pipeline | ReadChunks(chunks) | ExplodeMembers()
    with pytest.raises(DataError, match=r"(?s)2 chunks are damaged.*0\.tar at offset 1024.*2\.tar at offset 0"):
        pipeline.run()


def test_regroup_by_id_is_a_group_by_key(pipeline):
    members = [held("b", "txt", 3), held("a", "cls", 2), held("b", "cls", 1), held("a", "cls", 4)]
    samples = pipeline | beam.Create(members) | RegroupById("last")
    assert_that(samples, equal_to([Sample("a", [members[3]], 4), Sample("b", [members[2], members[0]], 1)]))
    urns = {t.unique_name: t.spec.urn for t in pipeline.to_runner_api().components.transforms.values()}
    assert urns["RegroupById/GroupById"] == "beam:transform:group_by_key:v1"
    assert counters(pipeline) == {"samples_regrouped": 2, "members_skipped": 1}


@pytest.mark.parametrize("scanned_for", [FIELDS, None], ids=["from the scan", "alone"])
def test_validate_shapes(pipeline, chunks, scanned_for):
    valid, rejected = samples_of(pipeline, chunks, fields=scanned_for) | ValidateShapes(FIELDS)
    assert_that(valid | beam.Map(lambda s: (s.id, s.fields["x"].facts.shape)), equal_to([("a", (3, 2)), ("b", (5, 2))]))
    wanted = [("c", "bad_shape", "x: expected shape (N, 2), found (2, 3)")]
    wanted += [] if scanned_for else [("t", "missing_field", "expected field 'x' (from npy), found 'csv'")]
    assert_that(rejected | beam.Map(lambda r: (r.id, r.reason, r.detail)), equal_to(wanted), label="rejects")
    assert counters(pipeline).items() >= {"samples_valid": 2, "samples_rejected": len(wanted)}.items()


def test_join_tables_beside(pipeline, chunks, tmp_path):
    (tmp_path / "labels.csv").write_text("file,label\na.npy,cat\nb,dog\nz,owl\n")
    table = {"path": tmp_path / "labels.csv", "key": "file", "into": "row"}
    joined = samples_of(pipeline, chunks, fields=FIELDS) | JoinTables([table])
    found = joined | beam.Map(lambda s: (s.id, s.fault.reason if s.fault else s.fields["row"].facts.value["label"]))
    assert_that(found, equal_to([("a", "cat"), ("b", "dog"), ("c", "missing_row")]))
    assert counters(pipeline).items() >= {"rows_read": 3, "samples_joined": 2, "samples_without_row": 1}.items()


def test_join_tables_inside_needs_the_ledger(pipeline, chunks):
    tables, ledger = [{"member": "*.csv", "required": False}], Ledger()
    samples = samples_of(pipeline, chunks, ledger, tables=tables)
    with pytest.raises(ConfigError, match="give ExplodeMembers these tables and this ledger"):
        _ = samples_of(TestPipeline(runner="FnApiRunner"), chunks, tables=tables) | JoinTables(tables)
    found = samples | JoinTables(tables, ledger=ledger) | beam.Map(lambda sample: (sample.id, "meta" in sample.fields))
    assert_that(found, equal_to([("a", True), ("b", False), ("c", False)]))
    pipeline.run()


@pytest.mark.parametrize("fields", [FIELDS, None], ids=["typed", "untyped"])
def test_filter_samples_reads_what_the_scan_did_not(pipeline, chunks, fields):
    expression = f"json.score >= 1 and {'x' if fields else 'npy'}.shape[0] > 3"
    assert_that(ids(samples_of(pipeline, chunks, fields=fields) | FilterSamples(expression)), equal_to(["b"]))
    assert counters(pipeline)["samples_filtered"] == (2 if fields else 3)


def test_filter_samples_by_lists(pipeline, chunks, tmp_path):
    (tmp_path / "keep").write_text("a\nb\nz\n")
    (tmp_path / "drop").write_text("b\n")
    kept = samples_of(pipeline, chunks) | FilterSamples(keep_ids=tmp_path / "keep", drop_ids=tmp_path / "drop")
    assert_that(ids(kept), equal_to(["a"]))
    pipeline.run()


def test_split_samples(pipeline, chunks):
    split = SplitSamples(split_from={"value": "json.score", "mapping": {0: "test", 1: "train", 2: "train"}})
    found = samples_of(pipeline, chunks, fields=FIELDS) | split | beam.Map(lambda sample: (sample.id, sample.split))
    assert_that(found, equal_to([("a", "train"), ("b", "train"), ("c", "test")]))
    pipeline.run()


def test_load_samples(pipeline, chunks):
    loaded = samples_of(pipeline, chunks, fields=FIELDS) | LoadSamples()
    found = loaded | beam.Map(lambda values: (values["id"], float(values["x"].sum()), values["json"]["score"]))
    assert_that(found, equal_to([("a", 6, 2), ("b", 10, 1), ("c", 6, 0)]))
    assert counters(pipeline)["samples_loaded"] == 3


def test_map_samples(pipeline, chunks):
    def invert(values):
        return None if values["id"] == "b" else {"inverse": f"{1 / values['json']['score']}"}

    mapped = samples_of(pipeline, chunks, fields=FIELDS) | MapSamples(invert)
    found = mapped | beam.Map(lambda sample: (sample.id, sample.fault or list(sample.fields)))
    assert_that(
        found, equal_to([("a", ["inverse"]), ("c", Fault("map_failed", "ZeroDivisionError: division by zero"))])
    )
    pipeline.run()


def test_write_shards_alone(pipeline, tmp_path):
    samples = [Sample(id, [held(id, "txt", position)], position) for position, id in enumerate("cab")]
    manifest = pipeline | beam.Create(samples) | WriteShards(tmp_path, shard_samples=2)
    assert_that(manifest | beam.Map(lambda m: [shard["samples"] for shard in m["shards"]]), equal_to([[2, 1]]))
    assert counters(pipeline).items() >= {"samples_written": 3, "shards_written": 2}.items()
    assert list(written(tmp_path).items()) == [("c.txt", b"0"), ("a.txt", b"1"), ("b.txt", b"2")]


def test_one_ledger_accounts_for_every_member(pipeline, chunks, tmp_path):
    ledger = Ledger()
    valid, _ = samples_of(pipeline, chunks, ledger, fields=FIELDS) | ValidateShapes(FIELDS, ledger=ledger)
    _ = (
        valid
        | FilterSamples("id != 'b'", ledger=ledger)
        | WriteShards(tmp_path / "out", max_rejected=0.5, ledger=ledger)
    )
    pipeline.run()
    assert list(read_manifest(tmp_path / "out")["counts"].values()) == [8, 2, 2, 2, 2, 1, 1, 1]
    assert list(rejects(tmp_path / "out")) == ["c"]


def test_a_step_that_loses_samples_stops_the_commit(pipeline, chunks, tmp_path):
    ledger = Ledger()
    kept = samples_of(pipeline, chunks, ledger) | beam.Filter(lambda sample: sample.id != "a")
    _ = kept | WriteShards(tmp_path / "out", ledger=ledger)
    with pytest.raises(TarloomError, match="do not add up"):
        pipeline.run()
    assert not (tmp_path / "out").exists()


def test_two_jobs_in_one_pipeline(pipeline, chunks, tmp_path):
    for name, fields in {"arrays": {"npy": {}}, "notes": {"json": {}}}.items():
        config = {"input": {"paths": [chunks]}, "fields": fields, "output": {"path": tmp_path / name}}
        counts = (
            pipeline | name >> Reshard(config) | f"count {name}" >> beam.Map(lambda m: m["counts"]["members_written"])
        )
        assert_that(counts, equal_to([3]), label=f"check {name}")
    pipeline.run()
    assert list(written(tmp_path / "arrays")) == ["a.npy", "b.npy", "c.npy"]
    assert list(written(tmp_path / "notes")) == ["c.json", "b.json", "a.json"]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: ExplodeMembers("{field}.{ext}"), "no group named id"),
        (lambda: ExplodeMembers(on_damage="skip"), "fail or salvage"),
        (lambda: RegroupById("newest"), "reject, first, last or fail"),
        (lambda: JoinTables([{"path": "t.csv", "keys": "id"}]), "Did you mean 'key'"),
        (lambda: ValidateShapes({"x": {"dtype": "float33"}}), "fields.x.dtype"),
        (lambda: FilterSamples("open('x')"), "not allowed"),
        (lambda: SplitSamples({"train": 0.5}), "add up to 1"),
        (lambda: WriteShards("out", num_shards=2, shard_samples=3), "only one of"),
    ],
)
def test_settings_are_checked_at_construction(build, message):
    with pytest.raises(ConfigError, match=message):
        build()
