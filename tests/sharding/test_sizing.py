"""The sizing rules and the promise of equal bytes hold in every format."""

import math

import pytest

from tarloom import open_dataset
from tarloom.formats import format_for
from tarloom.pipeline import run
from tarloom.specs import OutputSpec
from tests.formats.support import FORMATS, mixed_config, mixed_output, reshard
from tests.support import read_manifest

SIZES = [2000 + number * 7919 % 9000 for number in range(23)]
MEMBERS = {f"{number:02d}.bin": bytes(size) for number, size in enumerate(SIZES)}


@pytest.mark.parametrize("format", FORMATS)
def test_num_shards_with_a_shuffle(tmp_path, format):
    output = reshard(tmp_path, MEMBERS, format=format, num_shards=5, shuffle=7)
    assert sorted(shard["samples"] for shard in read_manifest(output)["shards"]) == [4, 4, 5, 5, 5]
    ids = [sample["id"] for sample in open_dataset(output)]
    assert ids != sorted(ids) == [name[:2] for name in MEMBERS]


@pytest.mark.parametrize("format", FORMATS)
def test_shard_samples_in_each_split(tmp_path_factory, format):
    shards = read_manifest(mixed_output(tmp_path_factory, format))["shards"]
    assert [(shard["split"], shard["samples"]) for shard in shards] == [
        ("train", 4),
        ("train", 1),
        ("validation", 4),
        ("validation", 3),
    ]


@pytest.mark.parametrize("format", FORMATS)
def test_shard_size_gives_even_cuts(tmp_path, format):
    output = reshard(tmp_path, MEMBERS, format=format, shard_size=40_000)
    shards, overhead = read_manifest(output)["shards"], {"webdataset": 1024, "tfrecord": 50, "parquet": 2}[format]
    assert math.ceil(sum(SIZES) / 40_000) <= len(shards) <= math.ceil((sum(SIZES) + 23 * overhead) / 40_000)
    sizes = [(output / shard["path"]).stat().st_size for shard in shards]
    assert max(abs(size - sum(sizes) / len(sizes)) for size in sizes) <= max(SIZES) + overhead


def test_default_sizes():
    sizes = [format_for(OutputSpec(format=format)).default_size for format in FORMATS]
    assert sizes == [500 * 10**6, 100 << 20, 500 * 10**6]


def files_of(output):
    manifest = read_manifest(output)
    names = [shard[key] for shard in manifest["shards"] for key in ("path", "index") if key in shard]
    names += [shard["sample_index"]["path"] for shard in manifest["shards"]]
    return {name: (output / name).read_bytes() for name in names + manifest["files"] if name != "report.html"}


@pytest.mark.parametrize(("format", "compress"), [("webdataset", "gz"), ("tfrecord", None), ("parquet", None)])
def test_a_second_run_gives_the_same_bytes(tmp_path_factory, format, compress):
    first = mixed_output(tmp_path_factory, format, compress)
    settings = {"format": format, "compress": compress, "dali_index": (first / "index").exists()}
    second = first.with_name(f"{first.name}-again")  # Rejects name their chunks by the path from the output.
    run(mixed_config(tmp_path_factory.getbasetemp(), second, **settings))
    assert files_of(second) == files_of(first)
