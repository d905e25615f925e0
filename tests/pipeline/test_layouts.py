"""Public datasets' layouts, each from a config alone."""

import gzip
import hashlib
import json
from collections import defaultdict

import pytest

from tarloom.pipeline import run
from tarloom.pipeline.config.file import load_config
from tests.pipeline.support import clip
from tests.support import expected, read_manifest, rejects, tar_bytes, write_tar, written

LAYOUTS = expected("datasets")


def row(sample, into="meta"):
    return json.loads(sample[f"{into}.json"])


def spaced(path, *columns, **more):
    return {"path": path, "columns": columns, "key": columns[0], **more}


# By the start of the layout's name: the config, and what must hold of every sample's id and members.
JOBS = {
    "webdataset/": ({}, None),
    "lhotse-shar/": (
        {
            "members": {"chunk_pattern": "{field}.*.tar"},
            "tables": [{"path": "cuts.000000.jsonl.gz", "key": "id"}],
        },
        lambda id, sample: row(sample)["id"] == id and "features.npy" in sample and "source_feats.npy" in sample,
    ),
    "torchdata/caltech101": ({"members": "regex"}, None),
    "tfds/imagenet2012": (
        {"members": {"pattern": "{label}.tar/{id}.{ext}"}, "input": {"nested": True}},
        lambda id, sample: id.startswith(sample["label.txt"].decode()),
    ),
    "tfds/libritts": (
        {
            "members": {"pattern": "**/{speaker}/{chapter}/{id}.wav"},
            "tables": [
                {"member": "**/*.trans.tsv", "columns": ["id", "text", "normalized"]},
                {"member": "*/speakers.tsv", "key": "READER", "match": "speaker", "into": "reader"},
            ],
        },
        lambda id, sample: row(sample)["id"] == id and row(sample, "reader")["READER"] == id[:2],
    ),
    "tfds/speech_commands": (
        {
            "members": "regex",
            "tables": [{"member": "{split}_list.txt", "columns": ["file"], "key": "file", "required": False}],
        },
        lambda id, sample: "meta.json" not in sample or row(sample)["file"] == f"{id}.wav",
    ),
    "tfds/tf_flowers": ({"members": {"pattern": "*/{label}/{id}.jpg"}}, lambda id, sample: sample["label.txt"]),
    "tfds/imdb_reviews": ({"members": "regex"}, None),
    "tfds/bigearthnet": ({"members": {"pattern": "*/{id}/{id}_{field}.{ext}"}}, None),
    "tfds/caltech_birds2011": (
        {
            "members": {"pattern": "*/images/{id}.jpg"},
            "tables": [
                spaced("images.txt", "number", "file", key="file", into="listed"),
                spaced("image_class_labels.txt", "number", "label", match="listed.number", into="labelled"),
                spaced("train_test_split.txt", "number", "is_train", match="listed.number"),
            ],
            "split_from": {"value": "meta.is_train", "mapping": {1: "train", 0: "test"}},
        },
        lambda id, sample: row(sample, "listed")["number"] == row(sample, "labelled")["number"],
    ),
    "tfds/open_images_v4": (
        {
            "members": {"pattern": "test/{id}.{ext}"},
            "tables": [
                {"path": f"validation-{name}.csv", "key": "ImageID", "into": name, "many": True, "required": False}
                for name in ("annotations-bbox", "human-labels")
            ],
        },
        lambda id, sample: {box["ImageID"] for box in json.loads(sample.get("annotations-bbox.json", "[]"))} <= {id},
    ),
    "tfds/places365_small": (
        {
            "members": {"pattern": "data_256/{id}.{ext}"},
            "tables": [spaced("places365_train_standard.txt", "file", "label")],
        },
        lambda id, sample: row(sample)["file"] == f"/{id}.jpg",
    ),
    "tfds/i_naturalist2017": (
        {"members": "regex", "tables": [{"path": "{split}2017.json", "rows": "images", "key": "file_name"}]},
        lambda id, sample: row(sample)["file_name"] == f"{id}.jpg",
    ),
    "torchgeo/xview2": ({"members": "regex"}, None),
    "torchgeo/substation": ({"members": {"pattern": "{field}/{id}.{ext}"}}, None),
    "torchgeo/sen12ms": ({"members": "regex"}, None),
    "torchgeo/bigearthnet-v2": (
        {
            "members": "regex",
            "input": {"join_parts": True},
            "tables": [{"path": "metadata.parquet", "key": "s1_name"}],
        },
        lambda id, sample: row(sample)["s1_name"] == id,
    ),
}
SPLITS = {"tfds/caltech_birds2011": {"train": 6, "test": 4}, "tfds/i_naturalist2017": {"train": 4, "val": 3}}


