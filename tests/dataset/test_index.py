import json
import random
import shutil
import warnings
import zlib
from pathlib import Path

import numpy as np
import pytest

from tarloom import DataError, TarloomWarning, columns, get_info, open_dataset
from tarloom.batches import SampleBatch
from tarloom.dataset.index import DatasetIndex, PartReader, PartWriter, build_part
from tarloom.dataset.index import dataset as dataset_module
from tarloom.dataset.index.layout import GROUP
from tarloom.dataset.manifest import require_manifest
from tarloom.dataset.reader import folder_at
from tarloom.formats import format_for
from tarloom.formats.places import Form
from tarloom.model import Facts, FieldInfo, Member, Sample, Shard
from tarloom.pipeline import run
from tarloom.specs import OutputSpec
from tests.formats.support import FORMATS, IDS, assert_same, fields_of, mixed_copy, mixed_output, reshard, values_of
from tests.servers.jobs import files_in, job, local_job, reference, shards_of
from tests.support import read_manifest

OLD = Path(__file__).parent.parent / "formats/v1"


def index_of(output):
    folder = folder_at(output, None)
    manifest = require_manifest(folder)
    return DatasetIndex(folder, manifest, manifest.shards), manifest


def members_in(batches):
    """Each member's form, place and facts, by id and field."""
    return {
        (member.id, member.field): (form, member.offset, member.size, member.facts)
        for samples in batches
        for member, form in zip(samples.members.to_members(), samples.members["form"].to_pylist(), strict=True)
    }


def without_index(output):
    """Make a folder look as if an earlier release had written it."""
    manifest = read_manifest(output)
    parts = [shard.pop("sample_index")["path"] for shard in manifest["shards"]]
    manifest["files"] = [name for name in manifest["files"] if name not in parts]
    (output / "manifest.json").write_text(json.dumps(manifest))
    shutil.rmtree(output / ".index")
    shutil.rmtree(output / ".tarloom")
    return output


@pytest.mark.parametrize("format", FORMATS)
def test_the_index_tells_where_each_field_lies(tmp_path_factory, format):
    output = mixed_output(tmp_path_factory, format)
    (index, manifest), stored = index_of(output), open_dataset(output, decode=False)
    seen = []
    for number, shard in enumerate(manifest.shards):
        data = (output / shard.path).read_bytes()
        for (id, name), (form, offset, size, facts) in members_in(index.samples(number)).items():
            seen.append((id, name))
            cell, value = stored.get(id)[name], values_of(id)[name]
            if isinstance(value, np.ndarray):
                assert (facts.shape, facts.dtype) == (value.shape, value.dtype.name)
            if isinstance(value, int):
                assert facts.value == value
            assert form == {bytes: Form.PAYLOAD, np.ndarray: Form.ARRAY, int: Form.INT}[type(cell)]
            if form != Form.INT:
                assert size == len(bytes(cell.data if form == Form.ARRAY else cell))
                assert offset == -1 if format == "parquet" else data[offset : offset + size] == bytes(memoryview(cell))
    assert sorted(seen) == sorted((id, name) for id in IDS for name in values_of(id))


@pytest.mark.parametrize(("format", "compress"), [*((format, None) for format in FORMATS), ("tfrecord", "gz")])
def test_a_part_that_is_built_says_what_the_written_one_says(tmp_path_factory, format, compress):
    output = mixed_output(tmp_path_factory, format, compress)
    index, manifest = index_of(output)
    for number, shard in enumerate(manifest.shards):
        data = build_part(folder_at(output, None), manifest, shard)
        part = PartReader(lambda at, size, data=data: data[at : at + size], shard, manifest.fields)
        (built,), (written,) = part.samples(range(1)), index.samples(number)
        assert built.table == written.table
        assert members_in([built]) == members_in([written])


def random_samples(rng, count):
    def member(id, field):
        facts = Facts("npy", "int8", (rng.randrange(3),)) if field == "npy" else Facts("int", value=rng.randrange(9))
        return Member(id, field, field, rng.randrange(70_000), facts=facts)

    ids = [f"{'é' * rng.randrange(2)}{number}" for number in range(count)]
    return [Sample(id, [member(id, field) for field in rng.sample(["npy", "cls"], rng.randint(1, 2))]) for id in ids]


