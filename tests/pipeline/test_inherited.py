"""What a job takes over from a dataset that it reads, and what it may not do to one."""

import shutil

import pytest

from tarloom import ConfigError, open_dataset
from tarloom.pipeline import run
from tarloom.pipeline.config import Config
from tarloom.pipeline.listing import Listing
from tests.pipeline.support import run_on, texts
from tests.support import shard_bytes, write_tar

SHARES = {"train": 0.8, "validation": 0.2}


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    folder = tmp_path_factory.mktemp("first")
    run_on(folder, texts(600), splits={"train": 0.8, "test": 0.2}, output={"bucket_by": "len(txt)"})
    return folder / "out"


def config_for(*paths, **keys):
    return Listing.of(Config.of({"input": {"paths": paths}, **keys})).config


def test_a_second_job_divides_train_and_keeps_the_buckets(first, tmp_path):
    manifest = run({"input": {"paths": first}, "splits": SHARES, "output": {"path": tmp_path}})
    old, new = ({sample["id"] for sample in open_dataset(each, split="test")} for each in (first, tmp_path))
    assert old == new and 70 < len(open_dataset(tmp_path, split="validation")) < 125
    assert {shard["bucket"] for shard in manifest["shards"]} == {6, 7, 8}
    assert config_for(tmp_path, splits=SHARES).split_seed == 2


def test_the_seed_is_new_only_where_the_hash_was_used(first):
    assert config_for(f"{first}/train-*.tar", splits=SHARES).split_seed == 1
    assert config_for(first, splits=SHARES, split_seed=7).split_seed == 7
    assert config_for(first.parent / "in", splits=SHARES).split_seed is None
    assert config_for(input={"paths": first, "ignore_splits": True}, splits=SHARES).split_seed is None


def test_buckets_are_kept_unless_the_job_says_otherwise(first):
    assert config_for(f"{first}/*.tar").output.bucket_values == ["len(txt)"]
    assert config_for(first, output={"bucket_by": "id[0]"}).output.bucket_values == ["id[0]"]
    assert config_for(first, output={"bucket_by": False}).output.bucket_by is None
    with pytest.raises(ConfigError, match=r"other inputs do not have the same.*output\.bucket_by"):
        config_for(first, first.parent / "in")
    with pytest.raises(ConfigError, match=r"has buckets by .*len\(txt\).*set it to false"):
        config_for(first, fields={"caption": {"from": "txt"}})


@pytest.mark.parametrize("pattern", ["data/*.tar", "**/*.tar", "*", ""])
def test_overwrite_deletes_no_shard_that_the_input_names(first, tmp_path, pattern):
    output = shutil.copytree(first, tmp_path / "data")
    write_tar(tmp_path / ("data/new.tar" if "data" in pattern else "new.tar"), {"new.txt": ""})
    with pytest.raises(ConfigError, match="would delete unread"):
        run({"input": {"paths": f"{tmp_path}/{pattern}"}, "output": {"path": output}}, overwrite=True)
    assert shard_bytes(output) == shard_bytes(first)


def test_the_same_command_runs_again_on_its_own_output(tmp_path):
    write_tar(tmp_path / "a.tar", texts(3))
    config = {"input": {"paths": f"{tmp_path}/*.tar"}, "output": {"path": tmp_path}}
    assert run(config) == run(config, overwrite=True)


@pytest.mark.parametrize(
    ("source", "members", "key"),
    [({"nested": True}, {}, "input.nested"), ({"id_column": "a"}, {}, "input.id_column")]
    + [({}, {key: "{id}.{ext}"}, f"members.{key}") for key in ("pattern", "chunk_pattern")],
)
def test_settings_that_cannot_act_are_refused(first, source, members, key):
    with pytest.raises(ConfigError, match=key):
        config_for(input={"paths": first, "format": "dataset", **source}, members=members)
