"""What test_recipes.py runs in the environment that has PyTorch: a recipe of docs/stream.md, on two ranks.

recipe_user.py PROGRAM RUNS, where each run is a folder to work in and the number of steps after which it is killed.
Each rank appends a line of JSON to FOLDER/RANK.jsonl for every batch that the model gets.
"""

import ast
import json
import multiprocessing
import os
import socket
import sys
from pathlib import Path

import torch


def collate(samples):
    numbers = torch.tensor([int(sample["id"]) for sample in samples])
    return {"features": torch.stack([torch.tensor(sample["npy"]) for sample in samples]), "labels": numbers}


def note(**entry):
    with open(f"{os.environ['RANK']}.jsonl", "a") as log:
        print(json.dumps(entry), file=log)


class Model(torch.nn.Module):
    def __init__(self, steps):
        super().__init__()
        self.layer, self.steps = torch.nn.Linear(4, 3), steps

    def forward(self, features, labels):
        if self.training and self.steps == 0:
            os.killpg(0, 9)  # With its workers, as a scheduler would.
        logits = self.layer(features)
        loss = torch.nn.functional.cross_entropy(logits, labels % 3)
        note(training=self.training, ids=labels.tolist(), loss=loss.item())
        self.steps -= self.training
        return {"loss": loss, "logits": logits}


def lightning_module(model, optimizer):
    import lightning

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = model

        def training_step(self, batch):
            return self.model(**batch)["loss"]

        def validation_step(self, batch):
            if not self.trainer.sanity_checking:
                self.model(**batch)

        def configure_optimizers(self):
            return optimizer

    return Module()


def run_rank(program, steps, rank, port):
    os.setpgid(0, 0)
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), MASTER_PORT=str(port))
    torch.manual_seed(0)
    model = Model(steps)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    names = {"model": model, "optimizer": optimizer, "collate": collate, "SAVE_EVERY": 1, "note": note}
    if "lightning_module" in program:
        names["lightning_module"] = lightning_module(model, optimizer)
    exec(program, names)


def main(program, runs):
    os.environ.update(WORLD_SIZE="2", LOCAL_WORLD_SIZE="2", MASTER_ADDR="127.0.0.1", ACCELERATE_USE_CPU="true")
    for statement in ast.parse(program).body:  # Once, and not in each rank of each run.
        if isinstance(statement, ast.Import | ast.ImportFrom):
            exec(ast.unparse(statement), {})
    __import__("torch._dynamo")
    for folder, dataset, steps in runs:
        os.makedirs(folder, exist_ok=True)
        os.chdir(folder)
        Path("out").unlink(missing_ok=True)
        Path("out").symlink_to(dataset)
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        context = multiprocessing.get_context("fork")
        ranks = [context.Process(target=run_rank, args=(program, steps, rank, port)) for rank in (0, 1)]
        for rank in ranks:
            rank.start()
        for rank in ranks:
            rank.join(120)
            rank.kill()
        if [rank.exitcode for rank in ranks] != [-9 if steps >= 0 else 0] * 2:
            sys.exit(f"The ranks ended with {[rank.exitcode for rank in ranks]}")


if __name__ == "__main__":
    main(sys.argv[1], json.loads(sys.argv[2]))
