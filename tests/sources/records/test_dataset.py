import json
import random
import shutil
import warnings

import pytest

from tarloom import open_dataset
from tarloom.errors import ConfigError, DataError, StorageError
from tarloom.pipeline import run
from tarloom.sources.chunks import list_chunks
from tarloom.specs import InputSpec
from tests.formats import test_version_1 as version_1
from tests.formats.support import (
    FORMATS,
    LABELS,
    assert_same,
    fields_of,
    image_bytes,
    mixed_copy,
    mixed_output,
    pixels,
    reshard,
    values_of,
)
from tests.sources.records.support import scan
from tests.support import npy, read_manifest, shard_bytes, write_tar


def convert(source, output, config=(), **settings):
    run({"input": {"paths": str(source)}, "output": {"path": str(output), **settings}, **dict(config)}, workers=1)
    return output


def order_in(found):
    return list(dict.fromkeys((member.groups["split"], member.id) for member in found.members))


@pytest.mark.parametrize("format", FORMATS)
def test_a_dataset_gives_its_samples_in_order(tmp_path, tmp_path_factory, format):
    output = mixed_output(tmp_path_factory, format)
    found = scan(tmp_path, output)
    assert order_in(found) == version_1.order_of(output) and not found.stats.notes
    for id, sample in found.samples.items():
        assert_same(sample, values_of(id) | {"label": LABELS[values_of(id)["label"]]})
    types = {name: field["type"] for name, field in read_manifest(output)["fields"].items()}
    assert {(member.field, member.facts.type) for member in found.members} == set(types.items())


@pytest.mark.parametrize("format", FORMATS)
def test_folders_of_the_first_release(tmp_path, format):
    before = sorted((version_1.FROZEN / format).rglob("*"))
    found = scan(tmp_path, version_1.FROZEN / format)
    assert order_in(found) == version_1.ORDER and sorted((version_1.FROZEN / format).rglob("*")) == before
    for id, sample in found.samples.items():
        wanted = version_1.values_of(id)
        assert_same(sample, wanted | {"label": ("even", "odd")[wanted["label"]]})


@pytest.mark.parametrize("format", FORMATS)
def test_a_field_answers_to_its_name_in_a_tar(tmp_path, tmp_path_factory, format):
    fields = {"video": {"from": "clip.npy"}, "times": {}, "label.cls": {"type": "int"}}
    found = scan(tmp_path, mixed_output(tmp_path_factory, format), fields)
    values = values_of("s01")
    assert_same(found.samples["s01"], {"video": values["clip"], "times": values["times"], "label.cls": values["label"]})


def test_a_plain_rerun_keeps_splits_and_bytes(tmp_path, tmp_path_factory):
    first = mixed_output(tmp_path_factory, "webdataset")
    again = convert(first, tmp_path / "again", shard_samples=4)
    assert shard_bytes(again) == shard_bytes(first)
    assert list(read_manifest(again)["fields"]) == list(read_manifest(first)["fields"])


def test_ids_splits_and_classes_under_a_config(tmp_path):
    (tmp_path / "drop.txt").write_text("b.1\n")
    config = {"drop_ids": str(tmp_path / "drop.txt"), "filter": "label == 'odd'", "splits": {"all": 1}}
    with warnings.catch_warnings(action="ignore"):
        output = convert(version_1.FROZEN / "webdataset", tmp_path / "out", config, format="parquet")
    assert version_1.order_of(output) == [("all", "007")]
    assert read_manifest(output)["fields"]["label"]["classes"] == ["even", "odd"]
    assert open_dataset(output)[0]["label"] == 1


@pytest.mark.parametrize("format", FORMATS)
def test_shards_that_are_not_those_of_the_manifest(tmp_path, tmp_path_factory, format):
    output = mixed_copy(tmp_path_factory, format)
    first, *_, last = (output / shard["path"] for shard in read_manifest(output)["shards"])
    first.write_bytes(first.read_bytes()[:-2000])
    assert [note.chunk for note in scan(tmp_path, output).stats.notes] == [str(first)]
    shutil.copy(last, first)
    assert "the manifest says" in scan(tmp_path, output).damage[0]
    first.unlink()
    with pytest.raises(StorageError, match=f"lacks 1 shard:\n  {first.name}"):
        scan(tmp_path, output)


def test_other_manifests_and_other_files(tmp_path):
    folder = write_tar(tmp_path / "in/a.tar", {"a.txt": "a"}).parent
    (folder / "manifest.json").write_text('{"shards": 1}')
    assert scan(tmp_path, folder).samples == {"a": {"txt": "a"}}
    shutil.copytree(version_1.FROZEN / "parquet", folder, dirs_exist_ok=True)
    with pytest.raises(DataError, match=r"does not list 'a\.tar'.*input\.format"):
        scan(tmp_path, folder)
    assert len(list_chunks(InputSpec.of({"paths": [folder], "format": "dataset"}))) == 2
    (folder / "manifest.json").write_bytes((folder / "manifest.json").read_bytes()[:300])
    with pytest.raises(DataError, match="not a tarloom manifest"):
        scan(tmp_path, folder)


