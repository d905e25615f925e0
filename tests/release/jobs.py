"""The pinned jobs, written against the public API alone, and what is recorded of each."""

import hashlib
import json
from pathlib import Path

import apache_beam as beam
import numpy as np

from tarloom import transforms as t
from tarloom.pipeline import run
from tests.release.inputs import HERE


def _job(folder, output=None, source=None, **config):
    paths = folder if folder.startswith("/") else f"pinned://{folder}"
    return {"input": {"paths": [paths], **(source or {})}, "output": output or {}, **config}


_TYPED = {
    "track": {"from": "npy", "dtype": "float32", "shape": ["T", 2, 3]},
    "meta": {"from": "json", "type": "json"},
    "txt": {"type": "text"},
    "cls": {"type": "int"},
}
_TABLES = [
    {"path": "pinned://side/rows.csv", "into": "row", "types": {"weight": "float"}},
    {"path": "pinned://side/notes.jsonl", "key": "of", "into": "notes", "many": True, "required": False},
    {"path": "pinned://side/users.json", "match": "json.uid", "into": "user"},
]
_LABELLED = {"image": {"from": "ppm", "type": "image"}, "cls": {"from": "label", "type": "class"}}
_STRICT = {"npy": {"dtype": "float32", "shape": [2, 3], "finite": True}, "json": {"type": "json"}}
_SHARES = {"train": 0.6, "validation": 0.2, "test": 0.2}
_BY_EXT = {"pattern": "{id}.{ext}"}

CONFIGS = {
    "default": _job("plain"),
    "local": _job(
        f"{HERE}/plain",
        {"shard_size": "30kB", "shuffle": 7, "dali_index": True},
        tables=[{"path": f"{HERE}/side/rows.csv", "required": False}],
        splits=_SHARES,
    ),
    "chosen": _job(
        "plain/*.tar*",
        {"shard_samples": 4, "compress": "gz", "pattern": "{split}/{index}-of-{count}.tgz"},
        fields=_TYPED,
        filter="meta.score >= 0.1 and track.shape[0] < 4",
        keep_ids="pinned://side/keep.txt",
        drop_ids="pinned://side/drop.txt",
        splits=_SHARES,
        split_by="meta.speaker",
    ),
    "tables": _job(
        "plain",
        {"num_shards": 3, "shuffle": 0, "compress": "zst"},
        tables=_TABLES,
        fields={"json": {"type": "json"}, "kind": {"from": "row.label", "type": "class"}},
        split_from={"value": "json.part", "mapping": {0: "train", 1: "train", 2: "test"}},
    ),
    "tfrecord": _job(
        "plain",
        {"format": "tfrecord", "shard_size": "5kB", "shuffle": 3, "dali_index": True},
        fields=_TYPED,
        tables=_TABLES[:1],
    ),
    "parquet": _job("plain", {"format": "parquet", "shard_size": "8kB", "shuffle": 3}, splits=_SHARES),
    "map": _job("plain", {"num_shards": 2}, map="pinned_steps:change"),
    "map to parquet": _job("plain", {"format": "parquet", "compress": "zst"}, map="pinned_steps:change"),
    "odd names": _job("odd", members=_BY_EXT),
    "odd names to tfrecord": _job("odd", {"format": "tfrecord", "compress": "gz"}, members=_BY_EXT),
    "odd names to parquet": _job("odd", {"format": "parquet"}, members={"pattern": "{id}.{field}"}),
    "rejects": _job("faulty", {"compress": "xz"}, fields=_STRICT, max_rejected=1),
    "first duplicate": _job("twice", {"compress": "bz2"}, members={"on_duplicate": "first"}),
    "last duplicate by chunk": _job("twice", members={"on_duplicate": "last", "id_scope": "chunk"}),
    "labels": _job(
        "photos",
        {"format": "parquet", "shard_samples": 4},
        members={"pattern": "*/{split}/{label}/{id}.{ext}"},
        fields=_LABELLED,
    ),
    "nested to image layout": _job(
        "nested",
        {"format": "tfrecord", "layout": "image"},
        {"nested": True},
        members={"regex": r"(?P<label>[^/]+)\.tar/(?P<id>.+)\.(?P<ext>ppm)"},
        fields=_LABELLED,
    ),
    "video layout": _job("videos", {"format": "tfrecord", "layout": "video", "num_shards": 2}),
    "table inside": _job(
        "speech",
        members={"pattern": "**/clips/{id}.{ext}"},
        fields={"wav": {"type": "audio", "min_duration": 0.08}},
        tables=[{"member": "*/{split}.tsv", "key": "path", "types": {"age": "int"}}],
        max_rejected=0.5,
    ),
    "chunk list": _job(
        "root",
        source={"chunk_list": "list.json", "chunk_path": "data/{chunk}.tar"},
        members={"chunk_pattern": "{field}.*.tar"},
    ),
    "pieces": _job("pieces", source={"join_parts": True}),
    "salvage": _job("cut", source={"on_damage": "salvage"}),
}

