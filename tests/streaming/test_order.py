"""The order of an epoch and its division, without any file."""

import itertools
import random
import zlib
from collections import Counter

import numpy as np
import pytest

from tarloom.model import Shard
from tarloom.streaming.checkpoint import Checkpoint
from tarloom.streaming.mix import Mix
from tarloom.streaming.order import BlockOrder
from tarloom.streaming.passes import Batches, BatchPass, Lanes, SamplePass
from tarloom.streaming.permutation import derive, permute
from tarloom.streaming.share import Remaining, Share


def lanes_of(is_sequential, sample_bytes=3000, readers=None):
    return Lanes.choose(10**6, 10**6 * sample_bytes, readers, least=(2 << 20) * is_sequential)


def pass_of(counts, lanes, seed, batch_size=1, buckets=(None,)):
    """Return a pass, and how many items it has."""
    if batch_size == 1:
        return SamplePass(np.array(counts), lanes, seed), sum(counts)
    shards = [Shard("", "train", count, 0, bucket=b) for count, b in zip(counts, itertools.cycle(buckets))]
    batches = Batches(shards, np.array(counts), lanes, batch_size, seed)
    return BatchPass(batches, lanes, seed), len(batches)


def items_of(one_pass, positions):
    """Each item as a list of (shard, row)."""
    rows = one_pass.rows(positions)
    samples = zip(rows.shards.tolist(), rows.rows.tolist(), strict=True)
    return [list(itertools.islice(samples, count)) for count in rows.counts]


def checksum_of(arrays):
    return zlib.crc32(np.concatenate(arrays).astype("<i8").tobytes())


@pytest.mark.parametrize(
    ("is_sequential", "seed", "batch_size", "checksum"),
    [
        (False, None, 1, 3931546778),
        (False, "7", 1, 2467499762),
        (False, "7", 8, 1545592184),
        (True, None, 1, 2107315198),
        (True, "7", 1, 3743216451),
        (True, "7", 8, 2559985995),
    ],
)
def test_the_order_never_changes(is_sequential, seed, batch_size, checksum):
    """Users' checkpoints rest on it. If this fails, fix the code and not the numbers."""
    found = []
    for counts, size, readers in [([5, 90, 33], 100, None), ([9000, 4001, 350], 3000, 5), ([9000] * 3, 200_000, None)]:
        one_pass, length = pass_of(counts, lanes_of(is_sequential, size, readers), seed, batch_size, "ab")
        found += one_pass.rows(np.arange(length))
    huge, length = pass_of([10**6] * 5000, lanes_of(is_sequential, 500), seed)
    found += huge.rows(np.arange(0, length, 10**7 + 1))
    assert checksum_of(found) == checksum


def test_the_order_of_a_mix_never_changes():
    small, huge = Mix([700, 3, 298], 1), Mix([7 * 10**10, 10**10 + 1], 8)
    assert checksum_of([*small.at(np.arange(1001), "7"), *huge.at(np.arange(0, huge.length, 10**8), "7")]) == 3310392030


@pytest.mark.parametrize("seed", range(60))
def test_each_sample_comes_once_and_a_batch_has_one_bucket(seed):
    rng = random.Random(seed)
    counts = [rng.choice([0, 1, 2, rng.randint(1, 40), rng.randint(1, 3000)]) for _ in range(rng.randint(0, 12))] + [1]
    buckets, size = [None, 1, [2, "a"]][: rng.randint(1, 3)], rng.choice([1, 1, 2, 7, 64])
    lanes = lanes_of(seed % 2, rng.choice([100, 10**5, 10**7]), rng.choice([None, None, 1, 5]))
    one_pass, length = pass_of(counts, lanes, rng.choice([None, "0", "-5"]), size, buckets)

    items = items_of(one_pass, np.arange(length))

    assert sorted(itertools.chain(*items)) == [(n, row) for n, count in enumerate(counts) for row in range(count)]
    assert all(len({number % len(buckets) for number, _ in item}) == 1 for item in items)
    assert set(Counter(item[0][0] % len(buckets) for item in items if len(item) != size).values()) <= {1}
    start = rng.randrange(length)
    assert items_of(one_pass, np.arange(start, length, 3)) == items[start::3]


def test_each_sample_of_several_sections_comes_once(monkeypatch):
    monkeypatch.setattr("tarloom.streaming.order._MAX_SECTION_STRIPS", 5)
    assert (np.sort(BlockOrder(100_003, 257, 7, "1").at(np.arange(100_003))) == np.arange(100_003)).all()


