"""Small datasets with known values, written once for all the tests that only read them."""

import gzip
import io
import json
import shutil

import numpy as np
import soundfile
from PIL import Image

from tarloom.pipeline import run
from tests.support import npy, write_tar

FORMATS = ("webdataset", "tfrecord", "parquet")
IDS = [f"s{number:02d}" if number % 5 else f"v1.{number}" for number in range(12)]
LABELS = ["ant", "bee", "cat"]
FIELDS = {
    "clip": {"dtype": "float16", "shape": ["T", 2, 3]},
    "times": {"dtype": "int32", "shape": ["T"]},
    "mask": {"dtype": "uint8", "shape": [2, 2], "required": False},
    "meta": {"type": "json"},
    "caption": {"type": "text", "required": False},
    "score": {"type": "int", "required": False},
    "label": {"type": "class", "from": "meta.label"},
    "photo": {"type": "image"},
    "sound": {"type": "audio"},
    "blob": {"type": "bytes"},
}
DTYPES = ["bool", "float16", "float32", "float64", *(f"{u}int{bits}" for u in ("", "u") for bits in (8, 16, 32, 64))]


def image_bytes(pixels, format="png"):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, format)
    return file.getvalue()


def pixels(seed, *shape):
    return np.random.default_rng(seed).integers(0, 256, shape, np.uint8)


def wav_bytes(frames):
    file = io.BytesIO()
    soundfile.write(file, np.zeros(frames, np.int16), 8000, format="wav")
    return file.getvalue()


def values_of(id):
    """The decoded fields of a sample in the mixed dataset. The optional ones are in every other sample."""
    number = IDS.index(id)
    frames = number % 4 + 1
    values = {
        "clip": np.arange(frames * 6, dtype=np.float16).reshape(frames, 2, 3) + number,
        "times": np.arange(frames, dtype=np.int32),
        "meta": {"frames": frames, "label": LABELS[-number % 3]},
        "label": -number % 3,
        "photo": pixels(number, 3, 4, 3),
        "sound": wav_bytes(8 * frames),
        "blob": bytes([number, 0, 255]),
    }
    optional = {"mask": pixels(number, 2, 2), "caption": f"café {number}", "score": (5 - number) * 2**40}
    return values | (optional if number % 2 else {})


def _mixed_members(id):
    encoders = {
        "clip.npy": npy,
        "times.npy.gz": lambda array: gzip.compress(npy(array), mtime=0),
        "mask.npy": npy,
        "meta.json": json.dumps,
        "caption.txt": str,
        "score.cls": str,
        "photo.png": image_bytes,
        "sound.wav": bytes,
        "blob.bin": bytes,
    }
    values, names = values_of(id), (name.split(".", 1) for name in encoders)
    return {f"{f}_{id}.{ext}": encoders[f"{f}.{ext}"](values[f]) for f, ext in names if f in values}


def mixed_config(folder, output, **settings):
    """A job with every type of field, dots in ids, two splits and one reject. Its input is put in `folder`."""
    if not (chunk := folder / "mixed.tar").exists():
        members = {name: data for id in IDS for name, data in _mixed_members(id).items()}
        write_tar(chunk, members | {"blob_alone.bin": b""})
    return {
        "input": {"paths": [str(chunk)]},
        "members": {"pattern": "{field}_{id}.{ext}"},
        "fields": FIELDS,
        "splits": {"train": 0.7, "validation": 0.3},
        "max_rejected": 0.1,
        "output": {"path": str(output), "shard_samples": 4, **settings},
    }


FIRST_DOT = {"members": {"pattern": "{id}.{field}"}}
"""For so few samples that `a.big.npy` may as well be the sample `a.big`."""


def odd_arrays(dtypes):
    """By field: arrays in every dtype, order and rank that a format might get wrong."""
    block = np.arange(24).reshape(2, 3, 4)
    arrays = {dtype: (block[0] % 7).astype(dtype) for dtype in dtypes}
    return arrays | {
        "fortran": np.asfortranarray(block.astype("f4")),
        "big": block.astype(">i4"),
        "big_fortran": np.asfortranarray(block.astype(">f8")),
        "scalar": np.array(2.5, ">f4"),
        "flag": np.array(True),
        "empty": np.zeros((0, 3), "f4"),
        "hollow": np.zeros((2, 0), "i2"),
        "vector": np.array([2**64 - 1, 0], "u8"),
        "rank4": block.reshape(1, 2, 3, 4),
        "rank5": block.reshape(1, 2, 3, 2, 2),
        "rank6": block.reshape(1, 2, 3, 2, 2, 1),
    }


def reshard(folder, members, config=(), **output):
    """Run a job on one chunk of `members`, and give its output folder."""
    chunk = write_tar(folder / "in.tar", members)
    run(
        {"input": {"paths": [str(chunk)]}, "output": {"path": str(folder / "out"), **output}, **dict(config)}, workers=1
    )
    return folder / "out"


_written = {}


def mixed_output(tmp_path_factory, format, compress=None):
    """The mixed dataset, with DALI's indexes where it can have them. Copy it before changing it."""
    if (format, compress) not in _written:
        output, has_index = tmp_path_factory.mktemp(format) / "out", not compress and format != "parquet"
        run(
            mixed_config(tmp_path_factory.getbasetemp(), output, format=format, compress=compress, dali_index=has_index)
        )
        _written[format, compress] = output
    return _written[format, compress]


def mixed_copy(tmp_path_factory, format, compress=None):
    return shutil.copytree(mixed_output(tmp_path_factory, format, compress), tmp_path_factory.mktemp("copy") / "out")


def assert_same(found, wanted):
    """Equal dicts, with arrays alike in dtype and shape too."""
    assert found.keys() == wanted.keys()
    for name, value in wanted.items():
        if isinstance(value, np.ndarray):
            native = value.astype(value.dtype.newbyteorder("="))
            other = np.asarray(found[name])
            np.testing.assert_array_equal(other.astype(other.dtype.newbyteorder("=")), native, name, strict=True)
        else:
            assert found[name] == value, name


def fields_of(sample):
    return {name: value for name, value in sample.items() if name not in ("id", "__key__")}
