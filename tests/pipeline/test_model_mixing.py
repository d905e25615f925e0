"""Random sources of every kind, with random ways of choosing and shaping, against a plain model of the job."""

import bisect
import csv
import gzip
import hashlib
import io
import json
import math
import random
import zipfile
from collections import Counter, defaultdict
from fractions import Fraction

import numpy as np
import pytest

from tarloom.pipeline import run
from tarloom.transforms.branch import Branch
from tests.pipeline.test_model import EXTENSIONS, FIELDS, members_of, model, random_chunks
from tests.sources.zips import write_files, zip_bytes
from tests.support import duplicates, read_tar, rejects, tar_bytes

KINDS = ["tar", "zip", "files", "webdataset", "parquet", "tfrecord"]
"""The last three are datasets that an earlier job wrote."""
DEDUPES = [["mean"], ["meta.url"], ["note", "std"], None, ["source", "mean"]]
SAMPLES = [{"count": 6, "per": "label"}, {"count": 1, "per": "meta.url"}, {"share": 0.6}, {"count": 20}, None]
SAMPLES += [{"count": 9, "per": "source"}]
CLASSES = ["dog", "unused", "cat", "bird"]
EDGES, INTERVALS = [3, 7], ["(-inf, 3)", "[3, 7)", "[7, inf)"]


def point(seed, id):
    return int.from_bytes(hashlib.blake2b(f"{seed}:{id}".encode(), digest_size=8).digest()) / 2**64


def smallest(ids, count, seed):
    return sorted(ids, key=lambda id: point(seed, id))[:count]


