"""`where`, mixes and batches by budget."""

import itertools
import json
import shutil
from collections import Counter

import pytest

from tarloom import ConfigError, DataError, TarloomWarning, stream
from tests.formats.support import FORMATS, reshard
from tests.streaming.test_stream import ids

BUDGET = {"value": "json.seconds", "total": 30}


def records(count, prefix=""):
    return {f"{prefix}{n:03d}.json": json.dumps({"seconds": 1 + n % 13, "odd": n % 2 or "no"}) for n in range(count)}


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp
    return {format: reshard(folder(format), records(300), format=format, shard_samples=70) for format in FORMATS}


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    return reshard(tmp_path_factory.mktemp("small"), records(20, "s"), bucket_by="json.seconds > 5")


def assert_resumes(output, **options):
    order = list(stream(output, **options))
    for rank in range(3):
        own = stream(output, start=7, rank=rank, world_size=3, drop_last=False, **options)
        assert (len(own), list(own)) == (len(order[7 + rank :: 3]), order[7 + rank :: 3])


@pytest.mark.parametrize("format", FORMATS)
def test_where_gives_the_samples_for_which_it_holds(outputs, format):
    options = {"where": 'json.seconds > 9 and id >= "100"', "shuffle": 1}
    assert sorted(ids(stream(outputs[format], **options))) == [f"{n}" for n in range(100, 300) if n % 13 > 8]
    assert_resumes(outputs[format], **options)


def test_where_stops_at_a_doubt_and_warns_if_nothing_is_left(outputs):
    output = outputs["webdataset"]
    with pytest.raises(DataError, match="In the sample '000'"):
        stream(output, where="json.odd > 0")
    with pytest.raises(ConfigError, match=r"no sample has 'json\.secs'"):
        stream(output, where="json.secs > 0")
    for empty in ("", " "):
        with pytest.raises(ConfigError, match="where: The expression is empty"):
            stream(output, where=empty)
    for batch_size in (None, BUDGET):
        with pytest.warns(TarloomWarning, match="none gets any"):
            assert list(stream(output, where="json.seconds > 99", shuffle=1, batch_size=batch_size)) == []


@pytest.mark.parametrize("format", ["webdataset", "parquet"])
def test_a_mix_repeats_a_dataset_only_when_it_is_used_up(outputs, small, format):
    mix = {outputs[format]: 3, f"{small}@1": 1}
    epochs = [list(stream(mix, shuffle=1, epoch=epoch)) for epoch in range(5)]

    assert Counter(sample["__source__"] for sample in epochs[0]) == {str(outputs[format]): 240, f"{small}@1": 80}
    for name, count in ((str(outputs[format]), 300), (f"{small}@1", 20)):
        own = ids(sample for sample in itertools.chain(*epochs) if sample["__source__"] == name)
        passes = [tuple(own[at : at + count]) for at in range(0, len(own), count)]
        assert all(len(set(each)) == count for each in passes)
        assert len(set(passes)) == len(passes)
    assert_resumes(mix, shuffle=1, epoch=1, where="json.seconds > 2")
    assert_resumes(mix, shuffle=1, readers=3)


def test_the_order_of_a_mix_does_not_depend_on_its_names(outputs, small, tmp_path):
    first = stream({outputs["parquet"]: 1, f"{small}@1": 1}, shuffle=1)
    pinned = stream({outputs["parquet"]: 1, f"{small}@1": 1}, shuffle=1, version=first.version)
    moved = stream({f"{outputs['parquet']}@1": 1, shutil.copytree(small, tmp_path / "moved"): 1}, shuffle=1)
    assert ids(first) == ids(pinned) == ids(moved)


def test_a_batch_of_a_mix_with_buckets_has_one_dataset_and_one_bucket(outputs, small):
    batches = list(stream({outputs["webdataset"]: 1, small: 1}, shuffle=1, batch_size=4))
    assert all(len({sample["__source__"] for sample in batch}) == 1 for batch in batches)
    own = [batch for batch in batches if batch[0]["__source__"] == str(small)]
    assert all(len({sample["json"]["seconds"] > 5 for sample in batch}) == 1 for batch in own)
    assert abs(sum(map(len, own)) - 160) <= 4


def test_a_wrong_mix_fails_at_the_call(outputs, small):
    for mix, options, message in [
        ({}, {}, "at least one dataset"),
        ({small: 0}, {}, "must be a number over 0"),
        ({small: 1}, {"version": 1}, "each version follows its name"),
        ({small: 1, outputs["parquet"]: 1}, {"where": 'id < "s"'}, "has no sample to give"),
        ({small: 1, outputs["parquet"]: 1000}, {}, "no epoch would hold any of its samples"),
        ({small: 1, outputs["parquet"]: 100}, {"batch_size": 64}, "no epoch would hold any of its samples"),
    ]:
        with pytest.raises(ConfigError, match=message):
            stream(mix, **options)


@pytest.mark.parametrize("format", ["webdataset", "parquet"])
def test_batches_fill_a_budget(outputs, format):
    first, second = (list(stream(outputs[format], shuffle=1, epoch=epoch, batch_size=BUDGET)) for epoch in (0, 1))

    assert sorted(ids(itertools.chain(*first))) == [f"{n:03d}" for n in range(300)]
    totals = sorted(sum(sample["json"]["seconds"] for sample in batch) for batch in first)
    assert totals[1] > 30 - 13
    assert totals[-1] == 30
    assert len(first) == len(second)
    assert first != second
    assert_resumes(outputs[format], shuffle=1, batch_size=BUDGET, where="json.seconds > 2")


def test_a_sample_over_the_budget_is_alone_and_one_without_a_number_is_an_error(small):
    with pytest.warns(TarloomWarning, match="too small for 1 sample"):
        assert ["s012"] in map(ids, stream(small, batch_size=BUDGET | {"total": 12}))
    with pytest.raises(DataError, match=r"in the sample 's0..', json\.odd is .*no.*, and not a number"):
        stream(small, batch_size={"value": "json.odd", "total": 5})
