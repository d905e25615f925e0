"""What test_streaming_dataset.py runs to use Lightning in other ways than the recipe does. Prints JSON."""

import json
import logging
import sys

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

from tarloom import ConfigError
from tarloom.torch import StreamingDataset

QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}


class Module(lightning.LightningModule):
    def __init__(self, output, loader, options):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.zeros(1)), []
        self.output, self.loader, self.options = output, loader, options

    def train_dataloader(self):
        dataset = StreamingDataset(self.output, split="*", shuffle=7, fields=[], where='id < "0030"')
        return self.loader(dataset, batch_size=8, **self.options)

    def training_step(self, batch):
        self.seen.append(batch["id"])
        return self.weight.sum()

    def val_dataloader(self):
        return DataLoader(range(1))

    def validation_step(self, batch):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def main(output, folder):
    logging.disable(logging.WARNING)

    def fit(*runs, loader=DataLoader, saves_at=None, **options):
        """Return the batches of these runs, each of which resumes the one before, or else the error."""
        module, checkpoint = Module(output, loader, {"num_workers": 2} | options), None
        for settings in runs:
            at_epoch_end = saves_at == "epoch end"
            saver = ModelCheckpoint(folder, "last", save_on_train_epoch_end=at_epoch_end, enable_version_counter=False)
            trainer = lightning.Trainer(accelerator="cpu", callbacks=[saver], **QUIET, **settings)
            try:
                trainer.fit(module, ckpt_path=checkpoint)
            except ConfigError as error:
                return str(error)
            checkpoint = f"{folder}/last.ckpt"
            if saves_at is None:
                trainer.save_checkpoint(checkpoint)
        return module.seen

    whole = {"max_epochs": 3}
    by_saver = {
        f"{loader.__name__}, {moment}, {last}": fit({"max_epochs": 1}, last, loader=loader, saves_at=moment)
        for loader in (DataLoader, StatefulDataLoader)
        for moment in ("epoch end", "validation end")
        for last in ([whole] if loader is DataLoader else [whole, {"max_steps": 12}])
    }
    return by_saver | {
        "whole": fit(whole),
        "persistent": fit(whole, persistent_workers=True),
        "made anew": fit(whole | {"reload_dataloaders_every_n_epochs": 1}),
        "after an epoch": fit({"max_epochs": 1}, whole),
        "after an epoch, with a state": fit({"max_epochs": 1}, whole, loader=StatefulDataLoader),
        "by steps": fit(*({"max_steps": steps} for steps in (3, 4, 5, 12)), loader=StatefulDataLoader),
        "by steps, without workers": fit({"max_steps": 3}, {"max_steps": 12}, loader=StatefulDataLoader, num_workers=0)
        == fit(whole, num_workers=0),
        "limited": fit(whole | {"limit_train_batches": 1}),
        "mid-epoch without a state": fit({"max_steps": 3}, {"max_steps": 12}),
    }


if __name__ == "__main__":
    print(json.dumps(main(*sys.argv[1:])))
