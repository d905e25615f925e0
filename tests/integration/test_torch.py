"""With real PyTorch, which lives in an environment of its own."""

import json
from pathlib import Path

import pytest

from tests.integration.harness import REJECTS, SAMPLES, call

pytestmark = pytest.mark.integration

PROGRAM = Path(__file__).with_name("torch_user.py")


# A forked worker inherits open files and clients. A spawned one gets a pickle, which holds neither.
@pytest.mark.parametrize(("place", "start_method"), [("disk", "fork"), ("s3", "fork"), ("s3", "spawn")])
def test_a_data_loader_gets_every_sample_once(torch_python, local_output, minio, place, start_method):
    output = local_output
    if place == "s3":
        output = f"{minio.url}/shards"
        minio.fs.put(str(local_output), output, recursive=True)
    login = {f"FSSPEC_S3_{key.upper()}": value for key, value in minio.options.items()}

    result = call(torch_python.program, "-I", PROGRAM, "load", output, start_method, **login)

    loaded = json.loads(result.stdout)
    ids = sorted({f"{number:04d}" for number in range(SAMPLES)} - REJECTS.keys())
    assert sorted(loaded["samples"]) == [[id, float(id), f"class {int(id) % 7}"] for id in ids]
    assert sorted(loaded["workers"]) == [0, 1]


def test_pth_round_trips(torch_python, tmp_path):
    result = call(torch_python.program, "-I", PROGRAM, "pth", tmp_path)

    assert json.loads(result.stdout) == [[0, 1, 2], [3, 4, 5]]