def samples_in(output):
    samples = defaultdict(dict)
    for name, data in written(output).items():
        folder, slash, last = name.rpartition("/")
        key, _, suffix = last.partition(".")
        samples[folder + slash + key.replace("%2E", ".")][suffix] = data
    return samples


def splits_in(output):
    return {shard["split"]: shard["samples"] for shard in read_manifest(output)["shards"]}


@pytest.mark.parametrize("name", LAYOUTS)
def test_corpus_layout(corpus, name, tmp_path):
    layout = LAYOUTS[name]
    start = max((start for start in JOBS if name.startswith(start)), key=len)
    settings, holds = JOBS[start]
    paths = [corpus / path for path in layout["chunks"]]
    tables = [
        table | {"path": paths[0].parent / table["path"]} if "path" in table else table
        for table in settings.get("tables", ())
    ]
    members = {"regex": layout["regex"]} if settings.get("members") == "regex" else settings.get("members", {})
    source = {"paths": paths, **settings.get("input", {})}
    if source.get("join_parts"):
        source["paths"] = [f"{str(paths[0])[:-2]}*"]

    run(settings | {"input": source, "members": members, "tables": tables, "output": {"path": tmp_path}})

    samples = samples_in(tmp_path)
    added = {f"{table.get('into', 'meta')}.json" for table in tables} | {"label.txt", "speaker.txt", "chapter.txt"}
    digests = (
        sorted(hashlib.sha256(data).hexdigest()[:16] for suffix, data in sample.items() if suffix not in added)
        for sample in samples.values()
    )
    assert sorted(digests) == layout["samples"]
    assert not rejects(tmp_path)
    assert holds is None or all(holds(id, sample) for id, sample in samples.items())
    assert all(table["samples_matched"] for table in read_manifest(tmp_path)["tables"])
    assert splits_in(tmp_path) == SPLITS.get(start, splits_in(tmp_path))


def run_shipped(name, source, output):
    run(load_config(name, [str(source)], str(output)))
    return samples_in(output)


def test_tempofunk(tmp_path):
    first, second = clip("a_1", folder="x_y/"), clip("007", frames=3)
    write_tar(tmp_path / "data/10.tar", [*second.items()][:1] + [*first.items()][2:])
    write_tar(tmp_path / "data/2.tar", [*first.items()][:2] + [*second.items()][1:])
    write_tar(tmp_path / "data/unlisted.tar", clip("never"))
    (tmp_path / "lists").mkdir()
    (tmp_path / "lists/chunk_list.json").write_text('[2, "10"]')

    samples = run_shipped("tempofunk", tmp_path, tmp_path / "out")

    assert list(samples) == ["a_1", "007"]
    names = ["prompt.npy", "vidmean.npy", "vidstd.npy", "metadata.json"]
    assert samples["007"] == dict(zip(names, second.values(), strict=True))
    assert list(samples["a_1"]) == sorted(names)


def test_webdataset(tmp_path):
    source = write_tar(tmp_path / "a.tar", {"1.jpg": "x", "2.jpg": "y", "1.cls": "3", "2.cls": "4"})
    assert run_shipped("webdataset", source, tmp_path / "out") == {
        "1": {"cls": b"3", "jpg": b"x"},
        "2": {"cls": b"4", "jpg": b"y"},
    }


