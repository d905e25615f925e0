"""Checks that a command's output holds its workload."""

import json
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq

import tarloom
from benchmarks.workloads import digest_of

Check = tuple[object, object]
"""What was found, and what is right."""


def _truth(workload: Path) -> dict[str, int]:
    return dict(json.loads((workload / "truth.json").read_text()))


def _members(folder: Path) -> Iterator[tuple[str, bytes]]:
    """Each id and payload. tarloom's reader is not used, and `tarfile` would take longer than the benchmarks."""
    for path in folder.rglob("*.tar"):
        with path.open("rb") as tar:
            while (header := tar.read(512))[0]:
                size = int(header[124:135], 8)
                payload = tar.read(size + -size % 512)[:size]
                if header[156:157] != b"x":
                    yield header.partition(b".")[0].rpartition(b"_")[2].decode(), payload


def same_tars(workload: Path, output: Path) -> Check:
    return sum(digest_of(*member) for member in _members(output)), _truth(workload)["digest"]


def filtered_tars(workload: Path, output: Path) -> Check:
    """For the filter `json.score >= 0.1`."""
    kept = {
        id
        for id, payload in _members(workload)
        if payload.startswith(b'{"key"') and json.loads(payload)["score"] >= 0.1
    }
    wanted = sum(digest_of(id, payload) for id, payload in _members(workload) if id in kept)
    return sum(digest_of(*member) for member in _members(output)), wanted


def same_values(workload: Path, output: Path) -> Check:
    digest = 0
    for sample in tarloom.open_dataset(output):
        for value in (value for field, value in sample.items() if field not in ("id", "__key__")):
            digest += digest_of(
                sample["id"], value.tobytes() if isinstance(value, np.ndarray) else json.dumps(value).encode()
            )
    return digest, _truth(workload)["digest"]


def all_records(workload: Path, output: Path) -> Check:
    count = 0
    for path in output.glob("*.tfrecords"):
        with path.open("rb") as file:
            while length := file.read(8):
                file.seek(int.from_bytes(length, "little") + 8, os.SEEK_CUR)
                count += 1
    return count, _truth(workload)["samples"]


def all_rows(workload: Path, output: Path) -> Check:
    return sum(pq.read_metadata(path).num_rows for path in output.glob("*.parquet")), _truth(workload)["samples"]


def all_written(workload: Path, output: Path) -> Check:
    return sum(1 for _ in _members(output)), 30_000 * len(list(workload.glob("data/*")))
