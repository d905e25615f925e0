import random

import numpy as np
import pytest

from tarloom.batches import MemberBatch
from tarloom.model import Chunk, Facts, Member
from tarloom.payloads import held
from tarloom.storage.read import stat


@pytest.mark.parametrize(("spans", "room"), [(1000, 1 << 20), (1000, 0), (3, 1 << 20)])
def test_contents_are_the_payloads_wherever_they_lie(tmp_path, monkeypatch, spans, room):
    monkeypatch.setattr(held, "_MAX_SPANS", spans)
    rng, files, members, expected = random.Random(0), [], [], []
    for number in range(2):
        (tmp_path / f"{number}").write_bytes(data := rng.randbytes(50_000))
        files.append((Chunk.of(stat(str(tmp_path / f"{number}"), {}), number), data))
    for _ in range(300):
        (chunk, data), offset, size = rng.choice(files), rng.randrange(49_000), rng.choice([0, 1, 50, 1000])
        expected.append(data[offset : offset + size])
        inline = Member.holding("a", "f", "bin", expected[-1], Facts("bytes"))
        members.append(inline if rng.random() < 0.2 else Member("a", "f", "bin", size, chunk, offset))
    wanted = np.arange(0, 300, 2)
    contents = held.Contents.fetch(MemberBatch.from_members(members), wanted, np.empty(room, np.uint8))
    rows = np.append(wanted, -1)
    assert contents.column(rows).to_pylist() == contents.views(rows) == [*expected[::2], None]
