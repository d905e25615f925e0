"""Reads the train split of an output folder with each reader, and prints every sample's id and fields.

    python examples/read_output.py READER OUTPUT

READER is tarloom (any format), webdataset or wids (tar), datasets (tar, Parquet), or tensorflow (TFRecord).
"""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Samples = Iterator[tuple[str, dict[str, Any]]]


def with_tarloom(output: Path) -> Samples:
    import tarloom

    for sample in tarloom.open_dataset(output, split="train"):
        yield sample["id"], sample


def with_webdataset(output: Path) -> Samples:
    import webdataset

    shards = sorted(str(path) for path in output.glob("train-*.tar"))
    for sample in webdataset.WebDataset(shards, shardshuffle=False).decode("rgb8"):
        yield sample["__key__"], sample


def with_wids(output: Path) -> Samples:
    import wids

    index = output / "shardindex-train.json"  # Written if there are several splits.
    dataset = wids.ShardListDataset(str(index if index.exists() else output / "shardindex.json"), localname=str)
    for number in range(len(dataset)):
        sample = dataset[number]
        yield sample["__key__"], sample


def with_datasets(output: Path) -> Samples:
    import datasets

    for sample in datasets.load_dataset(str(output), split="train", streaming=True):
        yield sample.get("id") or sample["__key__"], sample


def with_tensorflow(output: Path) -> Samples:
    import tarloom.tensorflow

    for sample in tarloom.tensorflow.load(output, split="train"):
        yield sample["id"].numpy().decode(), sample


READERS = {
    "tarloom": with_tarloom,
    "webdataset": with_webdataset,
    "wids": with_wids,
    "datasets": with_datasets,
    "tensorflow": with_tensorflow,
}


def main(reader: str, output: str) -> None:
    for id, sample in READERS[reader](Path(output).absolute()):
        print(id, *sorted(name for name in sample if name != "id" and not name.startswith("__")))


if __name__ == "__main__":
    main(*sys.argv[1:])
