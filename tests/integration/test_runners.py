"""The command line on Flink and on Prism, from GCS to GCS."""

import re
import signal
from functools import partial

import pytest

from tests.integration.harness import (
    Python,
    assert_same_dataset,
    example_options,
    job,
    tool,
    wait_for,
    without_progress,
)
from tests.support import read_manifest

pytestmark = pytest.mark.integration

FLINK_ON_LOOPBACK = """\
jobmanager.bind-host: 127.0.0.1
taskmanager.bind-host: 127.0.0.1
taskmanager.host: 127.0.0.1
rest.bind-address: 127.0.0.1
rest.address: 127.0.0.1
"""


@pytest.fixture
def prism(tmp_path):
    options = ["--runner=PrismRunner", f"--prism_location={tool('bin/prism')}"]
    return lambda config, *flags, **expected: Python().run_job(tmp_path, config, *options, *flags, **expected)


@pytest.fixture
def flink(flink_python, tmp_path):
    (tmp_path / "config.yaml").write_text(FLINK_ON_LOOPBACK)
    options = [*example_options("flink"), "--flink_master=[local]", "--environment_type=LOOPBACK", "--parallelism=2"]
    options += [f"--flink_job_server_jar={tool('flink-runner/job-server.jar')}"]
    java = {"FLINK_CONF_DIR": str(tmp_path), "JAVA_TOOL_OPTIONS": "-Xmx2g -XX:TieredStopAtLevel=1"}
    run = partial(flink_python.run_job, tmp_path, **java)
    return lambda config, *flags, **expected: run(config, *options, *flags, **expected)


@pytest.fixture(params=["flink", "prism"])
def run_job(request):
    return request.getfixturevalue(request.param)


def test_prism_gives_the_bytes_of_the_local_run_and_shows_only_progress(prism, gcs, dataset, local_output, tmp_path):
    result = prism(job(gcs.upload(dataset, "chunks"), gcs.place("shards")))

    assert_same_dataset(gcs.download("shards", tmp_path / "shards"), local_output)
    assert {path.name for path in (tmp_path / "shards/.tarloom").iterdir()} == {"claims", "versions"}
    for stage in ("scan", "write"):
        assert re.search(rf"^{stage}: (\S+ MB) of \1$", result.stderr, re.MULTILINE)
    assert without_progress(result.stderr) == []
    assert result.stdout.startswith("Wrote 596 samples")


def test_flink_maps_in_two_slots_and_logs_with_debug(flink, mapped_job_on_gcs, gcs, local_mapped_output, tmp_path):
    result = flink(mapped_job_on_gcs, "--debug")

    assert_same_dataset(gcs.download("shards", tmp_path / "shards"), local_mapped_output)
    assert re.search(r"org\.apache\.flink.*WriteShards.*\(2/2\).* to FINISHED", result.stderr)


def test_prism_plans_and_then_maps(prism, mapped_job_on_gcs, gcs, local_mapped_output, tmp_path):
    plan = prism(mapped_job_on_gcs, "--dry-run").stdout

    manifest = read_manifest(local_mapped_output)
    assert f"{manifest['counts']['samples_written']} samples in {len(manifest['shards'])} shards" in plan
    assert not gcs.fs.find(f"{gcs.url}/shards")

    prism(mapped_job_on_gcs)

    assert_same_dataset(gcs.download("shards", tmp_path / "shards"), local_mapped_output)


def test_a_workers_error_is_short(run_job, gcs, dataset):
    source = gcs.upload(dataset, "chunks")
    gcs.fs.pipe_file(f"{gcs.url}/chunks/chunk-1.tar", (dataset / "chunk-1.tar").read_bytes()[:100_001])

    result = run_job(job(source, gcs.place("shards")), status=1)

    what, where, way_out = without_progress(result.stderr)
    assert what == "error: 1 chunk is damaged:"
    assert where.startswith(f"  {gcs.url}/chunks/chunk-1.tar at offset ")
    assert way_out.endswith("before the damage.")
    assert not gcs.fs.exists(f"{gcs.url}/shards/manifest.json")


def test_a_config_error_in_a_worker_has_its_status(prism, gcs, dataset):
    # Which splits there are is known only once the samples are read.
    splits = {"splits": None, "split_from": "id[3]"}
    target = gcs.place("shards") | {"pattern": "{index}.tar"}

    result = prism(job(gcs.upload(dataset, "chunks"), target, **splits), status=2)

    (line,) = without_progress(result.stderr)
    assert line.startswith("error: output.pattern gives two shards one name")


def test_ctrl_c_ends_the_job_and_its_server(prism, gcs, dataset, tmp_path):
    (tmp_path / "slow.py").write_text("import time\ndef wait(_):\n    open('mapping', 'w').close(), time.sleep(600)\n")

    def interrupt(process):
        wait_for(lambda: (tmp_path / "mapping").exists() or process.poll() is not None)
        process.send_signal(signal.SIGINT)

    config = job(gcs.upload(dataset, "chunks"), gcs.place("shards"), map="slow:wait")
    result = prism(config, status=130, meanwhile=interrupt)

    assert "".join(without_progress(result.stderr)).startswith("Stopped.")
    assert "Traceback" not in result.stderr


def test_an_environment_for_flink_is_told_what_dataflow_needs(write_template, flink_python, gcs, dataset):
    result = write_template(flink_python, job(gcs.upload(dataset, "chunks"), gcs.place("shards")), status=2)

    assert "pip install 'apache-beam[gcp]'" in result.stderr
