"""The example that embeds captions, with the real model from the Hugging Face Hub."""

import sys

import numpy as np
import pytest

from tarloom import open_dataset
from tests.integration.harness import ROOT, call
from tests.support import write_tar

pytestmark = pytest.mark.integration

PAIRS = [
    ("a dog runs along the beach", "a puppy playing by the sea"),
    ("a bowl of tomato soup", "hot broth served for lunch"),
    ("an airplane takes off", "a jet leaving the runway"),
]


def test_captions_that_mean_the_same_are_nearest(tmp_path):
    captions = [caption for pair in PAIRS for caption in pair]
    members = {f"{n}.txt": caption for n, caption in enumerate(captions)}
    chunk = write_tar(tmp_path / "in.tar", members | {f"{n}.jpg": b"never decoded" for n in range(6)})

    call(sys.executable, ROOT / "examples/embed_captions.py", chunk, tmp_path / "out", HF_HUB_OFFLINE="0")

    samples = list(open_dataset(tmp_path / "out"))
    assert [(sample["txt"], sample["jpg"]) for sample in samples] == [(text, b"never decoded") for text in captions]
    vectors = np.stack([sample["embedding"] for sample in samples])
    assert (vectors.shape, vectors.dtype) == ((6, 384), np.float32)
    similarities = vectors @ vectors.T
    assert np.allclose(similarities.diagonal(), 1, atol=1e-5)
    assert (similarities - 2 * np.eye(6)).argmax(axis=1).tolist() == [1, 0, 3, 2, 5, 4]
