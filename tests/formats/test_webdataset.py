"""Tar output, as webdataset, wids and Hugging Face `datasets` read it, and the indexes beside it."""

import json
import sys
import tarfile

import numpy as np
import pytest
import webdataset

from tarloom import open_dataset
from tests.formats.support import IDS, LABELS, image_bytes, mixed_output, pixels, reshard, values_of
from tests.support import npy, read_manifest, read_tar

KEYS = [f"{number:03d}" for number in range(14)]
UNZSTD = 'import sys, zstandard; sys.stdout.buffer.write(zstandard.open(sys.argv[1], "rb").read())'


def even_members():
    encoders = {"cls": str, "json": lambda n: json.dumps({"n": n}), "png": lambda n: image_bytes(pixels(n, 2, 3, 3))}
    encoders["v.npy"] = lambda n: npy(np.full(2, n))
    return {f"{key}.{suffix}": encode(int(key)) for key in KEYS for suffix, encode in encoders.items()}


def assert_even_samples(samples, dot=""):
    assert [sample["__key__"] for sample in samples] == KEYS
    for n, sample in enumerate(samples):
        assert (sample[f"{dot}cls"], sample[f"{dot}json"], list(sample[f"{dot}v.npy"])) == (n, {"n": n}, [n, n])
        np.testing.assert_array_equal(sample[f"{dot}png"], pixels(n, 2, 3, 3))


@pytest.fixture(scope="module")
def even(tmp_path_factory):
    return reshard(tmp_path_factory.mktemp("even"), even_members(), num_shards=2)


@pytest.mark.parametrize("compress", [None, "gz", "bz2", "xz", "zst"])
def test_each_compression_in_each_reader(even, tmp_path, load_dataset, compress):
    output = reshard(tmp_path, even_members(), num_shards=2, compress=compress) if compress else even
    paths = [output / f"train-00000{number}.tar{f'.{compress}' if compress else ''}" for number in range(2)]
    urls = [f"pipe:{sys.executable} -c '{UNZSTD}' {path}" if compress == "zst" else str(path) for path in paths]
    assert_even_samples(list(webdataset.WebDataset(urls, shardshuffle=False).decode("rgb8")))
    assert_even_samples(list(open_dataset(output)))
    warnings = read_manifest(output)["warnings"]
    if compress == "zst":
        assert "datasets cannot read zst shards" in warnings[-1]
    else:
        assert_even_samples(list(load_dataset(output, split="train", streaming=compress != "gz")))
    assert ("wids and DALI cannot read compressed shards" in warnings) == bool(compress)
    assert len(warnings) == {None: 0, "zst": 2}.get(compress, 1)


def test_wids(even, wids, tmp_path):
    dataset = wids.ShardListDataset(str(even / "shardindex.json"), cache_dir=str(tmp_path))
    assert_even_samples([dataset[number] for number in range(len(dataset))], dot=".")


def test_splits_in_the_card(tmp_path, load_dataset):
    output = reshard(tmp_path, even_members(), {"splits": {"train": 0.5, "val": 0.5}}, pattern="{split}/{index}.tar")
    found = {split: list(dataset["__key__"]) for split, dataset in load_dataset(output).items()}
    assert found == {
        split: [sample["id"] for sample in open_dataset(output, split=split)] for split in ("train", "val")
    }
    assert json.loads((output / "val/sizes.json").read_text()) == {"0.tar": len(found["val"])}


def test_indexes_count_what_the_shards_hold(tmp_path_factory, wids, tmp_path):
    output = mixed_output(tmp_path_factory, "webdataset")
    keys = {path.name: {name.partition(".")[0] for name in read_tar(path)} for path in output.glob("*.tar")}
    assert json.loads((output / "sizes.json").read_text()) == {name: len(own) for name, own in keys.items()}
    for index, start in (("shardindex.json", ""), ("shardindex-validation.json", "validation")):
        dataset = wids.ShardListDataset(str(output / index), cache_dir=str(tmp_path), transformations=[])
        wanted = [key for name, own in keys.items() if name.startswith(start) for key in own]
        assert sorted(dataset[number]["__key__"] for number in range(len(dataset))) == sorted(wanted)


def test_a_class_is_cls_text(tmp_path_factory):
    output = mixed_output(tmp_path_factory, "webdataset")
    samples = webdataset.WebDataset([str(path) for path in output.glob("*.tar")], shardshuffle=False)
    found = {sample["__key__"]: sample["label.cls"] for sample in samples}
    assert found == {id.replace(".", "%2E"): b"%d" % values_of(id)["label"] for id in IDS}
    assert read_manifest(output)["fields"]["label"]["classes"] == LABELS


def test_dali_index_equals_the_one_that_dali_made(corpus, tmp_path):
    """The corpus has the index but not its tar, so a tar with those names and sizes stands in."""
    wanted = (corpus / "datasets/dali-idx/v1.2.idx").read_text()
    words = wanted.split()[2:]
    members = {name: bytes(int(size)) for size, name in zip(words[2::4], words[3::4], strict=True)}
    output = reshard(tmp_path, members, dali_index=True)
    assert (output / "index/train-000000.idx").read_text() == wanted


def test_reader_warnings(tmp_path):
    names = ["plain.txt", "plain.cls", f"{'n' * 100}.txt", "é.txt", "__meta__/a.txt", "d/__b.txt", "c d.txt"]
    output = reshard(tmp_path, dict.fromkeys(names, "1"), dali_index=True)
    warnings = read_manifest(output)["warnings"]
    wanted = [("wids and DALI", "é.txt"), ("webdataset and Energon", "__meta__/a.txt"), ("DALI's index", "c d.txt")]
    wanted += [("Hugging Face datasets skips", "d/__b.txt"), ("Hugging Face datasets refuses", "'cls'")]
    assert len(warnings) == len(wanted)
    assert all(any(reader in warning and name in warning for warning in warnings) for reader, name in wanted)
    keys = [sample["__key__"] for sample in webdataset.WebDataset(str(output / "train-000000.tar"), shardshuffle=False)]
    assert keys == ["plain", "n" * 100, "é", "d/__b", "c d"]

    index = (output / "index/train-000000.idx").read_text()
    with tarfile.open(output / "train-000000.tar") as tar:  # Offsets lie past the PAX headers.
        assert all(f"{member.name[-3:]} {member.offset_data} 1 {member.name}" in index for member in tar)