def test_a_part_is_the_same_however_its_samples_arrive():
    rng = random.Random(0)
    samples = random_samples(rng, 2 * GROUP + 5)
    fields = {"npy": FieldInfo("npy", True, ["npy"], 0, 0), "cls": FieldInfo("int", True, ["cls"], 0, 0)}
    batch, reordered = (
        SampleBatch.from_samples([Sample(s.id, s.members[::step]) for s in samples]) for step in (1, -1)
    )

    def part(batch, cuts):
        writer = PartWriter(format_for(OutputSpec()), fields)
        for start, stop in zip([0, *cuts], [*cuts, len(batch)], strict=True):
            writer.add(batch.slice(start, stop))
        return writer.finish("0")

    data = part(batch, [])
    assert data == part(reordered, [1, GROUP, 2 * GROUP]) == part(batch, sorted(rng.sample(range(1, len(batch)), 9)))
    reader = PartReader(lambda at, size: data[at : at + size], Shard("", "train", len(samples), 0, "0"), fields)
    found = members_in(reader.samples(range(3)))
    assert {key: each[2:] for key, each in found.items()} == {
        (member.id, member.field): (member.size, member.facts) for sample in samples for member in sample.members
    }


@pytest.mark.parametrize("format", FORMATS)
def test_get_reads_no_other_shard(tmp_path_factory, format):
    output = mixed_copy(tmp_path_factory, format)
    first, *others = read_manifest(output)["shards"]
    ids = [open_dataset(output)[row]["id"] for row in range(first["samples"])]
    for shard in others:
        (output / shard["path"]).unlink()
    dataset = open_dataset(output)
    for id in ids:
        assert_same(fields_of(dataset.get(id)), values_of(id))
    assert dataset.get("nobody") is None
    assert open_dataset(output, split="validation").get(ids[0]) is None
    with pytest.raises(TypeError, match="An id is a str"):
        dataset.get(0)


@pytest.mark.parametrize("max_sorted", [0, 100])
def test_ids_with_one_hash_are_told_apart(tmp_path, monkeypatch, max_sorted):
    monkeypatch.setattr(dataset_module, "_MAX_SORTED_IDS", max_sorted)
    assert zlib.crc32(b"plumless") == zlib.crc32(b"buckeroo") and zlib.crc32(b"codding") == zlib.crc32(b"gnu")
    dataset = open_dataset(reshard(tmp_path, {f"{id}.txt": id for id in ("plumless", "gnu", "buckeroo")}))
    assert [dataset.get(id)["txt"] for id in ("buckeroo", "plumless", "gnu")] == ["buckeroo", "plumless", "gnu"]
    assert dataset.get("codding") is None


@pytest.mark.parametrize("format", FORMATS)
def test_odd_ids_are_found_as_they_are_read(format):
    ids = ["a.b", "a%2Ec", "x//y", "./z", "/w", "../up", "caf\udce9", "é" * 80, "\\xe9", "d/e.f/g", " "]
    batch = SampleBatch.from_samples([Sample(id, [Member.holding(id, "bin", "bin", b"1", None)]) for id in ids])
    fields, format = {"bin": FieldInfo("bytes", False, ["bin"], 0, 0)}, format_for(OutputSpec(format=format))
    folder = folder_at(f"memory://odd-{format.name}", None)
    folder.publish("shard", lambda upload: format.write([batch], fields, upload))
    reader, places = format.open(folder.stat("shard"), fields), format.places(batch, fields)
    if format.has_spans:
        found = [reader.parse(folder.read("shard"), 0, *span)[0] for span in reader.spans()]
    else:
        found = reader.fetch(range(len(ids)), None).ids
    assert columns.to_texts(places.ids) == found
    assert places.spans.tolist() == [stop - start for start, stop in reader.spans()]


@pytest.mark.parametrize("format", ["webdataset", "tfrecord"])
def test_a_remote_sample_takes_one_request(tmp_path_factory, web, format):
    output = mixed_output(tmp_path_factory, format)
    dataset, shards = open_dataset(web.put_folder("out", output)), read_manifest(output)["shards"]
    before = len(web.proxy.seen(""))
    samples = [dataset[row] for row in range(len(dataset))]
    # A look-up asks for the file and for the manifest's stamp. Each shard needs one, and so does the index.
    assert len(web.proxy.seen("")) - before == 2 * (len(shards) + 1) + len(shards) + len(samples)
    assert len([request for request in web.proxy.seen("manifest.json") if not request.range]) == 1
    before = len(web.proxy.seen(""))
    assert [dataset[row]["id"] for row in (11, 0, 5)] == [samples[row]["id"] for row in (11, 0, 5)]
    assert len(web.proxy.seen("")) - before == 3
    assert [sample["id"] for sample in dataset] == [sample["id"] for sample in samples]
    assert len(web.proxy.seen("")) - before == 3 + len(shards)