def random_source(rng, kind, folder):
    """Write a source. Return its settings, and what `model` says of it."""
    chunks, faults = random_chunks(rng)
    if kind == "files":
        chunks = [sorted({file[0]: file for chunk in chunks for file in chunk}.values())]
        write_files(folder, {name: data for name, _, _, data in chunks[0]})
    elif kind == "zip":
        chunks = [list({file[0]: file for file in chunk}.values()) for chunk in chunks if chunk]
    for number, files in enumerate(chunks if kind != "files" else ()):
        members = [(name, data) for name, _, _, data in files]
        if kind == "zip":
            method = rng.choice([zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
            write_files(folder, {f"{number}.zip": zip_bytes(dict(members), method)})
        else:
            write_files(folder, {f"{number}.tar": rng.choice([bytes, gzip.compress])(tar_bytes(members))})
    on_duplicate = rng.choice(["reject", "first", "last"])
    members = {"pattern": "{field}_{id}.{ext}", "on_duplicate": on_duplicate}
    settings = {"input": {"paths": folder}, "members": members, "fields": FIELDS, "filter": "meta.keep"}
    kept, reasons, counts = model(chunks, faults, on_duplicate)
    if kind in KINDS[:3]:
        return settings, kept, reasons, counts
    dataset = folder.with_suffix(".dataset")
    run(settings | {"max_rejected": 1, "output": {"path": dataset, "format": kind, "num_shards": 3}})
    counts = Counter({key: counts[key] for key in ("members_written", "samples_written")})
    counts["members_read"] = counts["members_written"]
    return {"input": {"paths": dataset}, "fields": FIELDS}, kept, {}, counts


class Mix:
    """The samples of all sources in order, and each source's account."""

    def __init__(self):
        self.samples, self.reasons, self.labels, self.counts, self.filtered = {}, {}, {}, {}, {}

    def add(self, name, kept, reasons, counts, labels):
        self.samples |= {f"{name}/{id}": payloads for id, payloads in kept.items()}
        self.reasons |= {f"{name}/{id}": reason for id, reason in reasons.items()}
        self.labels |= {f"{name}/{id}": label for id, label in labels.items()}
        self.counts[name], self.filtered[name] = counts, Counter(filter=counts["samples_filtered"])

    def value(self, key, id):
        payloads = self.samples[id]
        known = {"source": id.split("/")[0], "label": self.labels[id], "meta.url": json.loads(payloads["meta"])["url"]}
        return (payloads | known | {"mean.shape[0]": len(np.load(io.BytesIO(payloads["mean"])))}).get(key)

    def groups(self, *keys):
        groups = defaultdict(list)
        for id in self.samples:
            groups[tuple(self.value(key, id) for key in keys)].append(id)
        return groups

    def keep(self, ids, setting):
        for id in self.samples.keys() - set(ids):
            name, members = id.split("/")[0], len(self.samples.pop(id))
            self.counts[name].update(samples_filtered=1, members_filtered=members)
            self.counts[name].subtract(samples_written=1, members_written=members)
            self.filtered[name][setting] += 1

    def dedupe(self, keys):
        copies = {id: ids[0] for key, ids in self.groups(*keys).items() if None not in key for id in ids[1:]}
        self.keep(self.samples.keys() - copies.keys(), "dedupe")
        return copies

    def weigh(self, weights, taken):
        """`taken` has how many samples the job took from each source, since rounding is its own choice."""
        groups = {name: ids for (name,), ids in self.groups("source").items()}
        quotas = {name: len(groups[name]) - taken[name] for name in weights}
        shares = {name: Fraction(weight, sum(weights.values())) for name, weight in weights.items()}
        total = math.floor(min(len(groups[name]) / share for name, share in shares.items()))
        assert sum(quotas.values()) == total
        assert all(abs(quotas[name] - share * total) < 1 for name, share in shares.items())
        self.keep([id for name in weights for id in smallest(groups[name], quotas[name], "weights")], "weights")

    def sample(self, seed, share=None, count=None, per=None):
        if share:
            self.keep([id for id in self.samples if point(f"sample {seed}", id) < share], "sample")
        else:
            groups = self.groups(per).values()
            self.keep([id for ids in groups for id in smallest(ids, count, f"sample {seed}")], "sample")


def random_sources(rng, seed, tmp_path):
    mix, sources = Mix(), {}
    for number, name in enumerate(rng.sample(["web", "b.1", "a"], rng.randint(2, 3))):
        kind = KINDS[(seed + 2 * number) % len(KINDS)]
        settings, kept, reasons, counts = random_source(rng, kind, tmp_path / f"in{number}")
        labels = {id: rng.choice(["dog", "dog", "cat", "bird"]) for id in kept}
        with open(tmp_path / f"{number}.csv", "w", encoding="utf-8", newline="") as file:
            csv.writer(file).writerows([("id", "animal"), *labels.items()])
        table = {"path": tmp_path / f"{number}.csv", "key": "id", "into": "row", "required": False, "write": False}
        sources[name] = settings | {"tables": [table]}
        mix.add(name, kept, reasons, counts, labels)
    return mix, sources


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 7))])
def test_the_job_agrees_with_the_model(seed, tmp_path, monkeypatch):
    rng = random.Random(seed)
    partitions = rng.choice([2, 5])
    monkeypatch.setattr(Branch, "partition_count", lambda *_, **__: partitions)
    mix, sources = random_sources(rng, seed, tmp_path)
    weights = {name: rng.randint(1, 4) for name in sources} if seed % 3 != 1 else {}
    dedupe = DEDUPES[seed % len(DEDUPES)]
    sample = SAMPLES[seed % len(SAMPLES)]
    has_splits, has_buckets, shuffle = rng.random() < 0.5, rng.random() < 0.5, rng.choice([None, seed])
    config = {
        "sources": {name: source | {"weight": weights.get(name)} for name, source in sources.items()},
        "fields": {
            "label": {"from": "row.animal", "type": "class", "classes": CLASSES, "required": False},
            "note": {"ext": "text"},
        },
        "dedupe": dedupe,
        "sample": sample and sample | {"seed": seed},
        "splits": {"train": 0.7, "test": 0.3} if has_splits else None,
        "max_rejected": 1,
        "output": {
            "path": tmp_path / "out",
            "shard_samples": 5,
            "shuffle": shuffle,
            "bucket_by": {"value": "mean.shape[0]", "edges": EDGES} if has_buckets else None,
        },
    }

    manifest = run(config)

    assert duplicates(tmp_path / "out") == (mix.dedupe(dedupe) if dedupe else {})
    if weights:
        mix.weigh(weights, {name: own["filtered"].get("weights", 0) for name, own in manifest["sources"].items()})
    if sample:
        mix.sample(seed, **sample)
    assert {id: reject["reason"] for id, reject in rejects(tmp_path / "out").items()} == mix.reasons
    assert +Counter(manifest["counts"]) == sum(mix.counts.values(), Counter())
    assert manifest["filtered"] == sum(mix.filtered.values(), Counter())
    for name, source in manifest["sources"].items():
        assert (+Counter(source["counts"]), source["filtered"]) == (+mix.counts[name], +mix.filtered[name])
    assert manifest["fields"]["label"]["classes"] == CLASSES
    expected = expected_shards(mix, has_splits, has_buckets, shuffle)
    for shard, (path, bucket, members) in zip(manifest["shards"], expected, strict=True):
        found = read_tar(tmp_path / "out" / path)
        assert (shard["path"], shard.get("bucket")) == (path, bucket)
        assert list(found) == [name for name, _ in members]
        assert found == dict(members)


def expected_shards(mix, has_splits, has_buckets, shuffle):
    groups, numbers = defaultdict(list), Counter()
    for id in mix.samples if shuffle is None else smallest(mix.samples, None, shuffle):
        bucket = bisect.bisect_right(EDGES, mix.value("mean.shape[0]", id)) if has_buckets else 0
        payloads = mix.samples[id] | {"label": b"%d" % CLASSES.index(mix.labels[id])}
        members = members_of(id, payloads, EXTENSIONS | {"note": "text", "label": "cls"})
        groups[has_splits and point("split", id) >= 0.7, bucket].append(members)
    for (is_test, bucket), samples in sorted(groups.items()):
        for start in range(0, len(samples), 5):
            path = f"{'test' if is_test else 'train'}-{numbers[is_test]:06d}.tar"
            numbers[is_test] += 1
            members = [member for members in samples[start : start + 5] for member in members]
            yield path, INTERVALS[bucket] if has_buckets else None, members
