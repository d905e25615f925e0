"""What travels to a cluster's workers. These need no tool, so they are part of `make test`."""

import zipfile
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path

import apache_beam as beam
import pytest
from apache_beam.options.pipeline_options import FlinkRunnerOptions, PipelineOptions, SetupOptions

from tarloom.pipeline.runners.cluster import ship_to_workers
from tarloom.pipeline.runners.flink import on_flink_cluster
from tarloom.transforms import Reshard
from tests.integration.harness import ROOT, example_options, job
from tests.support import write_tar

TARLOOM = f"tarloom-{version('tarloom')}-py3-none-any.whl"
MODULES = "tarloom_job_modules-0-py3-none-any.whl"
FLINK = "--runner=FlinkRunner --flink_master=localhost:8081"


def shipped(arguments, modules=()):
    """Each extra package by name, with the contents of those that exist."""
    options = PipelineOptions(arguments.split())
    given = options.view_as(SetupOptions).extra_packages
    packages = {}
    with ship_to_workers(options, modules):
        for path in map(Path, options.view_as(SetupOptions).extra_packages or ()):
            packages[path.name] = None
            if path.exists():
                with zipfile.ZipFile(path) as wheel:
                    packages[path.name] = {name: wheel.read(name) for name in wheel.namelist()}
    assert options.view_as(SetupOptions).extra_packages == given
    return packages


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("--runner=PrismRunner", []),
        ("--runner=DirectRunner", []),
        ("--runner=FlinkRunner", []),
        ("--runner=SparkRunner", []),
        (f"{FLINK} --environment_type=LOOPBACK", []),
        (FLINK, [TARLOOM]),
        (" ".join(example_options("flink")), [TARLOOM]),
        ("--runner=PortableRunner", [TARLOOM]),
        ("--runner=spark --spark_master_url=spark://localhost:7077", [TARLOOM]),
        ("--runner=PrismRunner --environment_type=DOCKER", [TARLOOM]),
        (f"{FLINK} --environment_type=EXTERNAL --environment_config=localhost:50000", [TARLOOM]),
        (f"{FLINK} --environment_config=apache/beam_python3.11_sdk:2.78.0", [TARLOOM]),
        (f"{FLINK} --environment_config=mine:1", []),
        (f"{FLINK} --environment_options=docker_container_image=mine:1", []),
        (f"{FLINK} --sdk_container_image=mine:1", []),
        (f"{FLINK} --sdk_container_image=mine:1 --prebuild_sdk_container_engine=local_docker", [TARLOOM]),
        (f"{FLINK} --extra_package=tarloom_steps-1.tar.gz", [TARLOOM, "tarloom_steps-1.tar.gz"]),
        (f"{FLINK} --extra_package=absent/tarloom-0.0.1.tar.gz", ["tarloom-0.0.1.tar.gz"]),
        (f"{FLINK} --setup_file={ROOT}/setup.py", []),
        (f"{FLINK} --setup_file=mine/setup.py", [TARLOOM]),
    ],
)
def test_ships_only_where_workers_lack_tarloom(arguments, expected):
    assert list(shipped(arguments)) == expected


@pytest.mark.parametrize(
    ("line", "ships"),
    [
        ("scipy  # for tarloom", True),
        ("tarloom-steps==1", True),
        ("wheels/tarloom-0.1.0-py3-none-any.whl", False),
        ("tarloom[s3] @ file:///src/checkout", False),
    ],
)
def test_a_requirements_file_may_bring_tarloom(tmp_path, line, ships):
    (tmp_path / "requirements.txt").write_text(f"numpy\n{line}\n")
    assert (TARLOOM in shipped(f"{FLINK} --requirements_file={tmp_path}/requirements.txt")) == ships


def test_the_wheel_has_every_folder_and_pins_what_is_installed():
    wheel = shipped(FLINK)[TARLOOM]

    for folder in ("pipeline", "transforms", "configs"):
        for path in (ROOT / folder).rglob("*.py"):
            assert wheel[f"tarloom/{path.relative_to(ROOT)}"] == path.read_bytes()
    assert {"tarloom/tar/reader.py", "tarloom/configs/flink.args"} < wheel.keys()
    assert not [name for name in wheel if name.endswith(".pyc")]
    metadata = wheel[f"tarloom-{version('tarloom')}.dist-info/METADATA"].decode()
    for package in ("apache-beam", "numpy", "s3fs", "pillow", "soundfile"):
        assert f"Requires-Dist: {package}=={version(package)}\n" in metadata
    assert "tensorflow" not in metadata


def test_local_modules_are_shipped_also_beside_an_own_image(tmp_path, monkeypatch):
    sources = {"single.py", "steps/__init__.py", "steps/text/clean.py"}
    for name in (*sources, "steps/data.bin", "steps/.cache/old.py", "unrelated.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.syspath_prepend(tmp_path)

    packages = shipped(f"{FLINK} --environment_config=mine:1", ["single", "steps.text.clean", "json", "numpy", "sys"])

    assert list(packages) == [MODULES]
    assert {name for name in packages[MODULES] if ".dist-info" not in name} == sources


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (FLINK, True),
        (f"{FLINK} --environment_config=mine:1", False),
        (f"{FLINK} --environment_config=mine:1 --extra_package=steps-1.tar.gz", True),
        (f"{FLINK} --artifacts_dir=/shared", False),
        ("--runner=FlinkRunner", False),
    ],
)
def test_staged_files_reach_flink_in_the_jobs_jar(arguments, expected):
    flink = PipelineOptions(arguments.split()).view_as(FlinkRunnerOptions)
    with ship_to_workers(flink), on_flink_cluster(flink):
        assert flink.flink_submit_uber_jar == expected
    assert not flink.flink_submit_uber_jar


def test_the_graph_does_not_grow_with_the_chunks_and_table_files(tmp_path):
    def graph_size(count):
        for name in (sha256(bytes(number)).hexdigest() for number in range(count)):
            write_tar(tmp_path / f"in/{name}.tar", {})
            (tmp_path / f"in/{name}.csv").write_text("id,label\n")
        tables = [{"path": f"{tmp_path}/in/*.csv", "key": "id", "into": "meta"}]
        config = job({"paths": [f"{tmp_path}/in/*.tar"]}, {"path": tmp_path / "out"}, tables=tables, dedupe="bin")
        pipeline = beam.Pipeline("FnApiRunner")
        _ = pipeline | Reshard(config)
        return pipeline.to_runner_api().ByteSize()

    few, many = graph_size(20), graph_size(300)

    assert many - few < 1000  # The names alone would add 9,000 bytes to each step that held them.
