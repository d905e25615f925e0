"""The servers, runners and Python environments of scripts/install-integration-tools, all on loopback."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

import pytest

from tests.integration.dataflow_api import DataflowApi
from tests.integration.harness import (
    BAD_IDS,
    MINIO_PASSWORD,
    MINIO_USER,
    REJECTS,
    ROOT,
    SAMPLES,
    Python,
    Store,
    call,
    example_options,
    free_port,
    job,
    layered_environment,
    mapped_job,
    tool,
    write_dataset,
)
from tests.support import read_manifest, rejects, written


@contextmanager
def serving(command, port, log, **variables):
    with log.open("w") as file:
        server = subprocess.Popen(list(map(str, command)), stdout=file, stderr=file, env=os.environ | variables)
    try:
        deadline = time.monotonic() + 60
        while True:
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            assert server.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.05)
        yield
    finally:
        server.kill()
        server.wait()


@pytest.fixture(scope="session")
def gcs_server(tmp_path_factory):
    port = free_port()
    host = f"127.0.0.1:{port}"
    command = [tool("bin/fake-gcs-server"), "-scheme", "http", "-host", "127.0.0.1", "-port", port]
    command += ["-backend", "memory", "-external-url", f"http://{host}", "-public-host", host]
    with serving(command, port, tmp_path_factory.mktemp("gcs") / "log"):
        yield f"http://{host}"


@pytest.fixture(scope="session")
def minio_server(tmp_path_factory):
    port, folder = free_port(), tmp_path_factory.mktemp("minio")
    command = [tool("conda/bin/minio"), "server", folder / "data", "--address", f"127.0.0.1:{port}"]
    command += ["--certs-dir", folder / "certs"]
    login = {"MINIO_ROOT_USER": MINIO_USER, "MINIO_ROOT_PASSWORD": MINIO_PASSWORD}
    with serving(command, port, folder / "log", MINIO_UPDATE="off", MINIO_BROWSER="off", **login):
        yield f"http://127.0.0.1:{port}"


@pytest.fixture
def gcs(gcs_server):
    return Store.new_bucket("gs", {"token": "anon", "endpoint_url": gcs_server})


@pytest.fixture
def minio(minio_server):
    return Store.new_bucket("s3", {"key": MINIO_USER, "secret": MINIO_PASSWORD, "endpoint_url": minio_server})


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """Built from a copy, so that no old build folder adds to it."""
    folder = tmp_path_factory.mktemp("wheel")
    for package in ("tarloom", "pipeline", "transforms", "configs"):
        shutil.copytree(ROOT / package, folder / package, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    call(tool("uv/bin/uv"), "build", "--wheel", cwd=folder)
    return next(folder.glob("dist/*.whl"))


@pytest.fixture(scope="session")
def flink_python(wheel, tmp_path_factory):
    return Python(layered_environment(tmp_path_factory.mktemp("flink-python"), "flink-python", wheel))


@pytest.fixture(scope="session")
def dataflow_python(wheel, tmp_path_factory):
    return Python(layered_environment(tmp_path_factory.mktemp("dataflow-python"), "dataflow-python", wheel))


@pytest.fixture(scope="session")
def torch_python(wheel, tmp_path_factory):
    return Python(layered_environment(tmp_path_factory.mktemp("torch") / "python", "conda", wheel))


@pytest.fixture(scope="session")
def dataset(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("dataset") / "chunks")


@pytest.fixture(scope="session")
def local_output(dataset):
    """What the local runner makes of the dataset, from disk to disk."""
    output = dataset.parent / "shards"
    Python().run_job(dataset.parent, job({"paths": [str(dataset)]}, {"path": str(output)}))
    assert {id: reject["reason"] for id, reject in rejects(output).items()} == REJECTS
    assert read_manifest(output)["counts"]["samples_written"] == SAMPLES - len(REJECTS)
    return output


@pytest.fixture(scope="session")
def local_mapped_output(dataset, tmp_path_factory):
    folder = tmp_path_factory.mktemp("mapped")
    (folder / "bad.txt").write_bytes(BAD_IDS)
    Python().run_job(folder, mapped_job(folder, {"paths": [str(dataset)]}, {"path": "shards"}, "bad.txt"))
    counts = read_manifest(folder / "shards")["counts"]
    assert (counts["samples_rejected"], counts["samples_filtered"]) == (0, len(REJECTS) + 1)
    assert written(folder / "shards")["0001.stamp.txt"] == b"stamped"
    return folder / "shards"


@pytest.fixture
def mapped_job_on_gcs(gcs, dataset, tmp_path):
    gcs.fs.pipe_file(f"{gcs.url}/bad.txt", BAD_IDS)
    return mapped_job(tmp_path, gcs.upload(dataset, "chunks"), gcs.place("shards"), f"{gcs.url}/bad.txt")


@pytest.fixture
def dataflow_api():
    with DataflowApi() as api:
        yield api
        api.shutdown()


@pytest.fixture
def submit_to_dataflow(dataflow_api, gcs, gcs_server, tmp_path, monkeypatch):
    """Runs a job with every client pointed at the mock of Dataflow or at the GCS emulator."""
    monkeypatch.setenv("STORAGE_EMULATOR_HOST", gcs_server)
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path / "no-gcloud"))
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS", raising=False)
    options = [*example_options("dataflow"), f"--temp_location={gcs.url}/dataflow", "--no_auth"]
    options += [f"--dataflow_endpoint={dataflow_api.endpoint}"]
    return lambda python, config, *flags, **expected: python.run_job(tmp_path, config, *options, *flags, **expected)


@pytest.fixture
def write_template(submit_to_dataflow, tmp_path):
    flag = f"--template_location={tmp_path}/template.json"
    return lambda python, config, **expected: submit_to_dataflow(python, config, flag, **expected)
