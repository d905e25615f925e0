"""What test_streaming_dataset.py runs in the environment that has PyTorch. Prints JSON."""

import itertools
import json
import os
import pickle
import sys
from pathlib import Path

import torch
import torch.distributed
import torch.multiprocessing
from torchdata.stateful_dataloader import StatefulDataLoader

import tarloom
from tarloom.torch import StreamingDataset

OPTIONS = {"split": "*", "shuffle": 7, "fields": ["npy"]}


def ids(batch):
    return [sample["id"] for sample in batch] if isinstance(batch, list) else [batch["id"]]


def steps(loader, count=None):
    return list(map(ids, itertools.islice(loader, count)))


def train(rank, world_size, output, folder, batch_size, count):
    """Take `count` steps as one rank, from the checkpoint if there is one. Rank 0 saves the next one."""
    torch.distributed.init_process_group(
        "gloo", f"file://{folder}/group-{world_size}", rank=rank, world_size=world_size
    )
    dataset = StreamingDataset(output, **OPTIONS)
    loader = StatefulDataLoader(
        dataset, batch_size=batch_size, num_workers=2, collate_fn=ids, multiprocessing_context="fork"
    )
    if (checkpoint := folder / "checkpoint.pt").exists():
        loader.load_state_dict(torch.load(checkpoint))
    else:
        dataset.set_epoch(3)
    seen = []
    for batch in itertools.islice(loader, count):
        everyone = [None] * world_size
        torch.distributed.all_gather_object(everyone, batch)  # It would hang if a rank had fewer steps.
        seen.append(everyone)
    if rank == 0:
        torch.save(loader.state_dict(), checkpoint)
        (folder / "seen.json").write_text(json.dumps(seen))
    torch.distributed.destroy_process_group()


def ranks(output, folder, batch_size):
    """Stop two ranks in the middle of their workers' round, and resume as three."""
    runs, folder = [], Path(folder)
    for world_size, count in ((2, 5), (3, None)):
        arguments = world_size, output, folder, json.loads(batch_size), count
        torch.multiprocessing.start_processes(train, arguments, world_size, start_method="fork")
        runs.append(json.loads((folder / "seen.json").read_text()))
    return runs


def loaders(output):
    """Use the dataset in one process, in the other ways that docs/stream.md describes."""

    def loader_of(workers, batch_size=None, persistent=False, context=None, **options):
        dataset = StreamingDataset(output, **OPTIONS, **options)
        return StatefulDataLoader(
            dataset,
            batch_size,
            num_workers=workers,
            collate_fn=same,
            persistent_workers=persistent,
            multiprocessing_context=context,
        )

    found = {}
    persistent = loader_of(2, persistent=True, context="spawn", start=10)
    for epoch in (0, 1):
        persistent.dataset.set_epoch(epoch)
        found[f"epoch {epoch}"] = len(persistent), steps(persistent)

    found["whole"], found["length"] = steps(loader_of(2, 4)), len(loader_of(2, 4))
    found["second epoch"] = steps(loader_of(2, 4, epoch=1))
    stopped, resumed, reshaped = loader_of(2, 4), loader_of(2, 4), loader_of(3)
    before = steps(stopped, 3)
    resumed.load_state_dict(stopped.state_dict())
    found["resumed"], found["after resumed"] = before + steps(resumed), steps(resumed)
    reshaped.dataset.load_state_dict(stopped.state_dict())
    found["other workers"] = before + steps(reshaped)
    try:
        stopped.dataset.state_dict()
    except tarloom.ConfigError as error:
        found["state without workers"] = str(error)

    alone, after = loader_of(0).dataset, loader_of(0, rank=1, world_size=2).dataset
    steps(alone, 7)
    after.load_state_dict(json.loads(json.dumps(alone.state_dict())))
    found["no loader"] = steps(after)
    try:
        StreamingDataset(output, split="*", shuffle=8).load_state_dict(alone.state_dict())
    except tarloom.ConfigError as error:
        found["other seed"] = str(error)

    finished, following = loader_of(0), loader_of(0)
    steps(finished)
    following.load_state_dict(finished.state_dict())
    following.dataset.set_epoch(1)
    found["after a finished epoch"] = steps(following)

    skipping = loader_of(2, 4)
    skipping.load_state_dict(stopped.state_dict())
    skipping.dataset.set_epoch(1)
    found["after an unfinished epoch"] = steps(skipping)

    batched = StatefulDataLoader(
        StreamingDataset(output, split="*", batch_size=7), None, num_workers=3, collate_fn=same
    )
    found["batches"] = len(batched), steps(batched)
    return found


