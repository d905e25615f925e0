"""What test_torch.py runs in the environment that has PyTorch. Prints JSON."""

import json
import sys

import torch
import webdataset

import tarloom
from tarloom.fields.codec import decode_field, encode


def collate(samples):
    wanted = [{key: sample[key] for key in ("__key__", "npy", "meta")} for sample in samples]
    return torch.utils.data.get_worker_info().id, torch.utils.data.default_collate(wanted)


def load(output, start_method):
    dataset = tarloom.open_dataset(output)
    dataset[0]  # So that the workers inherit open files and clients.
    loader = torch.utils.data.DataLoader(
        dataset, batch_size=32, shuffle=True, num_workers=2, collate_fn=collate, multiprocessing_context=start_method
    )
    workers, samples = set(), []
    for worker, batch in loader:
        workers.add(worker)
        samples += zip(batch["__key__"], batch["npy"].mean((1, 2)).tolist(), batch["meta"]["label"], strict=True)
    return {"workers": list(workers), "samples": samples}


def pth(folder):
    sample = {"__key__": "a", "pth": {"weights": torch.arange(6.0).reshape(2, 3)}}
    with tarloom.TarWriter(f"{folder}/a.tar") as writer:
        writer.write(sample)
    (member,) = tarloom.list_members(f"{folder}/a.tar")
    data = member.read()
    assert data == encode("pth", sample["pth"]) == webdataset.writer.make_encoder(True)(sample)["pth"]
    assert decode_field("pth", None, data) == data  # Nothing is unpickled unless asked.
    return decode_field("pth", None, data, allow_pickle=True)["weights"].tolist()


if __name__ == "__main__":
    print(json.dumps({"load": load, "pth": pth}[sys.argv[1]](*sys.argv[2:])))