@pytest.mark.slow
def test_a_remote_row_group_takes_one_request(tmp_path, web):
    members = {f"{id}.{ext}": bytes(200_000) for id in "abcdef" for ext in ("x", "y")}
    dataset = open_dataset(web.put_folder("out", reshard(tmp_path, members, format="parquet", shard_samples=1)))
    assert len(list(dataset)) == 6
    before = len(web.proxy.seen(""))
    assert [sample["y"] for sample in dataset] == [bytes(200_000)] * 6
    assert len(web.proxy.seen("")) - before == 6


def test_version_1_of_the_index_stays_readable(tmp_path):
    output = shutil.copytree(OLD / "indexed", tmp_path / "frozen")
    with warnings.catch_warnings(action="error"):
        assert open_dataset(output).get("b.1")["clip"].shape == (1, 1, 2)
        for shard in output.glob("*.tfrecords*"):
            shard.unlink()
        assert get_info(output, "id, clip.shape[0], label") == [
            ["b.1", "e", "007", "c/d", "a"],
            [1, 4, 3, 2, 0],
            ["odd", "even", "odd", "even", "even"],
        ]


@pytest.mark.parametrize("format", FORMATS)
def test_an_old_folder_gets_an_index_once_and_is_not_changed(tmp_path, monkeypatch, format):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    output = shutil.copytree(OLD / format, tmp_path / "old")
    files = set(output.rglob("*"))
    assert open_dataset(output).get("c/d")["clip"].shape == (2, 1, 2)
    assert set(output.rglob("*")) == files
    monkeypatch.setattr("tarloom.dataset.index.build.build_part", None)
    assert open_dataset(output).get("007")["label"] == 1


def test_an_old_folder_needs_no_writable_cache(tmp_path_factory, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    monkeypatch.setattr("tarloom.dataset.layer._MAX_SCANNED_SAMPLES", 0)
    dataset = open_dataset(without_index(mixed_copy(tmp_path_factory, "webdataset")))
    for id in IDS:
        assert_same(fields_of(dataset.get(id)), values_of(id))


@pytest.mark.parametrize("harm", ["flip", "cut", "delete", "swap"])
def test_a_bad_index_gives_a_warning_and_the_right_samples(tmp_path_factory, harm):
    output = mixed_copy(tmp_path_factory, "webdataset")
    first, second, *_ = (output / shard["sample_index"]["path"] for shard in read_manifest(output)["shards"])
    data = first.read_bytes()
    first.unlink()
    if harm != "delete":
        other = second.read_bytes().ljust(len(data))[: len(data)]
        first.write_bytes({"flip": data[:41] + b"\1" + data[42:], "cut": data[:-1], "swap": other}[harm])
    with pytest.warns(TarloomWarning, match="The index of .* --repair"):
        found = {sample["id"]: fields_of(sample) for sample in open_dataset(output)}
    for id in IDS:
        assert_same(found[id], values_of(id))


def test_a_shard_that_was_replaced_is_never_read_by_the_old_index(tmp_path):
    output = reshard(tmp_path, {"a.txt": "1", "b.txt": "2"}, shard_samples=1)
    shutil.copy(output / "train-000001.tar", output / "train-000000.tar")
    with pytest.raises(DataError, match="has 'b' where the index has another sample"):
        open_dataset(output)[0]


@pytest.mark.slow
@pytest.mark.parametrize("format", FORMATS)
def test_a_job_writes_the_same_index_to_a_bucket_as_to_a_disk(tmp_path, gcs, format):
    def parts(files):
        return {name: data for name, data in files.items() if name.startswith(".index/")}

    settings = {"format": format, "shuffle": 5, "num_shards": 2}
    run(job(gcs, gcs.url("out"), gcs.options, **settings), workers=1)
    assert parts(gcs.files("out")) == parts(reference(**settings)) != {}
    assert open_dataset(gcs.url("out"), storage_options=gcs.options).get("042")["txt"] == "sample 042"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Replaced files")  # It has no checksum of its report.
def test_an_old_folder_is_repaired_as_it_was(tmp_path):
    config, output = local_job(tmp_path), tmp_path / "out"
    run(config, workers=1)
    before = read_manifest(without_index(output))
    (output / "train-000001.tar").unlink()
    run(config, workers=1, repair=True)
    assert read_manifest(output) == before

    (output / "manifest.json").unlink()  # Nothing else tells that the shards which were kept are tarloom's.
    shards = shards_of(files_in(output))
    with pytest.raises(DataError, match="no record of writing"):
        run(config, workers=1)
    assert shards_of(files_in(output)) == shards
