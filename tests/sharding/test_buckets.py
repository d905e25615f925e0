"""`output.bucket_by`: which bucket a value gives, and what the shards then hold."""

import json
import math
import random
from collections import defaultdict

import apache_beam as beam
import numpy as np
import pytest

from tarloom import ConfigError, DataError, open_dataset
from tarloom.batches import SampleBatch
from tarloom.hashing import seeded_hash
from tarloom.model import CHUNK_SHIFT, Facts, Member, Sample
from tarloom.pipeline import run
from tarloom.runtime.stats import Stats
from tarloom.sharding.boundaries import Cutter, Ordering, Sizing, range_totals
from tarloom.sharding.buckets import Bucketer, bucket_label
from tarloom.sharding.plan import make_plan
from tarloom.specs import OutputSpec
from tarloom.transforms import WriteShards
from tests.formats.support import FORMATS
from tests.pipeline.support import run_on
from tests.sharding.test_boundaries import shard_numbers
from tests.support import npy, read_manifest, rejects, shard_bytes, write_tar


def sample(id, value, position=0, split=None):
    return Sample(id, [Member(id, "meta", "json", 2, facts=Facts("json", value={"v": value}))], position, split)


def bucketed(samples, bucket_by):
    specs = OutputSpec.of({"bucket_by": bucket_by}).bucket_by
    return Bucketer(specs).assign(SampleBatch.from_samples(samples), Stats()), specs


def outcomes(values, bucket_by):
    """Each value's bucket, or its sample's fault."""
    batch, specs = bucketed([sample(str(n), value) for n, value in enumerate(values)], bucket_by)
    keys = batch["bucket"].to_pylist()
    return [own.fault or bucket_label(key.decode(), specs) for own, key in zip(batch.to_samples(), keys, strict=True)]


def test_an_edge_belongs_to_the_interval_above_it():
    found = outcomes([-3, 1.99, 2, 5.5, 10, math.inf, 10**30], {"value": "meta.v", "edges": [2, 5.5, 10]})
    assert found == ["(-inf, 2)", "(-inf, 2)", "[2, 5.5)", "[5.5, 10)", *["[10, inf)"] * 3]


def test_equal_numbers_share_a_bucket_and_other_types_do_not():
    found = outcomes([7, 7.0, "7", 0, -0.0, False, "", [1.0, "a/b"], "\udcff"], "meta.v")
    assert json.dumps(found) == json.dumps([7, 7, "7", 0, 0, False, "", [1, "a/b"], "\\udcff"])


def test_a_list_gives_a_bucket_for_each_combination():
    assert outcomes([3, 8], ["meta.v % 2", {"value": "meta.v", "edges": [5]}]) == [[1, "(-inf, 5)"], [0, "[5, inf)"]]


def test_a_cell_lies_in_the_interval_of_its_number():
    assert outcomes(["0.5", "10"], {"value": "meta.v", "edges": [2]}) == outcomes(
        [0.5, 10], {"value": "meta.v", "edges": [2]}
    )


@pytest.mark.parametrize(
    ("value", "bucket_by", "reason", "detail"),
    [
        (None, "meta.v", "missing_field", "expected meta.v to choose the bucket, found no value"),
        (1, ["id", "meta.w"], "missing_field", "expected meta.w to choose the bucket, found no value"),
        ("a", "meta.v // 2", "bad_value", "expected values that meta.v // 2 can take, found 'a'"),
        ("3,5", {"value": "meta.v", "edges": [1]}, "bad_payload", "for its edges, found '3,5'"),
        (math.nan, {"value": "meta.v", "edges": [1]}, "bad_payload", "to be a number for its edges, found 'nan'"),
        (math.nan, "meta.v", "bad_payload", "found 'nan'"),
        ([{"a": 1}], "meta.v", "bad_payload", "text, a finite number or a list"),
        ("x" * 2000, "meta.v", "too_large", "short enough to name a bucket"),
    ],
)
def test_a_value_that_names_no_bucket_rejects_its_sample(value, bucket_by, reason, detail):
    (fault,) = outcomes([value], bucket_by)
    assert fault.reason == reason
    assert detail in fault.detail


@pytest.mark.parametrize(
    ("bucket_by", "message"),
    [
        ([], "at least 1 item"),
        (5, "give a value such as"),
        ({"edges": [1]}, "value: Field required"),
        ({"value": "a", "edge": [1]}, "Did you mean 'edges'"),
        ({"value": "a", "edges": []}, "at least 1 item"),
        ({"value": "a", "edges": [5, 5]}, "5 follows 5"),
        ({"value": "a", "edges": [1, math.inf]}, "finite"),
        ({"value": "a", "edges": [True]}, "valid number"),
    ],
)
def test_wrong_settings(bucket_by, message):
    with pytest.raises(ConfigError, match=rf"^output\.bucket_by.*{message}"):
        OutputSpec.of({"bucket_by": bucket_by}, "output")


