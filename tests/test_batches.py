"""Batches, against lists of `Sample` objects."""

import itertools
import random

import numpy as np
import pytest
from msgspec.structs import replace

from tarloom.batches import MemberBatch, SampleBatch
from tarloom.model import Chunk, Facts, Fault, Member, Sample
from tarloom.storage.blob import Blob

pytestmark = pytest.mark.parametrize("seed", range(12))
CHUNKS = [Chunk.of(Blob(f"/in/{index}.tar", 10_000), index) for index in range(3)]
FACTS = [None, Facts("npy", "uint8", (2, 3)), Facts("json", value={"a": 1 << 70}), Facts("text", fault=Fault("a", "b"))]


def random_samples(rng, count):
    samples, positions = [], itertools.count()
    for number in range(count):
        id, members = rng.choice(["{}", "\udcff{}"]).format(number), []
        for field in rng.sample(["a", "b", "c"], rng.randrange(4)):
            member = Member(id, field, "x", 5, rng.choice(CHUNKS), 512, f"{id}.{field}", next(positions))
            member.facts, member.groups = rng.choice(FACTS), rng.choice([None, {"label": "\udcff"}])
            member.extents, member.header = rng.choice([None, [], [(1, 2)]]), rng.choice([0, -5])
            members.append(member)
        sample = Sample(id, members, number, rng.choice([None, "test"]), rng.choice([None, Fault("reason", "a b")]))
        if members and rng.random() < 0.3:  # As after `map`.
            sample.origin = [replace(members[0], field="", facts=None), *members[1:]]
            sample.members = [*members[1:], Member.holding(id, "new", "txt", b"", Facts("text", value=""))]
        samples.append(sample)
    return samples


def test_samples_survive_cutting_encoding_and_joining(seed):
    rng = random.Random(seed)
    samples, cut = random_samples(rng, seed), rng.randint(0, seed)
    batch = SampleBatch.from_samples(samples)
    assert batch.entry_count == sum(len(sample.entries) for sample in samples)
    parts = [batch.slice(0, cut), SampleBatch.from_samples([]), SampleBatch.from_samples(samples[cut:])]
    assert SampleBatch.concat([SampleBatch.decode(part.encode()) for part in parts]).to_samples() == samples


def test_taking_and_grouping(seed):
    rng = random.Random(seed)
    samples = random_samples(rng, seed)
    batch, rows = SampleBatch.from_samples(samples), [rng.randrange(seed) for _ in range(seed // 2)]
    assert batch.take(np.array(rows, np.int64)).to_samples() == [samples[row] for row in rows]
    keys = [rng.choice([0, 3, rng.choice([-1, 1, 1 << 16]) * (seed % 2)]) for _ in samples]
    expected = [(key, [s for s, own in zip(samples, keys, strict=True) if own == key]) for key in sorted(set(keys))]
    assert [(key, part.to_samples()) for key, part in batch.groups(np.array(keys, np.int64))] == expected


def test_adding_members_and_faults(seed):
    rng = random.Random(seed)
    samples = random_samples(rng, seed)
    rows, fault = rng.sample(range(seed), seed // 2), Fault("later", "")
    added = [Member.holding(samples[row].id, "z", "txt", b"z", Facts("text", value="z")) for row in rows]
    batch = SampleBatch.from_samples(samples).adding_members(np.array(rows, np.int64), MemberBatch.from_members(added))
    for row, member in zip(rows, added, strict=True):
        samples[row].members.append(member)
        samples[row].fault = samples[row].fault or fault
    assert batch.with_faults(dict.fromkeys(rows, fault)).to_samples() == samples
    assert (batch.first_member(batch.members.has_field("a")) >= 0).tolist() == ["a" in s.fields for s in samples]
