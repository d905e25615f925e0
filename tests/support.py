"""Builds small archives and reads them back, with `tarfile` as the independent party."""

import io
import json
import subprocess
import sys
import tarfile
from pathlib import Path

import numpy as np

from tests.conftest import SHARED


def expected(section):
    """A section of the corpus's answers. Without the corpus, one placeholder, so that its test skips or fails."""
    path = SHARED / "corpus/expected.json"
    return json.loads(path.read_text())[section] if path.exists() else {"corpus is absent": {}}


def tar_bytes(members, format=tarfile.GNU_FORMAT):
    """`members` is a dict or a list of pairs: name to bytes, text, or the attributes of a `TarInfo`."""
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=format) as tar:
        for name, data in members.items() if isinstance(members, dict) else members:
            info = tarfile.TarInfo(name)
            if isinstance(data, dict):
                for key, value in data.items():
                    setattr(info, key, value)
                tar.addfile(info)
            else:
                data = data.encode() if isinstance(data, str) else data
                info.size = len(data)
                tar.addfile(info, io.BytesIO(data))
    return buffer.getvalue()


def write_tar(path, members, **options):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(tar_bytes(members, **options))
    return path


def npy(array):
    buffer = io.BytesIO()
    np.save(buffer, np.asanyarray(array))
    return buffer.getvalue()


def read_tar(path):
    with tarfile.open(path) as tar:
        return {member.name: tar.extractfile(member).read() for member in tar}


def read_manifest(output):
    return json.loads((Path(output) / "manifest.json").read_text())


def written(output):
    """Every member of an output folder's tar shards, in order."""
    shards = read_manifest(output)["shards"]
    return {name: data for shard in shards for name, data in read_tar(Path(output) / shard["path"]).items()}


def shard_bytes(output):
    return {shard["path"]: (Path(output) / shard["path"]).read_bytes() for shard in read_manifest(output)["shards"]}


def rejects(output):
    lines = [line for path in sorted(Path(output).glob("rejects/*.jsonl")) for line in path.read_text().splitlines()]
    return {reject["id"]: reject for reject in map(json.loads, lines)}


def duplicates(output):
    """The id that was kept for each duplicate."""
    lines = [line for path in Path(output).glob("duplicates/*.jsonl") for line in path.read_text().splitlines()]
    return {line["id"]: line["kept"] for line in map(json.loads, lines)}


def tarloom_command(*arguments, **options):
    """Run the command line in a process of its own."""
    command = [sys.executable, "-m", "tarloom", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
