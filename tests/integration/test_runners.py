"""The whole job on Flink and on Prism, from GCS to GCS."""

import re
from functools import partial

import pytest

from tests.integration.harness import Python, assert_same_dataset, example_options, job, tool

pytestmark = pytest.mark.integration

FLINK_ON_LOOPBACK = """\
jobmanager.bind-host: 127.0.0.1
taskmanager.bind-host: 127.0.0.1
taskmanager.host: 127.0.0.1
rest.bind-address: 127.0.0.1
rest.address: 127.0.0.1
"""


@pytest.fixture(params=["flink", "prism"])
def run_job(request, tmp_path):
    if request.param == "prism":
        options = ["--runner=PrismRunner", f"--prism_location={tool('bin/prism')}"]
        return lambda config, **expected: Python().run_job(tmp_path, config, *options, **expected)
    (tmp_path / "config.yaml").write_text(FLINK_ON_LOOPBACK)
    options = [*example_options("flink"), "--flink_master=[local]", "--environment_type=LOOPBACK", "--parallelism=2"]
    options += [f"--flink_job_server_jar={tool('flink/job-server.jar')}"]
    java = {"FLINK_CONF_DIR": str(tmp_path), "JAVA_TOOL_OPTIONS": "-Xmx2g -XX:TieredStopAtLevel=1"}
    run = partial(request.getfixturevalue("flink_python").run_job, tmp_path, **java)
    return lambda config, **expected: run(config, *options, **expected)


def test_gives_the_bytes_of_the_local_run_and_shows_progress(run_job, gcs, dataset, local_output, tmp_path):
    result = run_job(job(gcs.upload(dataset, "chunks"), gcs.place("shards")))

    assert_same_dataset(gcs.download("shards", tmp_path / "shards"), local_output)
    assert not gcs.fs.find(f"{gcs.url}/shards/.tarloom/staging")
    print(result.stderr, result.stdout)
    assert re.search("PROGRESS", result.stderr)


def test_a_workers_error_is_short(run_job, gcs, dataset):
    source = gcs.upload(dataset, "chunks")
    gcs.fs.pipe_file(f"{gcs.url}/chunks/chunk-1.tar", (dataset / "chunk-1.tar").read_bytes()[:100_001])

    result = run_job(job(source, gcs.place("shards")), status=1)

    print(result.stderr, result.stdout)
    assert f"{gcs.url}/chunks/chunk-1.tar" in result.stderr
    assert "on_damage" in result.stderr
    assert not re.search(r"Traceback|\bat org\.|java\.|apache_beam", result.stderr)
    assert len(result.stderr.splitlines()) < 20
    assert not gcs.fs.exists(f"{gcs.url}/shards/manifest.json")
