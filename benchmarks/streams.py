"""Reads a dataset once as a trainer would, on one core and without decoding.

python -m benchmarks.streams tarloom|webdataset disk|server DATASET OUTPUT

Each reader imports only what it uses, since its start is timed too.
"""

import json
import os
import subprocess
import sys
from collections.abc import Iterable
from pathlib import Path
from typing import Any

Samples = Iterable[dict[str, Any]]


def _tarloom(location: str, _: list[str]) -> Samples:
    import tarloom

    return tarloom.stream(location, shuffle=7, decode=False)


def _webdataset(location: str, shards: list[str]) -> Samples:
    import webdataset

    urls = [f"{location}/{shard}" for shard in shards]
    samples: Samples = webdataset.WebDataset(urls, shardshuffle=len(urls), seed=7).shuffle(1000)
    return samples


def _read(reader: str, location: str, dataset: Path, output: Path) -> None:
    if sys.platform == "linux":
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    shards = [shard["path"] for shard in json.loads((dataset / "manifest.json").read_text())["shards"]]
    keys, size = set(), 0
    for sample in {"tarloom": _tarloom, "webdataset": _webdataset}[reader](location, shards):
        keys.add(sample["__key__"])
        size += sum(len(value) for value in sample.values() if type(value) is bytes)
    output.mkdir(parents=True)
    (output / "read.json").write_text(json.dumps({"samples": len(keys), "bytes": size}))


def main(reader: str, location: str, dataset: str, output: str) -> None:
    if location == "server":
        from benchmarks.requests import serving

        # In another process than the reader, whose core it does not share.
        with serving(Path(dataset)) as server:
            subprocess.run(
                [sys.executable, "-m", "benchmarks.streams", reader, server.url, dataset, output], check=True
            )
    else:
        _read(reader, dataset if location == "disk" else location, Path(dataset), Path(output))


if __name__ == "__main__":
    main(*sys.argv[1:])
