"""Trains a tiny model with each recipe of docs/stream.md, on two gloo processes with workers."""

import io
import json
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

from tarloom.pipeline import run
from tests.integration.harness import ROOT, call
from tests.support import write_tar

pytestmark = pytest.mark.integration

PROGRAM = Path(__file__).with_name("recipe_user.py")
LOOPBACK = "lo" if sys.platform == "linux" else "lo0"
TRAIN, VALIDATION = list(range(70)), list(range(100, 121))
STEPS = 5
"""Of an epoch. A rank has 35 samples, so its last batch is short."""
TO_THE_END = -1

PREPARED = """
from accelerate import Accelerator, DataLoaderConfiguration

accelerator = Accelerator(dataloader_config=DataLoaderConfiguration(dispatch_batches={dispatch}))
train = StreamingDataset("out@1", split="train", shuffle=7)
parallel, optimizer, loader = accelerator.prepare(model, optimizer, DataLoader(train, **options))
first_epoch, skipped = 0, 0
if os.path.exists("last"):
    accelerator.load_state("last")
    first_epoch, skipped = torch.load("last/place.pt")
    loader.set_epoch(first_epoch)
for epoch in range(first_epoch, 3):
    step = skipped
    for batch in accelerator.skip_first_batches(loader, skipped) if skipped else loader:
        optimizer.zero_grad()
        accelerator.backward(parallel(**batch)["loss"])
        optimizer.step()
        step += 1
        accelerator.save_state("last")
        accelerator.save((epoch, step), "last/place.pt")
    assert step == len(loader)
    if skipped:
        loader.set_epoch(epoch + 1)
    skipped = 0
try:
    for batch in accelerator.prepare(DataLoader(validation, **options)):
        note(gathered=accelerator.gather_for_metrics(batch["labels"]).tolist())
except ValueError as error:
    note(error=str(error))
"""


def recipe(heading):
    text = (ROOT / "docs/stream.md").read_text()
    return re.search(rf"^#+ {heading}\n.*?^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE)[1]


def chunk(path, **splits):
    def array(number):
        file = io.BytesIO()
        np.save(file, np.float32([*np.eye(3)[number % 3], number / 100]))
        return file.getvalue()

    return str(write_tar(path, {f"{split}/{n}.npy": array(n) for split, numbers in splits.items() for n in numbers}))


@pytest.fixture(scope="module")
def datasets(tmp_path_factory):
    """A dataset, and the same after an append."""
    folder, config = tmp_path_factory.mktemp("recipes"), {"members": {"pattern": "{split}/{id}.{ext}"}}
    first, more = (
        chunk(folder / "a.tar", train=TRAIN, validation=VALIDATION),
        chunk(folder / "b.tar", train=range(200, 240)),
    )
    run({"input": {"paths": [first]}, "output": {"path": str(folder / "first")}} | config, workers=1)
    shutil.copytree(folder / "first", folder / "grown")
    run({"input": {"paths": [more]}, "output": {"path": str(folder / "grown")}} | config, workers=1, append=True)
    return str(folder / "first"), str(folder / "grown")


@pytest.fixture
def train(torch_python, datasets, tmp_path):
    def train(program):
        """Check that a run which is killed again and again equals one that is not. Return each rank's log."""
        first, grown = datasets
        # In the workers' round, one step after that resume, at the end of an epoch, and in the next.
        stops = [(first, 3), (grown, 1), (grown, 1), (grown, 2), (grown, TO_THE_END)]
        runs = [(f"{tmp_path}/whole", first, TO_THE_END), *((f"{tmp_path}/stopped", *stop) for stop in stops)]
        variables = {"GLOO_SOCKET_IFNAME": LOOPBACK, "HF_HUB_OFFLINE": "1", "OMP_NUM_THREADS": "1"}
        call(torch_python.program, "-I", PROGRAM, recipe("Trainers") + program, json.dumps(runs), **variables)
        whole, stopped = (
            [list(map(json.loads, (tmp_path / name / f"{rank}.jsonl").read_text().splitlines())) for rank in (0, 1)]
            for name in ("whole", "stopped")
        )
        assert list(map(training, stopped)) == list(map(training, whole))
        losses = [step["loss"] for step in training(whole[0])]
        assert sum(losses[-3:]) < sum(losses[:3])
        return whole

    return train


def training(log):
    return [step for step in log if step.get("training")]


def assert_three_epochs(logs, steps=STEPS, samples=70):
    ranks = list(map(training, logs))
    assert list(map(len, ranks)) == [3 * steps] * 2
    epochs = [
        [id for own in ranks for step in own[at : at + steps] for id in step["ids"]] for at in (0, steps, 2 * steps)
    ]
    assert all(len(epoch) == len(set(epoch) & set(TRAIN)) == samples for epoch in epochs)
    assert len(set(map(tuple, epochs))) == 3


def evaluated(logs):
    return sorted(id for log in logs for step in log if step.get("training") is False for id in step["ids"])


def gathered(log):
    return sorted(id for step in log for id in step.get("gathered", ()))


def test_pytorch_and_torchdata(train):
    logs = train(recipe("PyTorch and torchdata"))
    assert_three_epochs(logs)
    assert evaluated(logs) == VALIDATION


def test_accelerate(train):
    assert_three_epochs(train(recipe("accelerate")))


def test_accelerate_dispatches_batches(train):
    logs = train(PREPARED.format(dispatch=None))
    assert_three_epochs(logs)
    assert gathered(logs[0]) == VALIDATION


def test_accelerate_lets_each_rank_read(train):
    logs = train(PREPARED.format(dispatch=False))
    assert_three_epochs(logs, steps=4, samples=64)
    assert "accelerate would repeat samples" in logs[0][-1]["error"]


def test_hugging_faces_trainer(train):
    program = recipe("Hugging Face's Trainer").replace('"run", num', '"run", learning_rate=0.05, num')
    logs = train(program + "note(gathered=predictions.label_ids.tolist())")
    assert_three_epochs(logs)
    assert gathered(logs[0]) == VALIDATION


@pytest.mark.parametrize("workers", [2, 0])
def test_lightning(train, workers):
    logs = train(f"options['num_workers'] = {workers}\n" + recipe("Lightning"))
    assert_three_epochs(logs)
    assert evaluated(logs) == sorted(3 * VALIDATION)


def test_grain(train):
    ranks = [[id for step in log for id in step["ids"]] for log in train(recipe("Grain"))]
    assert all(sorted(ranks[0][at : at + 35] + ranks[1][at : at + 35]) == TRAIN for at in (0, 35, 70))