def test_too_many_buckets_are_refused_by_one_worker_or_by_all_together():
    with pytest.raises(DataError, match="over 1,000 buckets"):
        bucketed([sample(str(n), n) for n in range(1001)], "meta.v")
    totals = [(f"{split}/[{n}]/0", (1, 1)) for n in range(1000) for split in ("train", "test")]
    Cutter(totals, Sizing(1))
    with pytest.raises(DataError, match="over 1,000 buckets"):
        Cutter([*totals, ("test/[1000]/0", (1, 1))], Sizing(1))


@pytest.mark.parametrize("seed", range(20))
def test_each_bucket_is_cut_as_a_dataset_of_its_own(seed):
    rng, values = random.Random(seed), [-1, 2, 2.5, 10, "a/0", "b", [1, 2]]
    positions = {rng.randrange(4) << CHUNK_SHIFT | rng.randrange(1 << 19) for _ in range(5 * seed + 1)}
    samples = [sample(str(at), rng.choice(values), at, rng.choice(["train", "test"])) for at in positions]
    sizes = {each.id: rng.randint(1, 50) for each in samples}
    sizing = rng.choice([Sizing(60), Sizing(1, 3), Sizing(1, None, 2)])
    ordering = Ordering(rng.choice([None, seed]), rng.choice([1, 7]))

    batch, specs = bucketed(samples, "meta.v")
    batch = batch.with_columns(order=ordering.sort_keys(batch), size=np.array(list(sizes.values())))
    ranges = ordering.ranges(batch.numbers("order"))
    cutter = Cutter(range_totals(batch, ranges), sizing)
    segments = [segment for number, own in batch.groups(ranges) for segment in cutter.cut(number, own)]
    stats = Stats()
    stats.counts["samples_written"] = len(samples)
    spec = OutputSpec(bucket_by=specs, pattern="{split}-{index}")
    plan = make_plan(stats, [segment.total for segment in segments], spec, {}, 0)
    held = defaultdict(list)
    for segment in sorted(segments, key=lambda segment: segment.rank):
        held[plan.numbers[segment.key]] += [own.id for own in segment.samples.to_samples()]

    samples.sort(key=lambda s: s.position if ordering.seed is None else seeded_hash(ordering.seed, s.id))
    expected = []
    for split in ("train", "test"):
        shards = defaultdict(list)
        for place, value in enumerate(values):
            ids = [s.id for s in samples if s.split == split and s.members[0].facts.value["v"] == value]
            for id, number in zip(ids, shard_numbers([sizes[id] for id in ids], sizing), strict=True):
                shards[place, number].append(id)
        expected += [(f"{split}-{n}", values[place], ids) for n, ((place, _), ids) in enumerate(shards.items())]
    assert [(shard.path, shard.bucket, held[n]) for n, shard in enumerate(plan.manifest.shards)] == expected


FRAMES = {f"{number:02d}": (2, 16, 4)[number % 3] for number in range(24)}
CLIPS = {f"{id}.clip.npy": npy(np.zeros((frames, 2), "float32")) for id, frames in FRAMES.items()}


def contents(output):
    """Each shard's entry in the manifest, with its samples."""
    samples = iter(open_dataset(output))
    return [(shard, [next(samples) for _ in range(shard["samples"])]) for shard in read_manifest(output)["shards"]]


@pytest.mark.parametrize("format", FORMATS)
def test_a_job_with_splits_and_a_shuffle(tmp_path, format):
    output = {"format": format, "bucket_by": "clip.shape[0]", "shard_samples": 3, "shuffle": 1}
    settings = {"output": output, "splits": {"train": 0.6, "test": 0.4}, "fields": {"clip": {"from": "clip.npy"}}}
    run_on(tmp_path, CLIPS, flags={"workers": 1}, **settings)
    ids = defaultdict(list)
    for shard, samples in contents(tmp_path / "out"):
        assert {len(own["clip"]) for own in samples} == {shard["bucket"]}
        assert len(ids[shard["split"], shard["bucket"]]) % 3 == 0  # Only a bucket's last shard is short.
        ids[shard["split"], shard["bucket"]] += [own["id"] for own in samples]
    assert list(ids) == [(split, frames) for split in ("train", "test") for frames in (2, 4, 16)]
    assert sorted(id for own in ids.values() for id in own) == list(FRAMES)
    assert all(own == sorted(own, key=lambda id: seeded_hash(1, id)) for own in ids.values())


