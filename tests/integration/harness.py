"""Runs programs, fills buckets, and makes the job that the runner tests share."""

import gzip
import json
import os
import random
import re
import signal
import socket
import subprocess
import sys
import time
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import fsspec
import numpy as np
import psutil
import pytest

from tests.support import npy, read_manifest, rejects, tar_bytes

ROOT = Path(__file__).parent.parent.parent
MINIO_USER, MINIO_PASSWORD = "tarloom-test", "tarloom-test-password"
SAMPLES = 600
REJECTS = {"0007": "bad_shape", "0101": "missing_field", "0202": "missing_row", "0303": "bad_payload"}
BAD_IDS = "\n".join(REJECTS).encode()
NO_CLOUD = {"NO_GCE_CHECK": "true", "GCSFS_NO_TELEMETRY": "1", "GCSFS_EXPERIMENTAL_ZB_HNS_SUPPORT": "false"}
"""Keeps a program that lacks the tests' environment from asking the cloud's metadata address."""


def tool(name):
    path = ROOT / ".tools" / name
    if not path.exists():
        pytest.fail(f"{path} is missing. Run: scripts/install-integration-tools", pytrace=False)
    return path


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def wait_for(is_true, seconds=120):
    deadline = time.monotonic() + seconds
    while not is_true():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def living(session):
    found = []
    for process in psutil.process_iter():
        with suppress(ProcessLookupError, psutil.NoSuchProcess):
            if os.getsid(process.pid) == session and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def call(*command, cwd=None, status=0, meanwhile=None, seconds=400, **variables):
    """Run a program. Check its exit status, and that it leaves no process behind, such as a job server."""
    variables["PYTHONDONTWRITEBYTECODE"] = ""  # uv compiles nothing, and Beam and PyTorch are large.
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    command = list(map(str, command))
    with subprocess.Popen(command, cwd=cwd, env=os.environ | variables, start_new_session=True, **pipes) as process:
        try:
            if meanwhile:
                meanwhile(process)
            stdout, stderr = process.communicate(timeout=seconds)
            wait_for(lambda: not living(process.pid))
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    assert process.returncode == status, f"{stdout[-2000:]}\n{stderr[-6000:]}"
    return subprocess.CompletedProcess(command, process.returncode, stdout, stderr)


def layered_environment(folder, base, *wheels):
    """Make an environment that sees the packages of one in .tools and leaves that one as it is. Return its Python."""
    uv, base = tool("uv/bin/uv"), tool(base).resolve()
    call(uv, "venv", "--python", base / "bin/python", folder)
    packages = next(base.glob("lib/python*/site-packages")).resolve()  # conda has a link to it too.
    (folder / packages.relative_to(base) / "base.pth").write_text(f"{packages}\n")
    for wheel in wheels:
        call(uv, "pip", "install", "--python", folder, "--no-deps", wheel)
    return folder / "bin/python"


@dataclass(frozen=True)
class Python:
    """An environment that has tarloom. Commands run outside the checkout, so they import what is installed."""

    program: Path = Path(sys.executable)

    def run_job(self, folder, config, *arguments, **options):
        (folder / "job.json").write_text(json.dumps(config))
        return call(self.program, "-m", "tarloom", "run", "job.json", *arguments, cwd=folder, **options)


@dataclass(frozen=True)
class Store:
    """A bucket, reached with plain fsspec as the independent party."""

    url: str
    options: dict
    fs: fsspec.AbstractFileSystem

    @classmethod
    def new_bucket(cls, scheme, options):
        fs, name = fsspec.filesystem(scheme, use_listings_cache=False, **options), f"test-{uuid.uuid4().hex}"
        fs.mkdir(name)
        return cls(f"{scheme}://{name}", options, fs)

    def place(self, folder):
        return {"path": f"{self.url}/{folder}", "storage_options": self.options}

    def upload(self, local, folder):
        self.fs.pipe({f"{self.url}/{folder}/{path.name}": path.read_bytes() for path in local.iterdir()})
        return {"paths": [f"{self.url}/{folder}"], "storage_options": self.options}

    def download(self, folder, local):
        for path in self.fs.find(f"{self.url}/{folder}"):
            target = local / path.partition(f"/{folder}/")[2]
            target.parent.mkdir(parents=True, exist_ok=True)
            target.write_bytes(self.fs.cat_file(path))
        return local


def write_dataset(folder):
    """Small samples whose members lie in different chunks, one of them gzipped, with a table and four bad samples."""
    chance = random.Random(4)
    ids = [f"{number:04d}" for number in range(SAMPLES)]
    members = {f"{id}.npy": npy(np.full((3, 5 if id == "0007" else 4), int(id), "float32")) for id in ids}
    members |= {f"{id}.json": "{" if id == "0303" else json.dumps({"number": int(id)}) for id in ids}
    members |= {f"{id}.bin": chance.randbytes(chance.randrange(2000)) for id in ids if id != "0101"}
    members["0005.bin"] = chance.randbytes(3_000_000)  # Too big for the runner's shuffle.
    members["labels.tsv"] = "id\tlabel\n" + "".join(f"{id}\tclass {int(id) % 7}\n" for id in ids if id != "0202")
    scattered = chance.sample(sorted(members.items()), len(members))
    folder.mkdir()
    for index in range(3):
        (folder / f"chunk-{index}.tar").write_bytes(tar_bytes(scattered[index::4]))
    (folder / "chunk-3.tar.gz").write_bytes(gzip.compress(tar_bytes(scattered[3::4])))
    return folder


def job(source, target, **settings):
    """The job for `write_dataset`."""
    return {
        "input": source,
        "fields": {"npy": {"dtype": "float32", "shape": [3, 4]}, "json": {"type": "json"}, "bin": {"type": "bytes"}},
        "tables": [{"member": "labels.tsv", "key": "id", "into": "meta"}],
        "splits": {"train": 0.9, "validation": 0.1},
        "output": target | {"shard_samples": 100, "shuffle": 7},
    } | settings


def mapped_job(folder, source, target, id_list):
    """A job with a module of the user's in `folder`. `id_list` is to hold BAD_IDS, so that nothing is rejected."""
    (folder / "my_steps.py").write_text('def stamp(sample):\n    return sample | {"stamp.txt": "stamped"}\n')
    return job(source, target, map="my_steps:stamp", drop_ids=id_list, filter="json.number != 9")


def published(output):
    """Shards and indexes by name. The manifest and the report name the job's own URLs and times."""
    files = {path.relative_to(output).as_posix(): path for path in output.rglob("*") if path.is_file()}
    apart = (".tarloom/", "rejects/", "manifest.json", "report.", "README.md")
    return {name: path.read_bytes() for name, path in files.items() if not name.startswith(apart)}


def assert_same_dataset(output, expected):
    assert published(output) == published(expected)
    for key in ("counts", "shards"):
        assert read_manifest(output)[key] == read_manifest(expected)[key]
    assert rejects(output).keys() == rejects(expected).keys()


def without_progress(stderr):
    return [line for line in stderr.splitlines() if not re.match(r"(scan|map|write): .* of ", line)]


def example_options(name):
    return (ROOT / "configs" / f"{name}.args").read_text().split()
