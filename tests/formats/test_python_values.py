"""`WriteShards` on dicts, `LoadSamples`, and the config's `map`."""

import io
import json

import apache_beam as beam
import numpy as np
import pytest
from apache_beam.testing.test_pipeline import TestPipeline as Pipeline
from apache_beam.testing.util import assert_that
from PIL import Image

from tarloom import DataError, open_dataset
from tarloom.pipeline.cli.commands.verify import main as verify
from tarloom.samples.values import Stager
from tarloom.storage.folder import Folder
from tarloom.transforms import ExplodeMembers, LoadSamples, ReadChunks, RegroupById, ValidateShapes, WriteShards
from tests.formats import support
from tests.formats.support import FORMATS, IDS, assert_same, fields_of, image_bytes, pixels, reshard, values_of
from tests.support import npy, read_manifest, rejects, written


def write_dicts(dicts, output, **settings):
    with Pipeline(runner="FnApiRunner") as pipeline:
        _ = pipeline | beam.Create(dicts) | WriteShards(output, **settings)


def reasons(output):
    return {id: reject["reason"] for id, reject in rejects(output).items()}


@pytest.mark.parametrize("format", FORMATS)
def test_dicts_are_written_in_the_order_of_their_ids(tmp_path, format):
    def values(n):
        plain = {"x": np.full((n + 1, 2), n, "f4"), "caption": f"number {n}", "label": n, "meta": {"n": [n]}}
        return plain | {"png": pixels(n, 2, 2, 3), "raw": b"\xff%d" % n, "weight": n / 2}

    ids = ["b", "a.1", 10, "c/d", 9, b"bytes", "/rooted"]
    dicts = [{"__key__" if n % 2 else "id": id, "absent": None} | values(n) for n, id in enumerate(ids)]
    bad = [{"id": "twin", "label": 1}, {"id": "twin", "label": 2}, {"id": "bright", "png": np.full((2, 2), 2.0)}]
    write_dicts(dicts + bad, tmp_path, format=format, num_shards=2, max_rejected=0.5)
    wanted = {id: values(n) for n, id in enumerate(["b", "a.1", "10", "c/d", "9", "bytes", "rooted"])}
    samples = list(open_dataset(tmp_path))
    assert [sample["id"] for sample in samples] == sorted(wanted)
    for sample in samples:
        assert_same(fields_of(sample), wanted[sample["id"]])
    assert reasons(tmp_path) == {"twin": "duplicate_field", "bright": "bad_payload"}
    assert read_manifest(tmp_path)["counts"]["samples_rejected"] == 3
    assert not list(tmp_path.rglob("*.bin"))  # The staged values are gone.
    verify(str(tmp_path), True, ())


@pytest.mark.parametrize("element", [7, {"x": 1}, {"id": "/", "x": 1}])
def test_an_element_without_an_id(tmp_path, element):
    with pytest.raises(DataError, match="dicts with an id or a __key__"):
        Stager(Folder(str(tmp_path)), frozenset()).add_values(element)


def test_load_samples(tmp_path_factory):
    config = support.mixed_config(tmp_path_factory.getbasetemp(), "unused")

    def check(samples):
        assert sorted(sample["__key__"] for sample in samples) == sorted(IDS)
        for sample in samples:
            values = values_of(sample["id"])
            assert_same(fields_of(sample), values | {"label": values["meta"]["label"]})  # Classes have no numbers yet.

    with Pipeline(runner="FnApiRunner") as pipeline:
        members = pipeline | ReadChunks(config["input"]["paths"]) | ExplodeMembers(**config["members"])
        samples, _ = members | RegroupById() | ValidateShapes(support.FIELDS)
        assert_that(samples | LoadSamples(), check)


JPEG = image_bytes(pixels(0, 8, 8, 3), "jpeg")
SPACED_JSON = b'{ "n" :  1 }'