def others(output):
    from accelerate import Accelerator

    def loader_of(dataset, workers, batch_size=None, state=None, **options):
        loader = StatefulDataLoader(dataset, batch_size, num_workers=workers, collate_fn=same, **options)
        loader.load_state_dict(state or {})
        return loader

    def dataset_of(**options):
        return StreamingDataset(output, **OPTIONS, **options)

    found = {}
    copied = loader_of(pickle.loads(pickle.dumps(dataset_of())), 2, persistent_workers=True)
    found["pickled"] = [steps(copied), steps(copied)]
    copied.dataset.set_epoch(0)
    found["pickled"].append(steps(copied))

    dataset, found["loaders of any shape"] = dataset_of(), []
    for workers in (2, 3, 0):
        torch.manual_seed(0)  # So that the workers' seeds do not tell the passes apart.
        found["loaders of any shape"].append(steps(loader_of(dataset, workers)))

    ended, following = dataset_of(), dataset_of()
    steps(ended)
    following.load_state_dict(ended.state_dict())
    found["state after a pass"] = steps(following)

    state, found["ranks 1, 2, 1"] = None, []
    for world_size, count in ((1, 3), (2, 1), (1, None)):
        ranks = [loader_of(dataset_of(rank=rank, world_size=world_size), 2, 4, state) for rank in range(world_size)]
        found["ranks 1, 2, 1"] += [steps(rank, count) for rank in ranks]
        state = ranks[0].state_dict()

    wrapped = loader_of(torch.utils.data.ChainDataset([dataset_of()]), 0)
    steps(wrapped, 2)
    try:
        steps(loader_of(torch.utils.data.ChainDataset([dataset_of()]), 0, state=wrapped.state_dict()))
    except tarloom.ConfigError as error:
        found["wrapped"] = str(error)

    upgraded = dataset_of()
    old = {"tarloom_stream": 1, "order": "0", "epoch": 2, "start": 0, "stop": 99, "world_size": 1, "taken": 7}
    upgraded.load_state_dict(old)
    found["state of 0.2.0"] = steps(upgraded)

    prepared = Accelerator(cpu=True).prepare(
        torch.utils.data.DataLoader(dataset_of(epoch=2, start=80), 10, collate_fn=numbers)
    )
    found["under accelerate"] = [f"{number:04d}" for batch in prepared for number in batch.tolist()]

    def mix_of(**place):
        budget = {"value": "npy.shape[0]", "total": 50}
        mix = {output: 1, f"{output}@1": 2}
        return StreamingDataset(mix, where='id < "0100"', batch_size=budget, drop_last=False, **OPTIONS, **place)

    stopped = loader_of(mix_of(), 2)
    seen = steps(stopped, 3)
    for rank in range(3):
        seen += steps(loader_of(mix_of(rank=rank, world_size=3), 2, state=stopped.state_dict()))
    found["mix with a budget"] = steps(mix_of()), seen

    os.environ["WORLD_SIZE"] = "2"
    try:
        steps(dataset_of())
    except tarloom.ConfigError as error:
        found["no rank"] = str(error)
    return found


def numbers(samples):
    return torch.tensor([int(sample["id"]) for sample in samples])


def same(batch):
    return batch


if __name__ == "__main__":
    print(json.dumps({"ranks": ranks, "loaders": loaders, "others": others}[sys.argv[1]](*sys.argv[2:])))
