"""The inputs and jobs of the folders in `changed/`, which release 0.2.0 wrote and then changed.

A change to any input byte here makes those folders stand for other inputs.
"""

import json
import os
from pathlib import Path

import numpy as np

from tests.release.inputs import HERE
from tests.support import npy, tar_bytes

FORMATS = ("webdataset", "tfrecord", "parquet")
FOLDERS = ("plain", *FORMATS)
"""`plain` has had no change. Each other folder has had an append, a removal and added fields, in that order."""

CHUNKS = {"first": range(8), "second": range(8, 12), "third": range(12, 15)}
"""The numbers of the samples in each tar. The release has not read the third."""

REJECTED, REMOVED = "s05", ["s01", "s09"]


def split_of(number):
    return "test" if number % 4 == 3 else "train"


def values_of(number):
    """What a reader must give for a sample, with its array as a list."""
    array = np.arange(6, dtype="float32").reshape(2, 3) + number
    return {"txt": f"text {number} é", "json": {"n": number, "part": split_of(number)}, "npy": array.tolist()}


def caption_of(number):
    return f"caption {number}"


def _members(number):
    id, values = f"s{number:02d}", values_of(number)
    return {
        f"{id}.txt": values["txt"],
        f"{id}.json": "{" if id == REJECTED else json.dumps(values["json"]),
        f"{id}.npy": npy(np.array(values["npy"], "float32")),
    }


def write_inputs(folder: Path):
    """Write the tars and the table, with fixed times."""
    files = {
        f"{name}.tar": tar_bytes({member: data for n in numbers for member, data in _members(n).items()})
        for name, numbers in CHUNKS.items()
    }
    files["captions.csv"] = "".join(["id,caption\n", *(f"s{n:02d},{caption_of(n)}\n" for n in range(12))]).encode()
    (folder / "in").mkdir()
    for name, data in files.items():
        (folder / "in" / name).write_bytes(data)
        os.utime(folder / "in" / name, ns=(1_700_000_000_123_456_000,) * 2)


def job(name, *chunks):
    """The config that writes these chunks to the folder of that name."""
    return {
        "input": {"paths": [f"{HERE}/in/{chunk}.tar" for chunk in chunks]},
        "fields": {"txt": {"type": "text"}, "json": {"type": "json"}, "npy": {"dtype": "float32", "shape": [2, 3]}},
        "split_from": {"value": "json.part"},
        "max_rejected": 0.5,
        "output": {
            "path": f"{HERE}/changed/{name}",
            "format": name if name in FORMATS else "webdataset",
            "shard_samples": 4,
        },
    }


CAPTIONS = {
    "tables": [{"path": f"{HERE}/in/captions.csv", "into": "row", "write": False}],
    "fields": {"caption": {"from": "row.caption", "type": "text"}},
}
"""The config of the release's `add-fields`."""