def resize_and_recaption(sample):
    if sample["id"] == "raises":
        raise KeyError("no such thing")
    if sample["id"] == "changed":
        sample["jpg"] = Image.fromarray(sample["jpg"]).resize((4, 2))
        sample["txt"] = sample["txt"].upper()
        sample["json"]["n"] += 1
        sample["npy"] *= 2
        sample["width"] = 4
        del sample["bin"]
    sample.setdefault("txt", "no caption")
    return {"dropped": None, "text": "sample", "renamed": sample | {"id": ""}}.get(sample["id"], sample)


@pytest.mark.parametrize("format", FORMATS)
def test_map(tmp_path, format):
    own = {"jpg": JPEG, "txt": b"a cat", "json": SPACED_JSON, "npy": npy(np.ones(2, "f4")), "bin": b"\0"}
    ids = ["same", "changed", "raises", "dropped", "text", "renamed", "bare"]
    members = {f"{id}.{ext}": data for id in ids for ext, data in own.items() if (id, ext) != ("bare", "txt")}
    config = {"map": f"{__name__}:resize_and_recaption", "max_rejected": 0.5}
    output = reshard(tmp_path, members, config, format=format)

    same, changed, bare = open_dataset(output)
    assert changed.pop("jpg").shape == (2, 4, 3)
    assert_same(fields_of(changed), {"txt": "A CAT", "json": {"n": 2}, "npy": np.full(2, 2, "f4"), "width": 4})
    assert (same["txt"], bare["txt"]) == ("a cat", "no caption")
    stored = open_dataset(output, decode=False)[0]
    assert (stored["jpg"], stored["json"]) == (JPEG, SPACED_JSON)

    assert reasons(output) == dict.fromkeys(("raises", "text", "renamed"), "map_failed")
    assert rejects(output)["raises"]["detail"] == "KeyError: 'no such thing'"
    assert len(rejects(output)["raises"]["members"]) == 5
    manifest = read_manifest(output)
    fates = {"members_read": 34, "members_written": 14, "members_rejected": 15, "members_filtered": 5}
    samples = {"samples_written": 3, "samples_rejected": 3, "samples_filtered": 1}
    assert manifest["counts"] == fates | samples | {"members_skipped": 0}
    assert [manifest["fields"][name]["type"] for name in ("txt", "json", "npy")] == ["text", "json", "npy"]
    verify(str(output), True, ())


def touch_every_field(sample):
    sample["meta"]["seen"] = True
    return sample | {"prompt": sample["prompt"][:1], "label": sample["label"].upper(), "blob": b"not json", "n": 2}


def test_map_encodes_by_the_declared_type_whatever_the_extension(tmp_path):
    members = {"a.txt": npy(np.arange(3)), "a.jso": "{}", "a.name": "cat", "a.json": "", "a.dat": "1"}
    fields = {
        "prompt": {"from": "txt", "shape": [3]},
        "meta": {"from": "jso", "type": "json"},
        "label": {"from": "name", "type": "class"},
        "blob": {"from": "json", "type": "bytes"},
        "n": {"from": "dat", "type": "int"},
    }
    output = reshard(tmp_path, members, {"fields": fields, "map": touch_every_field})
    stored = written(output)
    assert np.load(io.BytesIO(stored.pop("a.prompt.txt"))).tolist() == [0]
    assert json.loads(stored.pop("a.meta.jso")) == {"seen": True}
    assert stored == {"a.label.cls": b"0", "a.blob.json": b"not json", "a.n.dat": b"2"}
    assert read_manifest(output)["fields"]["label"]["classes"] == ["CAT"]
    verify(str(output), True, ())


def halve(sample):
    return sample | {"png": sample["png"][::2, ::2]} if sample["id"] == "a" else sample


def test_map_before_layout_image(tmp_path):
    image = pixels(0, 4, 6, 3)
    members = dict.fromkeys(("a.png", "b.png"), image_bytes(image))
    a, b = open_dataset(reshard(tmp_path, members, {"map": halve}, format="tfrecord", layout="image"))
    assert_same({"a": a["png"], "b": b["png"]}, {"a": image[::2, ::2], "b": image})
