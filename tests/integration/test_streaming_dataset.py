"""`tarloom.torch` with real PyTorch and torchdata."""

import json
import sys
from pathlib import Path

import pytest

from tarloom import stream
from tests.integration.harness import call

pytestmark = pytest.mark.integration

PROGRAM = Path(__file__).with_name("torch_trainer.py")
LOOPBACK = "lo" if sys.platform == "linux" else "lo0"


def order_of(output, **options):
    return [sample["id"] for sample in stream(output, split="*", shuffle=7, decode=False, **options)]


def flat(nested):
    return [id for each in nested for id in flat(each)] if isinstance(nested, list) else [nested]


@pytest.mark.parametrize("batch_size", [None, 4])
def test_two_ranks_stop_and_three_resume(torch_python, local_output, tmp_path, batch_size):
    arguments = "ranks", local_output, tmp_path, json.dumps(batch_size)

    result = call(torch_python.program, "-I", PROGRAM, *arguments, GLOO_SOCKET_IFNAME=LOOPBACK)

    before, after = json.loads(result.stdout.splitlines()[-1])  # Gloo prints too.
    order, seen = order_of(local_output, epoch=3), flat([before, after])
    assert (len(before), len(before[0]), len(after[0])) == (5, 2, 3)
    assert len(order) - 3 < len(seen) <= len(order)
    assert sorted(seen) == sorted(order[: len(seen)])
    if batch_size is None:
        assert seen == order[: len(seen)]


def test_epochs_states_and_batches_in_one_process(torch_python, local_output):
    found = json.loads(call(torch_python.program, "-I", PROGRAM, "loaders", local_output).stdout)

    first, second = order_of(local_output), order_of(local_output, epoch=1)
    assert flat(found["epoch 0"]) == [len(first) - 10, *first[10:]]
    assert flat(found["epoch 1"]) == [len(second), *second]
    assert found["resumed"] == found["whole"]
    assert found["after resumed"] == found["second epoch"] != found["whole"]
    assert len(found["whole"]) == found["length"]
    assert sorted(flat(found["whole"])) == sorted(flat(found["other workers"])) == sorted(first)
    assert "does not know their progress" in found["state without workers"]
    assert flat(found["no loader"]) == order_of(local_output, start=7, rank=1, world_size=2)
    assert "state is of another order" in found["other seed"]
    assert flat(found["after a finished epoch"]) == second
    assert sorted(flat(found["after an unfinished epoch"])) == sorted(second)
    length, batches = found["batches"]
    assert length == len(batches) == -(-len(first) // 7)
    assert sorted(flat(batches)) == sorted(first)


def test_copies_old_states_and_mixes(torch_python, local_output):
    found = json.loads(call(torch_python.program, "-I", PROGRAM, "others", local_output).stdout)

    epochs = [order_of(local_output, epoch=epoch) for epoch in range(3)]
    assert list(map(flat, found["pickled"])) == [*epochs[:2], epochs[0]]
    assert list(map(flat, found["loaders of any shape"])) == epochs
    assert flat(found["state after a pass"]) == epochs[1]
    assert sorted(flat(found["ranks 1, 2, 1"])) == sorted(epochs[0])
    assert flat(found["state of 0.2.0"]) == epochs[2]
    assert flat(found["under accelerate"]) == epochs[2][80:]
    assert "call dataset.set_epoch(epoch)" in found["wrapped"]
    assert "rank=rank, world_size=world_size" in found["no rank"]
    whole, resumed = found["mix with a budget"]
    assert sorted(resumed) == sorted(whole)


def test_lightning_in_other_ways(torch_python, local_output, tmp_path):
    found = json.loads(
        call(torch_python.program, "-I", PROGRAM.with_name("lightning_user.py"), local_output, tmp_path).stdout
    )

    whole = found.pop("whole")
    assert len({tuple(flat(whole[at : at + 4])) for at in (0, 4, 8)}) == 3
    assert found.pop("by steps, without workers") is True
    assert found.pop("limited") == whole[::4]
    assert "Write StatefulDataLoader(" in found.pop("mid-epoch without a state")
    assert found == dict.fromkeys(found, whole)