def test_a_dataset_is_not_its_own_output(tmp_path):
    folder = shutil.copytree(version_1.FROZEN / "parquet", tmp_path / "in")
    with pytest.raises(ConfigError, match="both an input folder and the output"):
        convert(folder, folder)


@pytest.mark.parametrize("format", FORMATS)
def test_shards_as_files_keep_their_splits(format):
    for pattern, splits in (("t*", ["test", "train"]), ("test*", ["test"])):
        chunks = list_chunks(InputSpec.of({"paths": [version_1.FROZEN / format / pattern]}))
        assert [chunk.split for chunk in chunks] == splits


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["image", "video"])
def test_layouts_come_back_as_arrays(tmp_path, layout):
    array = pixels(0, 2, 3, 3) if layout == "image" else pixels(0, 2, 2, 3, 3)
    members = {"a.png": image_bytes(array)} if layout == "image" else {"a.clip.npy": npy(array)}
    first = reshard(tmp_path, members | {"a.txt": "t"}, format="tfrecord", layout=layout)
    assert_same(fields_of(open_dataset(convert(first, tmp_path / "tars"))[0]), fields_of(open_dataset(first)[0]))
    assert shard_bytes(convert(tmp_path / "tars", tmp_path / "back", format="tfrecord", layout=layout)) == shard_bytes(
        first
    )


def random_job(rng):
    """Return the members of a tar, and the config that makes a dataset of them."""
    stems = ["v1.2", "a/b.c/d", "é", "007", "back\\x80", "\udcff", "x" * 120, "UPPER", "a b", "1e5", "__k", "p%q"]
    dtype, rank = rng.choice(["bool", "u1", "i2", "f2", "f8", "u8"]), rng.randrange(4)
    makers = {
        "array": lambda n: ("npy", npy(pixels(n, *[n % 3 + 1, 2, 3][:rank]).astype(dtype))),
        "meta": lambda n: ("json", json.dumps({"n": n})),
        "caption": lambda n: ("txt", "é" * n),
        "number": lambda n: ("cls", str((n - 3) * 2**40)),
        "photo": lambda n: (ext := ("png", "jpeg")[n % 2], image_bytes(pixels(n, 2, 2, 3), ext)),
        "blob": lambda n: ("dat", npy([n])[: n * 10]),
    }
    types = {"array": "npy", "meta": "json", "caption": "text", "number": "int", "photo": "image", "blob": "bytes"}
    names, members = rng.sample(list(makers), rng.randint(2, len(makers))), {}
    for n, id in enumerate(rng.sample(stems, rng.randint(5, len(stems)))):
        members[f"label_{id}.txt"] = rng.choice(["10", "9", "b", "A"])
        for name in names:
            if not n or rng.random() < 0.8:
                ext, payload = makers[name](n)
                members[f"{name}_{id}.{ext}"] = payload
    fields = {name: {"required": False, "type": rng.choice([types[name], None])} for name in names}
    fields["label"] = {"type": "class", "classes": ["unused", "b", "10", "A", "9"]}
    rule = r"(?P<field>[a-z]+)_(?P<id>.*)\.(?P<ext>\w+)"
    return members, {"members": {"regex": rule}, "fields": fields, "splits": {"train": 0.5, "a.b": 0.2, "test": 0.3}}


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(8))
def test_any_chain_of_conversions_keeps_the_dataset(tmp_path, seed):
    rng = random.Random(seed)
    first = source = reshard(tmp_path, *random_job(rng), shard_samples=3, shuffle=seed)
    wanted = read_manifest(first)["fields"]
    for step, format in enumerate([*rng.choices(FORMATS, k=3), "webdataset"]):
        settings = {"format": format, "compress": rng.choice([None, "gz"]), "shard_samples": rng.randint(1, 6)}
        source = convert(source, tmp_path / str(step), **settings)
        fields = read_manifest(source)["fields"]
        assert list(fields) == list(wanted)
        for name, field in wanted.items():
            keys = ("type", "extensions", "samples", *(("dtype", "shape", "classes") if field["checked"] else ()))
            assert [fields[name].get(key) for key in keys] == [field.get(key) for key in keys], (name, format)
    assert version_1.order_of(source) == version_1.order_of(first)
    assert list(open_dataset(source, decode=False)) == list(open_dataset(first, decode=False))