def classes_in_batches(order, readers):
    """Of one reader's first, middle and last batches of 256, from a dataset that is sorted into 1,000 classes."""
    own = order.count // readers
    batches = (readers // 2 + readers * np.arange(at, at + 256) for at in (0, own // 2 - 128, own - 256))
    return [len(set((order.at(positions) * 1000 // order.count).tolist())) for positions in batches]


@pytest.mark.parametrize("readers", [1, 2, 3, 8, 24, 64, 100, 512])
@pytest.mark.parametrize(("count", "block"), [(150_000, 341), (1_281_167, 4), (3_200_000, 150), (400_000_000, 30)])
def test_every_readers_batches_have_most_classes_of_a_true_shuffle(count, block, readers):
    assert min(classes_in_batches(BlockOrder(count, 257, block, "7"), readers)) >= 0.7 * 226


@pytest.mark.parametrize("readers", [1, 7, 64])
def test_a_reader_with_stretches_of_its_own_takes_them_from_all_over(readers):
    order = lanes_of(True, 110_000, readers).order(1_281_167, 4, "7")
    assert min(classes_in_batches(order, readers)) >= 48  # At both ends of an epoch, two lanes meet.


@pytest.mark.parametrize("is_sequential", [False, True])
@pytest.mark.parametrize("counts", [[20_000], [5000] * 4, [200] * 100])
def test_a_shuffle_mixes_the_whole_dataset_and_differs_by_seed(is_sequential, counts):
    def places(seed):
        rows = pass_of(counts, lanes_of(is_sequential), seed)[0].rows(np.arange(20_000))
        return rows.shards * counts[0] + rows.rows

    first = places("1")
    assert all(len(set(window * 4 // 20_000)) >= 3 for window in np.split(first, 200))
    assert np.mean(np.abs(np.diff(first.argsort())) <= 64) < 0.2  # Neighbours part.
    assert np.mean(first == places("2")) < 0.01


@pytest.mark.parametrize("readers", [2, 3, 4, 6, 8])
def test_a_readers_part_of_a_block_lies_in_few_runs(readers):
    own = np.sort(BlockOrder(257 * 144, 257, 144, "7").at(np.arange(1, 257 * 144, readers)))
    assert (np.diff(own) > 1).sum() <= 257 * 4


@pytest.mark.parametrize("seed", range(30))
def test_a_mix_takes_each_datasets_items_in_order_and_evenly(seed):
    rng = random.Random(seed)
    run = rng.choice([1, 1, 3])
    mix = Mix([rng.choice([0, 1, rng.randint(1, 3000)]) for _ in range(rng.randint(1, 4))] + [9], run)

    datasets, earlier = mix.at(np.arange(mix.length), str(seed))

    for number, count in enumerate(mix.counts):
        assert earlier[datasets == number].tolist() == list(range(count))
        assert abs((datasets[: 128 * run] == number).sum() - min(1, 128 * run / mix.length) * count) <= 4 * run
    assert mix.at(np.arange(2, mix.length, 100), str(seed))[1].tolist() == earlier[2::100].tolist()


def test_no_rank_keeps_meeting_one_dataset_of_a_mix():
    assert 0.45 < Mix([2000, 2000], 1).at(np.arange(0, 4000, 2), None)[0].mean() < 0.55


def test_a_permutation_has_no_favourites():
    keys = derive(1, np.arange(6000))
    for size in (2, 3, 5, 20):
        counts = np.bincount(permute(np.zeros(len(keys), np.int64), size, keys), minlength=size)
        assert np.allclose(counts, len(keys) / size, rtol=0.2)


@pytest.mark.parametrize("seed", range(150))
def test_loaders_of_any_shape_that_stop_at_any_step_give_each_position_once(seed):
    rng = random.Random(seed)
    total, seen = rng.randint(0, 300), []
    remaining, drop_last = Remaining(0, total), seed % 2 == 0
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
            drop_last=drop_last,
            first_worker=rng.randrange(workers),
        )
        taken = [0] * workers
        for step in range(total if is_last else rng.randint(0, 9)):
            state.worker = (state.first_worker + step) % workers
            for rank in range(world_size):
                seen += state.share(rank).positions(taken[state.worker], taken[state.worker] + batch).tolist()
            taken[state.worker] = min(state.share().length, taken[state.worker] + batch)
        remaining = state.left_after(taken)
        assert sorted([*seen, *remaining.at(np.arange(remaining.length))]) == list(range(total))
    assert remaining.length < (world_size if drop_last else 1)


def test_workers_in_turn_give_the_ranks_positions():
    shares = [Share(Remaining(5, 40), 1, 3, turn, 4).positions(0, 99) for turn in range(4)]
    in_turn = [position for round in itertools.zip_longest(*shares) for position in round if position is not None]
    assert in_turn == list(range(6, 38, 3))
