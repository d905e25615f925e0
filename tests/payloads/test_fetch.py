"""Payloads in any order and from any place, against slices of their files."""

import random
from contextlib import closing

import numpy as np

from tarloom.batches import MemberBatch
from tarloom.model import Chunk, Member
from tarloom.payloads.fetch import PayloadReader, fetch_whole, tar_layout
from tarloom.storage.read import stat


def random_member(rng, chunks, data):
    """Return a member and its payload."""
    offset, size = 512 * rng.randrange(20), rng.choice([0, 1, 511, 512, 513, 3000])
    member, kind = Member("id", "field", "ext", size, rng.choice(chunks), offset), rng.random()
    payload = data[member.chunk.index][offset : offset + size]
    if kind < 0.2:
        member.chunk, member.offset, member.data = None, 0, payload
    elif kind < 0.4:
        member.extents, stored, payload = [], payload, b""
        for length in rng.choices([0, size // 3], k=rng.randrange(3)):
            payload += bytes(rng.choice([0, 700]))
            member.extents.append((len(payload), length))
            payload, stored = payload + stored[:length], stored[length:]
        payload += bytes(rng.choice([0, 700]))
        member.size = len(payload)
    return member, payload


def test_random_members(tmp_path, web):
    data = [random.Random(index).randbytes(14_000) for index in range(2)]
    (tmp_path / "0.bin").write_bytes(data[0])
    web.put("1.bin", data[1])
    chunks = [Chunk.of(stat(url, {}), index) for index, url in enumerate([f"{tmp_path}/0.bin", web.url("1.bin")])]
    for seed in range(60):
        rng = random.Random(seed)
        pairs = [random_member(rng, chunks if seed % 10 == 9 else chunks[:1], data) for _ in range(seed % 25)]
        members, payloads = MemberBatch.from_members([member for member, _ in pairs]), [each for _, each in pairs]
        assert list(map(bytes, fetch_whole(members))) == payloads, seed

        targets, end = tar_layout(members)
        stream, step = np.full(end, 255, np.uint8), 512 * rng.randint(2, 9)
        with closing(PayloadReader(members, targets)) as reader:
            for start in range(0, end, step):
                reader.fill(stream[start : start + step], start)
        found = [bytes(stream[at : at + len(payload)]) for at, payload in zip(targets, payloads, strict=True)]
        assert found == payloads, seed
