"""Dataflow, as a template or against a mock of its API. The service itself is never asked."""

import json
import os
import signal
from pathlib import Path

import pytest

from tests.integration.dataflow_api import JOB_ID
from tests.integration.harness import assert_same_dataset, call, job, tool, without_progress
from tests.support import read_manifest, tar_bytes

pytestmark = pytest.mark.integration

ANNOUNCEMENT = (
    f"Dataflow job {JOB_ID}: https://console.cloud.google.com/dataflow/jobs/us-central1/{JOB_ID}?project=my-project"
)
TRACEBACK = """\
Traceback (most recent call last):
  File "scan.py", line 1, in scan
tarloom.errors.DataError: 1 chunk is damaged [while running 'ExplodeMembers/Scan']
"""


def staged_files(job, gcs, local):
    folder = job["environment"]["sdkPipelineOptions"]["options"]["pipelineUrl"].removeprefix(f"{gcs.url}/")
    return gcs.download(folder.removesuffix("/pipeline.pb"), local)


def run_staged(python, staged):
    call(python, "-I", Path(__file__).with_name("staged_pipeline.py"), staged, cwd=staged)


def next_line(process):
    """Return the next line of standard error that is not progress. Reads no further, unlike a buffered file."""
    while True:
        line = b""
        while not line.endswith(b"\n"):
            line += (byte := os.read(process.stderr.fileno(), 1))
            assert byte, line
        if kept := without_progress(line.decode()):
            return kept[0]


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
    template = json.loads((tmp_path / "template.json").read_text())
    staged = staged_files(template, gcs, tmp_path / "staged")
    packages = {package["name"] for package in template["environment"]["workerPools"][0]["packages"]}
    assert {path.name for path in staged.glob("tarloom*.whl")} < packages

    worker = new_worker(tmp_path / "worker", staged, like=dataflow_python)
    call(worker, "-c", "import PIL, s3fs, soundfile")
    run_staged(worker, staged)

    assert_same_dataset(gcs.download("shards", tmp_path / "shards"), local_mapped_output)


def test_warns_of_a_local_path(write_template, dataflow_python, gcs, dataset):
    result = write_template(dataflow_python, job({"paths": [str(dataset / "chunk-0.tar")]}, gcs.place("shards")))

    (line,) = without_progress(result.stderr)
    assert line.startswith("warning: The runner's workers may not see these local paths: ")
    assert "chunk-0.tar" in line


@pytest.fixture
def job_of_many_chunks(gcs):
    """Too many for the graph to hold their list."""
    gcs.fs.pipe({f"{gcs.url}/chunks/part-{n}.tar": tar_bytes([(f"{n}.txt", "text")]) for n in range(40)})
    return {"input": {"paths": [f"{gcs.url}/chunks"], "storage_options": gcs.options}, "output": gcs.place("shards")}


def test_a_template_keeps_its_list_of_chunks(write_template, dataflow_python, job_of_many_chunks, gcs, tmp_path):
    write_template(dataflow_python, job_of_many_chunks)

    staged = staged_files(json.loads((tmp_path / "template.json").read_text()), gcs, tmp_path / "staged")
    run_staged(dataflow_python.program, staged)

    assert len(read_manifest(gcs.download("shards", tmp_path / "shards"))["inputs"]) == 40
    assert gcs.fs.find(f"{gcs.url}/shards/.tarloom/template")


def test_names_the_job_at_once_and_passes_on_warnings(
    submit_to_dataflow, dataflow_api, dataflow_python, job_of_many_chunks, gcs, tmp_path
):
    dataflow_api.add_message("BASIC", "Starting 1 worker.")
    dataflow_api.add_message("WARNING", "Autoscaling: Unable to reach resize target. QUOTA_EXCEEDED")
    dataflow_api.add_message("ERROR", "The worker lost contact with the service.")

    def run_the_job(process):
        assert next_line(process) == ANNOUNCEMENT
        assert next_line(process) == "warning: Dataflow: Autoscaling: Unable to reach resize target. QUOTA_EXCEEDED"
        assert next_line(process) == "warning: Dataflow: The worker lost contact with the service."
        run_staged(dataflow_python.program, staged_files(dataflow_api.job, gcs, tmp_path / "staged"))
        dataflow_api.state = "JOB_STATE_DONE"

    result = submit_to_dataflow(dataflow_python, job_of_many_chunks, meanwhile=run_the_job)

    assert result.stdout.startswith("Wrote 40 samples")
    assert without_progress(result.stderr) == []
    output = gcs.download("shards", tmp_path / "shards")
    assert len(read_manifest(output)["inputs"]) == 40
    assert {path.name for path in (output / ".tarloom").iterdir()} == {"claims", "versions"}


@pytest.fixture
def end_job(submit_to_dataflow, dataflow_python, gcs, dataset):
    """Submits a job, and calls `end` once it has started. Returns what the command prints from then on."""

    def run(end, status):
        def meanwhile(process):
            assert next_line(process) == ANNOUNCEMENT
            end(process)

        config = job(gcs.upload(dataset, "chunks"), gcs.place("shards"))
        return without_progress(submit_to_dataflow(dataflow_python, config, meanwhile=meanwhile, status=status).stderr)

    return run


def test_a_failed_job_shows_the_workers_error(end_job, dataflow_api):
    def fail(process):
        dataflow_api.add_message("ERROR", TRACEBACK)
        dataflow_api.state = "JOB_STATE_FAILED"

    assert end_job(fail, 1) == ["warning: Dataflow: a task failed: 1 chunk is damaged", "error: 1 chunk is damaged"]


def test_a_job_that_is_cancelled_in_the_console_fails(end_job, dataflow_api):
    def cancel(process):
        dataflow_api.state = "JOB_STATE_CANCELLED"

    (line,) = end_job(cancel, 1)
    assert line.startswith("error: The runner ended the job in the state CANCELLED.")


def test_ctrl_c_cancels_the_job(end_job, dataflow_api):
    lines = end_job(lambda process: process.send_signal(signal.SIGINT), 130)

    assert "".join(lines).startswith("Stopped.")
    assert dataflow_api.state == "JOB_STATE_CANCELLED"