FINISHED = {
    "webdataset": _job("twice", members={"on_duplicate": "last"}),
    "tfrecord": _job("videos", {"format": "tfrecord", "dali_index": True}, limits={"parsed_member": "1MB"}),
    "parquet": _job("faulty", {"format": "parquet"}, fields=_STRICT, max_rejected=1),
}
"""The jobs whose folders are kept in `finished/`."""


def run_config(config, output):
    return run(config | {"output": config["output"] | {"path": str(output)}}, workers=1)


def _samples_with_ledger(pipeline, output):
    ledger = t.Ledger()
    valid, _ = (
        pipeline
        | t.ReadChunks("pinned://plain/*.tar", ledger=ledger)
        | t.ExplodeMembers(fields=_TYPED, ledger=ledger)
        | t.RegroupById(ledger=ledger)
        | t.JoinTables([_TABLES[0]], ledger=ledger)
        | t.ValidateShapes(_TYPED | {name: {"required": False} for name in ("txt", "cls")}, ledger=ledger)
    )
    return (
        valid
        | t.FilterSamples("meta.score > 0.1", ledger=ledger)
        | t.SplitSamples({"train": 0.5, "test": 0.5}, ledger=ledger)
        | t.WriteShards(output, num_shards=2, shuffle=1, max_rejected=1, ledger=ledger)
    )


def _samples_without_ledger(pipeline, output):
    samples = pipeline | t.ReadChunks(f"{HERE}/plain/a.tar") | t.ExplodeMembers("{id}.{ext}") | t.RegroupById()
    return samples | beam.Filter(lambda sample: sample.id < "s20") | t.WriteShards(output, format="tfrecord")


def _dicts(pipeline, output):
    def values(n):
        return {"id": f"d.{n * 7 % 10}", "x": np.full((2, 2), n, "int32"), "say": f"t{n}", "n": n, "meta": {"a": [n]}}

    return pipeline | beam.Create(range(10)) | beam.Map(values) | t.WriteShards(output, shard_samples=4)


def _loaded_dicts(pipeline, output):
    samples = pipeline | t.ReadChunks("pinned://videos") | t.ExplodeMembers() | t.RegroupById()
    return samples | t.LoadSamples() | t.WriteShards(output, format="parquet", shuffle=2)


PIPELINES = {
    "samples with a ledger": _samples_with_ledger,
    "samples without a ledger": _samples_without_ledger,
    "dicts": _dicts,
    "loaded dicts": _loaded_dicts,
}


def run_pinned(name, output):
    """Run a job, and return what must never change of its output."""
    if name in CONFIGS:
        run_config(CONFIGS[name], output)
    else:
        with beam.Pipeline("FnApiRunner") as pipeline:
            PIPELINES[name](pipeline, str(output))
    return _outcome(Path(output))


def _only(entry, *keys):
    """Later releases may add keys to an entry."""
    return {key: entry[key] for key in keys if key in entry}


def _outcome(output):
    manifest = json.loads((output / "manifest.json").read_text())
    files = [name for shard in manifest["shards"] for name in (shard["path"], shard.get("index")) if name]
    rejects = [
        json.loads(line) for path in sorted(output.glob("rejects/*.jsonl")) for line in path.read_text().splitlines()
    ]
    field_keys = ("type", "checked", "extensions", "samples", "bytes", "dtype", "shape", "classes")
    table_keys = ("into", "rows", "samples_matched", "rows_without_sample", "samples_without_row")
    fates = ("read", "written", "rejected", "filtered", "skipped")
    counts = [f"members_{fate}" for fate in fates] + [f"samples_{fate}" for fate in fates[1:4]]
    return {
        "sha256": {name: hashlib.sha256((output / name).read_bytes()).hexdigest() for name in files},
        "shards": [_only(shard, "path", "split", "samples", "bytes", "crc32c") for shard in manifest["shards"]],
        "counts": _only(manifest["counts"], *counts),
        "fields": {name: _only(field, *field_keys) for name, field in manifest["fields"].items()},
        "skipped": manifest["skipped"],
        "rejected": manifest["rejected"],
        "tables": [_only(table, *table_keys) for table in manifest["tables"]],
        "rejects": [_only(reject, "id", "reason", "detail", "members") for reject in rejects],
    }