def test_imagefolder(tmp_path):
    files = {f"top/{folder}/0.JPEG": folder for folder in ("train/dog", "train/cat", "val/dog")}
    (tmp_path / "top.tgz").write_bytes(
        gzip.compress(tar_bytes(files | {"top/noisy.csv": "", "top/val/dog/.DS_Store": ""}))
    )

    samples = run_shipped("imagefolder", tmp_path / "top.tgz", tmp_path / "out")

    assert samples["train/cat/0"] == {"cls": b"0", "image.jpeg": b"train/cat", "label.txt": b"cat"}
    assert samples["val/dog/0"] == {"cls": b"1", "image.jpeg": b"val/dog", "label.txt": b"dog"}
    assert splits_in(tmp_path / "out") == {"train": 2, "val": 1}


def test_imagefolder_makes_no_split_or_class_of_files_at_other_depths(tmp_path):
    names = ("ds/train/cat/0.jpg", "ds/train/cat/more/1.jpg", "ds/val/train/2.jpg", "ds/test/3.jpg")
    (tmp_path / "ds.tar").write_bytes(tar_bytes(dict.fromkeys(names, "")))

    samples = run_shipped("imagefolder", tmp_path / "ds.tar", tmp_path / "out")

    labels = {id: sample["label.txt"] for id, sample in samples.items()}
    assert labels == {"train/cat/0": b"cat", "train/cat/more/1": b"cat", "val/train/2": b"train"}
    assert splits_in(tmp_path / "out") == {"train": 2, "val": 1}


@pytest.mark.parametrize("place", ["inside", "beside", "beside the file"])
def test_fleurs(tmp_path, place):
    table = '7\t11.wav\t"Hi," she said.\thi she said\th i | s\t16000\tFEMALE\n'
    table += '8\t12.wav\tHe said "no\the said no\th e\t8\tMALE\n'
    members = {"dev/11.wav": "a", "dev/12.wav": "b"}
    chunk = write_tar(tmp_path / "en_us/audio/dev.tar", members | ({"dev.tsv": table} if place == "inside" else {}))
    if place != "inside":
        (tmp_path / "en_us" / ("dev.tsv" if place == "beside" else "audio/dev.tsv")).write_text(table)

    samples = run_shipped("fleurs", chunk if place == "beside the file" else tmp_path / "en_us", tmp_path / "out")

    assert row(samples["11"]) == {
        "number": 7,
        "file_name": "11.wav",
        "raw_transcription": '"Hi," she said.',
        "transcription": "hi she said",
        "characters": "h i | s",
        "num_samples": 16000,
        "gender": "FEMALE",
    }
    assert (samples["12"]["wav"], row(samples["12"])["raw_transcription"]) == (b"b", 'He said "no')
    assert splits_in(tmp_path / "out") == {"dev": 2}


def test_librispeech(tmp_path):
    members = {"LibriSpeech/README.TXT": "about"}
    for chapter in ("19-198", "26-495"):
        folder = f"LibriSpeech/dev-clean/{chapter.replace('-', '/')}"
        members[f"{folder}/{chapter}-0000.flac"] = chapter
        members[f"{folder}/{chapter}.trans.txt"] = f"{chapter}-0000 IT'S CHAPTER {chapter}\n"

    samples = run_shipped("librispeech", write_tar(tmp_path / "dev-clean.tar", members), tmp_path / "out")

    assert {id: (sample["flac"], row(sample)["text"]) for id, sample in samples.items()} == {
        "19-198-0000": (b"19-198", "IT'S CHAPTER 19-198"),
        "26-495-0000": (b"26-495", "IT'S CHAPTER 26-495"),
    }
    assert splits_in(tmp_path / "out") == {"dev-clean": 2}


def test_imagenet(corpus, tmp_path):
    samples = run_shipped("imagenet", corpus / "datasets/tfds/imagenet2012", tmp_path)

    classes = read_manifest(tmp_path)["fields"]["cls"]["classes"]
    assert (len(samples), len(classes)) == (100, 10)
    assert all(id.startswith(classes[int(sample["cls"])]) and sample["image.jpeg"] for id, sample in samples.items())
