"""Random samples, scattered over random chunks with random faults, against a plain model of the job."""

import gzip
import json
import random
from collections import Counter, defaultdict

import numpy as np
import pytest

from tarloom.pipeline import run
from tarloom.sources import splits
from tests.support import npy, read_tar, rejects, tar_bytes

FIELDS = {
    "mean": {"type": "npy", "dtype": "float32", "shape": ["T", 2], "finite": True},
    "std": {"type": "npy", "dtype": "float32", "shape": ["T", 2]},
    "meta": {"type": "json"},
    "note": {"type": "text", "required": False},
}
EXTENSIONS = {"mean": "npy", "std": "npy", "meta": "json", "note": "txt"}
INNER_TAR = tar_bytes({f"meta_inner{number}.json": "{}" for number in range(8)})
FAULTS = {
    "missing_field": lambda frames: {"std": None},
    "bad_shape": lambda frames: {"std": npy(np.zeros((frames + 1, 2), "f4"))},
    "bad_dtype": lambda frames: {"std": npy(np.zeros((frames, 2), "f8"))},
    "bad_payload": lambda frames: {"meta": b"{"},
    "not_finite": lambda frames: {"mean": npy(np.full((frames, 2), np.inf, "f4"))},
}


def random_chunks(rng):
    """Lists of (name, id, field, payload), and what is wrong with each sample."""
    files, faults = [], {}
    for number in range(rng.randint(20, 120)):
        id, frames = rng.choice(["{}", "a_b_{}", "v1.{}", "é {}", "x" * 110 + "{}"]).format(number), rng.randint(1, 9)
        payloads = {field: npy(np.full((frames, 2), rng.randrange(12), "f4")) for field in ("mean", "std")}
        meta = {"keep": rng.random() < 0.8, "url": rng.choice([None, *range(80)])}
        payloads |= {"meta": json.dumps(meta).encode(), "note": rng.choice([None, b"", b"hi"])}
        faults[id] = rng.choice([None] * 15 + list(FAULTS))
        payloads |= FAULTS[faults[id]](frames) if faults[id] else {}
        files += [
            (f"{field}_{id}.{EXTENSIONS[field]}", id, field, data)
            for field, data in payloads.items()
            if data is not None
        ]
        if rng.random() < 0.1:
            files.append((f"note_{id}.txt", id, "note", b"another"))
        if rng.random() < 0.1:
            files.append((rng.choice([f"._{id}", f"README{number}", f"other_{id}.bin"]), None, None, INNER_TAR))
    rng.shuffle(files)
    cuts = sorted(rng.randrange(len(files)) for _ in range(rng.randrange(6)))
    return [files[start:end] for start, end in zip([0, *cuts], [*cuts, None], strict=True)], faults


def model(chunks, faults, on_duplicate):
    """Return the payloads by id and field in source order, the reason for each reject, and the counts."""
    samples, counts, reasons, kept = defaultdict(lambda: defaultdict(list)), Counter(), {}, []
    for position, (_, id, field, data) in enumerate(file for chunk in chunks for file in chunk):
        counts["members_read"] += 1
        if id is None:
            counts["members_skipped"] += 1
        else:
            samples[id][field].append((position, data))
    for id, fields in samples.items():
        for field, copies in fields.items() if on_duplicate != "reject" else ():
            counts["members_skipped"] += len(copies) - 1
            fields[field] = [copies[0 if on_duplicate == "first" else -1]]
        members = sum(map(len, fields.values()))
        if reason := ("duplicate_field" if members > len(fields) else faults[id]):
            fate, reasons[id] = "rejected", reason
        else:
            fate = "written" if json.loads(fields["meta"][0][1])["keep"] else "filtered"
        counts.update({f"samples_{fate}": 1, f"members_{fate}": members})
        if fate == "written":
            position = min(copies[0][0] for copies in fields.values())
            kept.append((position, id, {field: copies[0][1] for field, copies in fields.items()}))
    return {id: payloads for _, id, payloads in sorted(kept)}, reasons, counts


def members_of(id, payloads, extensions=EXTENSIONS):
    """The names and payloads of a sample in a tar shard."""
    folder, slash, last = id.rpartition("/")
    key = folder + slash + last.replace(".", "%2E")
    return sorted((f"{key}.{field}.{extensions[field]}", data) for field, data in payloads.items())


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(16))
def test_the_job_agrees_with_the_model(seed, tmp_path, monkeypatch):
    if seed % 2:
        monkeypatch.setattr(splits, "SPLIT_SIZE", 4096)
    rng = random.Random(seed)
    chunks, faults = random_chunks(rng)
    for number, files in enumerate(chunks):
        data = tar_bytes([(name, payload) for name, _, _, payload in files])
        (tmp_path / f"{number}.tar").write_bytes(gzip.compress(data) if rng.random() < 0.3 else data)
    on_duplicate, shuffle = rng.choice(["reject", "first", "last"]), rng.choice([None, None, seed])
    sizing, amount = rng.choice([("shard_samples", 7), ("num_shards", 5), ("num_shards", 500), ("shard_size", 30_000)])
    config = {
        "input": {"paths": [tmp_path]},
        "members": {"pattern": "{field}_{id}.{ext}", "on_duplicate": on_duplicate},
        "fields": FIELDS,
        "filter": "meta.keep",
        "max_rejected": 1,
        "output": {"path": tmp_path / "out", "shuffle": shuffle, sizing: amount},
    }

    manifest = run(config)

    kept, reasons, counts = model(chunks, faults, on_duplicate)
    samples = [members_of(id, payloads) for id, payloads in kept.items()]
    assert +Counter(manifest["counts"]) == +counts
    assert {id: reject["reason"] for id, reject in rejects(tmp_path / "out").items()} == reasons
    found = [member for shard in manifest["shards"] for member in read_tar(tmp_path / "out" / shard["path"]).items()]
    if shuffle is not None:
        places = {name: place for place, (name, _) in enumerate(found)}
        assert sorted(samples, key=lambda members: places[members[0][0]]) != samples
        samples.sort(key=lambda members: places[members[0][0]])
    assert found == [member for members in samples for member in members]
    assert_sized(manifest["shards"], sizing, amount, len(samples))


def assert_sized(shards, sizing, amount, total):
    counts, sizes = [shard["samples"] for shard in shards], [shard["bytes"] - 1024 for shard in shards]
    assert [shard["path"] for shard in shards] == [f"train-{index:06d}.tar" for index in range(len(shards))]
    if sizing == "shard_samples":
        assert counts == [amount] * (total // amount) + [total % amount] * bool(total % amount)
    elif sizing == "num_shards":
        assert (len(counts), sum(counts)) == (min(amount, total), total)
        assert max(counts) - min(counts) <= 1
    else:
        largest_sample = 4 * 2048
        assert len(sizes) == -(-sum(sizes) // amount)
        assert all(abs(size - sum(sizes) / len(sizes)) <= largest_sample for size in sizes)
