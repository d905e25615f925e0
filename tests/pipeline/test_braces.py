import pytest
from braceexpand import braceexpand

from tarloom.dataset.manifest import COUNTS, Manifest
from tarloom.model import Shard
from tarloom.pipeline.cli.summary import run_summary


def patterns_in_summary(names):
    shards = [Shard(name, "train", 1, 1) for name in names]
    manifest = Manifest(format_version=1, format="webdataset", counts=dict.fromkeys(COUNTS, 0), shards=shards)
    lines = run_summary(manifest, "out", "").splitlines()
    return [line.split(maxsplit=1)[1] for line in lines if line.startswith("  shards")]


@pytest.mark.parametrize(
    ("template", "numbers", "pattern"),
    [
        ("train-{:06d}.tar", range(12), "train-{000000..000011}.tar"),
        ("train-{:06d}.tar", [0], "train-000000.tar"),
        ("train.tfrecords-{:02d}-of-12", range(12), "train.tfrecords-{00..11}-of-12"),
        ("v2/{}.tar.bz2", range(11), "v2/{0..10}.tar.bz2"),
        ("{:03d}.tar", [0, 1, 3, 5, 6], "{{000..001}.tar,003.tar,{005..006}.tar}"),
        ("{:02d}.tar", range(102), "{{00..99}.tar,{100..101}.tar}"),
    ],
)
def test_the_summary_has_a_pattern_that_expands_to_the_shards(template, numbers, pattern):
    names = list(map(template.format, numbers))
    assert patterns_in_summary(names) == [f"out/{pattern}"]
    assert list(braceexpand(pattern)) == names


def test_a_pattern_of_many_runs_is_left_out():
    assert patterns_in_summary([f"{2 * number}.tar" for number in range(9)]) == ["the manifest lists those of train"]
