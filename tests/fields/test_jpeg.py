"""The fast path for JPEGs gives Pillow's pixels, and refuses what Pillow refuses."""

import io
import os
import random

import numpy as np
import pytest
from PIL import Image

from tarloom import DataError
from tarloom.fields.codec import decode_field

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "200"))


def random_jpeg(rng):
    shape = rng.randrange(1, 50), rng.randrange(1, 50), 3
    pixels = np.random.default_rng(rng.getrandbits(32)).integers(0, 256, shape, np.uint8)
    options = {"quality": rng.randrange(1, 101), "progressive": rng.random() < 0.3}
    options |= {"keep_rgb": True} if rng.random() < 0.1 else {"subsampling": rng.randrange(3)}
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


def test_whole_files_give_the_pixels_of_pillow():
    rng = random.Random(0)
    for _ in range(ROUNDS):
        data = random_jpeg(rng)
        found = decode_field("jpg", "image", data)
        assert found.flags.writeable
        assert np.array_equal(found, np.array(Image.open(io.BytesIO(data))))


def test_cut_files_are_refused():
    rng = random.Random(1)
    for _ in range(ROUNDS):
        data = random_jpeg(rng)
        with pytest.raises(DataError):
            decode_field("jpg", "image", data[: rng.randrange(len(data) - 12)])
