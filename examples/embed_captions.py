"""Adds an embedding of each caption to a WebDataset: a `map` that is a model, set up once and called in batches.

pip install huggingface_hub onnxruntime 'tokenizers>=1'
python examples/embed_captions.py INPUT OUTPUT [Beam options]
"""

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Padding, Tokenizer, Truncation

from tarloom.pipeline import run

MODEL = "Xenova/all-MiniLM-L6-v2"


class Embedder:
    def __init__(self, model: str, max_tokens: int = 256) -> None:
        tokenizer = Tokenizer.from_pretrained(model)
        tokenizer.padding, tokenizer.truncation = Padding(), Truncation(max_tokens)
        self._tokenizer = tokenizer.compile()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # There is a worker for each core. For a GPU, see `tarloom.worker_number`.
        weights = hf_hub_download(model, "onnx/model.onnx")
        self._session = onnxruntime.InferenceSession(weights, options, providers=["CPUExecutionProvider"])

    def __call__(self, samples: list[dict[str, Any]]) -> list[dict[str, Any]]:
        """Add the mean of each caption's token vectors, scaled to length 1."""
        encoded = self._tokenizer.encode_batch([sample["txt"] for sample in samples])
        ids = np.array([each.ids for each in encoded], np.int64)
        mask = np.array([each.attention_mask for each in encoded], np.int64)
        inputs = {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)}
        (tokens,) = self._session.run(["last_hidden_state"], inputs)
        vectors = (tokens * mask[:, :, None].astype(np.float32)).sum(axis=1)
        vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return [sample | {"embedding": vector} for sample, vector in zip(samples, vectors, strict=True)]


def main(source: str, output: str, beam_flags: Sequence[str] = ()) -> None:
    config = {
        "input": {"paths": [source]},
        # Only the captions are read for the model. The pictures pass by reference.
        "map": {"function": Embedder, "args": {"model": MODEL}, "fields": ["txt"], "batch_size": 64},
        "output": {"path": output},
    }
    manifest = run(config, beam_flags, progress=True)
    print(f"Embedded {manifest['counts']['samples_written']} captions.")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], sys.argv[3:])
