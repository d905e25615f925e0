"""The functions that the `map` benchmarks and their peers call."""

from typing import Any

import numpy as np
from PIL import Image

SIZE = 160, 120


def count_words(samples: list[dict[str, Any]]) -> list[dict[str, Any]]:
    if any("jpg" in sample for sample in samples):
        raise ValueError("a picture was fetched")
    return [sample | {"words": len(sample["txt"].split())} for sample in samples]


def resize(sample: dict[str, Any]) -> dict[str, Any]:
    return sample | {"jpg": np.asarray(Image.fromarray(sample["jpg"]).resize(SIZE))}
