"""Dataflow up to the point of submission. A template is written in place of a job, so no service is asked."""

import json
from pathlib import Path

import pytest

from tests.integration.harness import assert_same_dataset, call, job, tool, without_progress

pytestmark = pytest.mark.integration


def new_worker(folder, staged, like):
    """An environment that has what Beam's launcher installs from the staged files, and nothing else."""
    uv = tool("uv/bin/uv")
    call(uv, "venv", "--python", like.program, folder)
    wheels = [staged / name for name in (staged / "extra_packages.txt").read_text().split()]
    call(tool("uv/bin/pip"), "--python", folder / "bin/python", "install", "--no-deps", *wheels)
    call(uv, "pip", "install", "--python", folder, *wheels)  # Their dependencies; pip would take minutes.
    return folder / "bin/python"


def test_the_staged_files_alone_run_the_job(
    write_template, dataflow_python, mapped_job_on_gcs, gcs, local_mapped_output, tmp_path
):
    result = write_template(dataflow_python, mapped_job_on_gcs)

    assert (result.stdout, without_progress(result.stderr)) == ("Wrote the template. No job was started.\n", [])
    assert not gcs.fs.exists(f"{gcs.url}/shards/manifest.json")
    environment = json.loads((tmp_path / "template.json").read_text())["environment"]
    folder = environment["sdkPipelineOptions"]["options"]["pipelineUrl"].removeprefix(f"{gcs.url}/")
    staged = gcs.download(folder.removesuffix("/pipeline.pb"), tmp_path / "staged")
    packages = {package["name"] for package in environment["workerPools"][0]["packages"]}
    assert {path.name for path in staged.glob("tarloom*.whl")} < packages

    worker = new_worker(tmp_path / "worker", staged, like=dataflow_python)
    call(worker, "-c", "import PIL, s3fs, soundfile")
    call(worker, "-I", Path(__file__).with_name("staged_pipeline.py"), staged, cwd=staged)

    assert_same_dataset(gcs.download("shards", tmp_path / "shards"), local_mapped_output)


def test_warns_of_a_local_path(write_template, dataflow_python, gcs, dataset):
    result = write_template(dataflow_python, job({"paths": [str(dataset / "chunk-0.tar")]}, gcs.place("shards")))

    (line,) = without_progress(result.stderr)
    assert line.startswith("warning: The runner's workers may not see these local paths: ")
    assert "chunk-0.tar" in line
