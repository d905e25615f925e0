"""The order of an epoch and its division, without any file."""

import itertools
import random
import zlib
from collections import Counter

import numpy as np
import pytest

from tarloom.model import Shard
from tarloom.streaming.checkpoint import Checkpoint
from tarloom.streaming.order import Order
from tarloom.streaming.permutation import derive, permute
from tarloom.streaming.share import Remaining, Share


def shards_of(counts, sample_size=3000, buckets=(None,)):
    labelled = enumerate(zip(counts, itertools.cycle(buckets)))
    return [Shard(str(number), "train", count, count * sample_size, bucket=b) for number, (count, b) in labelled]


def items_of(order, positions=None):
    """Each item as a list of (shard, row)."""
    rows = order.rows(np.arange(len(order)) if positions is None else positions)
    samples = zip(rows.shards.tolist(), rows.rows.tolist(), strict=True)
    return [list(itertools.islice(samples, count)) for count in rows.counts]


@pytest.mark.parametrize(
    ("is_sequential", "shuffle", "epoch", "batch_size", "checksum"),
    [
        (False, None, 0, 1, 1867394014),
        (False, 7, 0, 1, 526299001),
        (False, 7, 1, 1, 4054282927),
        (False, 7, 0, 8, 4178595193),
        (True, None, 0, 1, 628750568),
        (True, 7, 0, 1, 287721608),
        (True, 7, 0, 8, 432052555),
    ],
)
def test_the_order_never_changes(is_sequential, shuffle, epoch, batch_size, checksum):
    """Users' checkpoints rest on it. If this fails, mend the code and not the numbers."""
    found = []
    for counts, size in [([5, 90, 33], 100), ([9000, 4001, 7000, 350], 3000), ([9000] * 3, 200_000)]:
        shards = shards_of(counts, size, "ab")
        order = Order(shards, is_sequential=is_sequential, shuffle=shuffle, epoch=epoch, batch_size=batch_size)
        found += order.rows(np.arange(len(order)))
    huge = Order(shards_of([10**6] * 5000, 500), is_sequential=is_sequential, shuffle=shuffle, epoch=epoch)
    found += huge.rows(np.arange(0, len(huge), 10**7 + 1))
    assert zlib.crc32(np.concatenate(found).astype("<i8").tobytes()) == checksum


@pytest.mark.parametrize("seed", range(40))
def test_each_sample_comes_once_and_a_batch_has_one_bucket(seed):
    rng = random.Random(seed)
    counts = [rng.choice([1, 2, rng.randint(1, 40), rng.randint(1, 3000)]) for _ in range(rng.randint(1, 12))]
    shards = shards_of(counts, rng.choice([100, 10**5, 10**7]), [None, 1, [2, "a"]][: rng.randint(1, 3)])
    size = rng.choice([1, 1, 2, 7, 64])
    order = Order(shards, is_sequential=seed % 2 == 0, shuffle=rng.choice([None, 0, -5]), epoch=seed, batch_size=size)

    items = items_of(order)

    assert sorted(itertools.chain(*items)) == [(n, row) for n, count in enumerate(counts) for row in range(count)]
    assert all(len({str(shards[number].bucket) for number, _ in item}) == 1 for item in items)
    short = Counter(str(shards[item[0][0]].bucket) for item in items if len(item) != size)
    assert set(short.values()) <= {1}
    start = rng.randrange(len(order))
    assert items_of(order, np.arange(start, len(order), 3)) == items[start::3]


@pytest.mark.parametrize("is_sequential", [False, True])
@pytest.mark.parametrize("counts", [[20_000], [5000] * 4, [200] * 100])
def test_a_shuffle_mixes_the_whole_dataset_and_differs_by_seed_and_epoch(is_sequential, counts):
    def places(shuffle, epoch):
        order = Order(shards_of(counts), is_sequential=is_sequential, shuffle=shuffle, epoch=epoch)
        rows = order.rows(np.arange(len(order)))
        return rows.shards * counts[0] + rows.rows

    first = places(1, 0)
    assert all(len(set(window * 4 // 20_000)) >= 3 for window in np.split(first, 200))
    assert np.mean(np.abs(np.diff(first.argsort())) <= 64) < 0.2  # Neighbours part. A block here has 19 or more.
    assert np.mean(first == places(1, 1)) < 0.01
    assert np.mean(first == places(2, 0)) < 0.01
    assert (places(None, 0) == places(None, 1)).all()


def test_a_permutation_has_no_favourites():
    keys = derive(1, np.arange(6000))
    for size in (2, 3, 5, 20):
        counts = np.bincount(permute(np.zeros(len(keys), np.int64), size, keys), minlength=size)
        assert np.allclose(counts, len(keys) / size, rtol=0.2)


@pytest.mark.parametrize("seed", range(150))
def test_loaders_of_any_shape_that_stop_at_any_step_give_each_position_once(seed):
    rng = random.Random(seed)
    total, seen = rng.randint(0, 300), []
    remaining, first_worker = Remaining(0, total), 0
    for is_last in (False, False, False, True):
        world_size, workers, own_batch = rng.randint(1, 4), rng.randint(1, 4), rng.choice([1, 1, 3])
        batch = own_batch if own_batch > 1 else rng.choice([1, 4])  # Made by the dataset, or by the loader.
        state = Checkpoint(
            order="",
            epoch=0,
            **remaining._asdict(),
            world_size=world_size,
            workers=workers,
            batch_size=own_batch,
            first_worker=first_worker % workers,
        )
        taken = [0] * workers
        for step in range(total if is_last else rng.randint(0, 9)):
            state.worker = (state.first_worker + step) % workers
            for rank in range(world_size):
                seen += state.share(rank).positions(taken[state.worker], taken[state.worker] + batch).tolist()
            taken[state.worker] = min(state.share().length, taken[state.worker] + batch)
        remaining, first_worker = state.left_after(taken)
        assert sorted([*seen, *remaining.at(np.arange(remaining.length))]) == list(range(total))
    assert remaining.length < world_size


def test_workers_in_turn_give_the_ranks_positions():
    shares = [Share(Remaining(5, 40), 1, 3, turn, 4).positions(0, 99) for turn in range(4)]
    in_turn = [position for round in itertools.zip_longest(*shares) for position in round if position is not None]
    assert in_turn == list(range(6, 38, 3))
