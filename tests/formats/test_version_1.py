"""Format version 1 is frozen. The folders in v1/ were written once, and must never be written again."""

import gzip
import hashlib
import json
from pathlib import Path

import numpy as np
import pytest

from tarloom import open_dataset
from tarloom.pipeline.cli.commands.verify import main as verify
from tests.formats.support import FORMATS, assert_same, fields_of, reshard
from tests.support import npy

FROZEN = Path(__file__).parent / "v1"
ORDER = [("train", "b.1"), ("train", "e"), ("train", "007"), ("test", "c/d"), ("test", "a")]
SETTINGS = {
    "members": {"pattern": "{field}_{id}.{ext}"},
    "fields": {
        "clip": {"dtype": "int16", "shape": ["T", 1, 2]},
        "meta": {"type": "json", "required": False},
        "label": {"type": "class"},
    },
    "splits": {"train": 0.6, "test": 0.4},
    "max_rejected": 0.5,
}
IDS = ["a", "b.1", "c/d", "007", "e"]


def values_of(id):
    number = IDS.index(id)
    values = {"clip": np.full((number, 1, 2), -number, "i2"), "label": number % 2}
    return values | ({"meta": {"n": number}} if number % 2 else {})


def members():
    found = {"label_alone.txt": "even"}
    for id in IDS:
        values = values_of(id)
        found[f"clip_{id}.npy.gz"] = gzip.compress(npy(values["clip"]), mtime=0)
        found[f"label_{id}.txt"] = ("even", "odd")[values["label"]]
        found |= {f"meta_{id}.json": json.dumps(values["meta"])} if "meta" in values else {}
    return found


def order_of(output):
    dataset = open_dataset(output)
    return [(info["split"], info["id"]) for info in map(dataset.getinfo, range(len(dataset)))]


@pytest.mark.parametrize("format", FORMATS)
def test_old_folders_open_and_verify(format, capsys):
    assert order_of(FROZEN / format) == ORDER
    for sample in open_dataset(FROZEN / format):
        assert_same(fields_of(sample), values_of(sample["id"]))
    verify(str(FROZEN / format), True, ())
    assert capsys.readouterr().err == ""


def test_the_same_job_gives_the_same_splits_and_shuffle_today(tmp_path):
    assert order_of(reshard(tmp_path, members(), SETTINGS, shuffle=7)) == ORDER


def test_the_documented_hashes_give_that_order():
    def hashed(text):
        return int.from_bytes(hashlib.blake2b(text.encode(), digest_size=8).digest(), "big")

    is_test = {id: (hashed(f"split:{id}") >> 11) / 2**53 >= 0.6 for id in IDS}
    ordered = sorted(IDS, key=lambda id: (is_test[id], hashed(f"7:{id}")))
    assert [("test" if is_test[id] else "train", id) for id in ordered] == ORDER