@pytest.mark.slow
def test_a_dry_run_and_a_resume_agree_with_the_job(tmp_path, monkeypatch):
    output = tmp_path / "out"
    config = {
        "input": {"paths": write_tar(tmp_path / "in.tar", CLIPS)},
        "output": {"path": output, "num_shards": 2, "bucket_by": {"value": "clip.shape[0]", "edges": [4]}},
    }
    planned, manifest = run(config, dry_run=True), run(config)
    for each in (planned, manifest):
        found = [(shard["path"][-5], shard["bucket"], shard["samples"]) for shard in each["shards"]]
        assert found == [("0", "(-inf, 4)", 4), ("1", "(-inf, 4)", 4), ("2", "[4, inf)", 8), ("3", "[4, inf)", 8)]
    before, stamp = shard_bytes(output), (output / "train-000000.tar").stat().st_mtime_ns
    (output / "manifest.json").unlink()
    (output / "train-000002.tar").unlink()
    assert run(config)["shards"] == manifest["shards"]
    assert (shard_bytes(output), (output / "train-000000.tar").stat().st_mtime_ns) == (before, stamp)
    monkeypatch.chdir(output)  # Its local paths start there.
    assert run({**manifest["config"], "output": {**manifest["config"]["output"]}})["job"] == manifest["job"]


@pytest.mark.slow
def test_odd_values_survive_receipts_and_the_manifest(tmp_path):
    values = [False, 0, 10**30, "", "\udcff", [None]]
    members = {f"{n}.json": json.dumps({"v": value}) for n, value in enumerate(reversed(values))}
    settings = {"output": {"bucket_by": "json.v"}, "flags": {"workers": 1}}
    manifest = run_on(tmp_path, members, **settings)
    assert repr([shard["bucket"] for shard in manifest["shards"]]) == repr([*values[:4], "\\udcff", [None]])
    (tmp_path / "out/manifest.json").unlink()
    assert run_on(tmp_path, **settings)["shards"] == manifest["shards"]


@pytest.mark.slow
def test_python_values_in_a_pipeline_of_ones_own(tmp_path):
    values = [{"id": str(n), "x.npy": np.zeros(n % 2 + 1), "txt": "a" * (n // 4)} for n in range(8)]
    with beam.Pipeline("FnApiRunner") as pipeline:
        _ = pipeline | beam.Create(values) | WriteShards(tmp_path, bucket_by=["x.shape[0]", "len(txt)"])
    found = [(shard["bucket"], "".join(own["id"] for own in samples)) for shard, samples in contents(tmp_path)]
    assert found == [([1, 0], "02"), ([1, 1], "46"), ([2, 0], "13"), ([2, 1], "57")]


@pytest.mark.slow
def test_sources_as_buckets(tmp_path):
    sources = {name: {"input": {"paths": write_tar(tmp_path / f"{name}.tar", CLIPS)}} for name in ("web", "books")}
    manifest = run(
        {"sources": sources, "output": {"path": tmp_path / "out", "bucket_by": ["source", "clip.shape[0] > 2"]}}
    )
    found = [(*shard["bucket"], shard["samples"]) for shard in manifest["shards"]]
    assert found == [("books", False, 8), ("books", True, 16), ("web", False, 8), ("web", True, 16)]


def relabel(sample):
    if sample["id"] == "3":
        return {"txt": "no json"}
    return {"json": {"lang": "xx" if sample["id"] == "0" else sample["json"]["lang"]}, "words.json": [1, 2]}


@pytest.mark.slow
def test_buckets_are_those_of_the_values_that_a_map_gives(tmp_path):
    members = {f"{n}.json": json.dumps({"lang": lang}) for n, lang in enumerate(["en", "en", "de", "de"])}
    settings = {"splits": {"train": 1}, "split_by": "json.lang", "map": relabel, "max_rejected": 0.5}
    run_on(tmp_path, members, output={"bucket_by": ["json.lang", "len(words)"]}, **settings)
    found = [(shard["bucket"], [own["id"] for own in samples]) for shard, samples in contents(tmp_path / "out")]
    assert found == [(["de", 2], ["2"]), (["en", 2], ["1"]), (["xx", 2], ["0"])]
    assert rejects(tmp_path / "out")["3"]["reason"] == "missing_field"


@pytest.mark.slow
def test_one_bucket_gives_a_warning(tmp_path):
    manifest = run_on(tmp_path, CLIPS, output={"bucket_by": "clip.dtype"})
    assert manifest["warnings"] == ["output.bucket_by has no effect, since all samples are in the bucket 'float32'"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("bucket_by", "error", "message"),
    [
        ("id", DataError, "over 1,000 buckets"),
        ("len(text)", ConfigError, "Did you mean 'txt'"),
        ("len(", ConfigError, "output.bucket_by: .* does not parse"),
    ],
)
def test_a_refused_job_writes_nothing(tmp_path, bucket_by, error, message):
    with pytest.raises(error, match=message):
        run_on(tmp_path, {f"{n}.txt": "a" for n in range(1200)}, output={"bucket_by": bucket_by})
    assert not list(tmp_path.glob("out/[!.]*"))
