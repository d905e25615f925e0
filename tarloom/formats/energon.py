"""The files that Megatron-Energon needs beside tar shards, and that `energon prepare` would make by reading them."""

import json
from collections.abc import Iterable, Sequence

import numpy as np

from tarloom.formats.card import by_split
from tarloom.model import Shard

SETTINGS = ".nv-meta/dataset.yaml"
_DATASET = b"__module__: megatron.energon\n__class__: CrudeWebdataset\n"


def offsets_path(shard_path: str) -> str:
    return f"{shard_path}.idx"


def offsets_bytes(spans: Iterable[tuple[int, int]]) -> bytes:
    """Return a shard's index: where each sample starts, then where the last one stops."""
    return np.array([0, *(stop for _, stop in spans)], "<u8").tobytes()


def metadata_files(shards: Sequence[Shard]) -> dict[str, bytes]:
    """Return the files of `.nv-meta`, if the shards have Energon's indexes."""
    if not any(shard.energon_index for shard in shards):
        return {}
    splits = {split: [shard.path for shard in own] for split, own in by_split(shards).items()}
    if "validation" in splits and "val" not in splits:  # The name that Energon's validation loaders ask for.
        splits["val"] = splits["validation"]
    return {
        ".nv-meta/.info.json": _json({"shard_counts": {shard.path: shard.samples for shard in shards}}),
        ".nv-meta/split.yaml": _json({"split_parts": splits, "exclude": []}),
        SETTINGS: _DATASET,
    }


def _json(document: object) -> bytes:
    """JSON is YAML too, and its bytes do not vary with a library's version."""
    return json.dumps(document, indent=1, ensure_ascii=False).encode() + b"\n"
