"""What test_readers.py runs in the environment of each reader, without tarloom. Prints JSON.

`line` is the reader's line in docs/formats.md, and runs as it stands there.
"""

import itertools
import json
import sys


def run_line(line, **names):
    return eval(line, names)


def energon(line):
    from megatron import energon

    class Encoder(energon.DefaultTaskEncoder):
        cookers = (energon.Cooker(energon.stateless(cook)),)

    def loader(rank, world_size):
        config = energon.WorkerConfig(rank=rank, world_size=world_size, num_workers=0)
        settings = {"worker_config": config, "task_encoder": Encoder(), "batch_size": None}
        return run_line(line, energon=energon, settings=settings), settings

    def captions(samples):
        return [sample.text for sample in samples]

    def training():
        options = {"shuffle_buffer_size": 5, "max_samples_per_sequence": 3}
        return energon.get_savable_loader(energon.get_train_dataset("out", **options, **loader(0, 1)[1]))

    stopped, resumed = training(), training()
    samples = iter(stopped)
    captions(itertools.islice(samples, 7))
    resumed.restore_state_rank(stopped.save_state_rank())
    return {
        "ranks": [captions(energon.get_loader(loader(rank, 2)[0])) for rank in (0, 1)],
        "val": captions(energon.get_loader(energon.get_val_dataset("out", **loader(0, 1)[1]))),
        "continued": captions(itertools.islice(samples, 9)),
        "resumed": captions(itertools.islice(resumed, 9)),
    }


def cook(sample):
    from megatron.energon import TextSample, basic_sample_keys

    return TextSample(**basic_sample_keys(sample), text=sample["txt"])


def dali(line, shard_glob, index_glob):
    from glob import glob

    from nvidia.dali import fn, pipeline_def, tfrecord

    @pipeline_def(batch_size=1, num_threads=1, device_id=None)
    def graph():
        names = {"shards": sorted(glob(shard_glob)), "indexes": sorted(glob(index_glob))}
        outputs = run_line(line, fn=fn, tfrecord=tfrecord, **names)
        return outputs["txt"] if isinstance(outputs, dict) else outputs[-1]

    pipeline = graph()
    pipeline.build()
    (count,) = pipeline.epoch_size().values()
    return [pipeline.run()[0].at(0).tobytes().decode() for _ in range(count)]


def open_clip(line):
    import shlex

    import torch
    from open_clip.model_traits import CLIP_TRAITS
    from open_clip_train.data import get_wds_dataset
    from open_clip_train.params import parse_args

    def tokenizer(text):
        return torch.tensor([[int(text.split()[-1])]])

    arguments = parse_args([*shlex.split(line)[3:], "--batch-size=1", "--workers=1"])
    arguments.rank, arguments.world_size = 0, 1
    data = get_wds_dataset(
        arguments, lambda image: torch.tensor(image.size), is_train=True, tokenizer=tokenizer, model_traits=CLIP_TRAITS
    )
    batches = list(data.dataloader)
    return {
        "length": data.dataloader.num_samples,
        "captions": [f"caption {batch['text'].item()}" for batch in batches],
        "sizes": [batch["image"][0].tolist() for batch in batches],
    }


def duckdb(line):
    import duckdb

    return [text for (text,) in run_line(line, duckdb=duckdb).select("txt").fetchall()]


def polars(line):
    import polars

    return run_line(line, polars=polars).collect()["txt"].to_list()


if __name__ == "__main__":
    readers = {reader.__name__: reader for reader in (energon, dali, open_clip, duckdb, polars)}
    print(json.dumps(readers[sys.argv[1]](*sys.argv[2:])))
