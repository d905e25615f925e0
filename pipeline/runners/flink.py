"""What a job needs on a Flink cluster of other machines: a way for staged files to get there, and to be cancelled."""

import json
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from urllib.request import Request, urlopen

from apache_beam.options.pipeline_options import (
    FlinkRunnerOptions,
    GoogleCloudOptions,
    JobServerOptions,
    PipelineOptions,
    PortableOptions,
    SetupOptions,
)

from tarloom.pipeline.runners.cluster import runner_name, workers_are_here

_TIMEOUT = 10


@contextmanager
def on_flink_cluster(options: PipelineOptions) -> Iterator[Callable[[], None] | None]:
    """Within the block, `options` suit the Flink cluster that they name, if any. Gives a function that cancels."""
    flink, cloud = options.view_as(FlinkRunnerOptions), options.view_as(GoogleCloudOptions)
    if runner_name(options) != "flink" or flink.flink_master in ("[local]", "[auto]"):
        yield None
        return
    master, submits_jar, name = flink.flink_master, flink.flink_submit_uber_jar, cloud.job_name
    flink.flink_submit_uber_jar = submits_jar or _needs_uber_jar(options)
    # Beam does not tell Flink's id for the job, so it is found by its name.
    cloud.job_name = f"{name or 'tarloom'}-{uuid.uuid4().hex[:12]}"
    try:
        yield partial(_cancel, master if "://" in master else f"http://{master}", cloud.job_name)
    finally:
        # Beam overwrites the master when it submits a jar.
        flink.flink_master, flink.flink_submit_uber_jar, cloud.job_name = master, submits_jar, name


def _needs_uber_jar(options: PipelineOptions) -> bool:
    """Whether staged files can reach the task managers only inside the job's jar.

    Otherwise Beam leaves them in a temporary folder of this machine, and the job hangs while workers look for them.
    """
    portable, setup = options.view_as(PortableOptions), options.view_as(SetupOptions)
    has_other_way = options.view_as(JobServerOptions).artifacts_dir or portable.output_executable_path
    stages_files = setup.extra_packages or setup.requirements_file or setup.setup_file
    return bool(stages_files) and not (has_other_way or portable.job_endpoint or workers_are_here(options))


def _cancel(master: str, name: str) -> None:
    """Cancel a job through Flink's REST API, or raise `OSError`.

    Beam cannot: at Ctrl-C it first stops its job server, and for a job in a jar it asks at a URL that Flink lacks.
    """
    with urlopen(f"{master}/v1/jobs/overview", timeout=_TIMEOUT) as response:
        ids = [job["jid"] for job in json.load(response)["jobs"] if job["name"] == name]
    if not ids:
        raise OSError(f"Flink does not list the job {name} yet.")
    urlopen(Request(f"{master}/v1/jobs/{ids[0]}?mode=cancel", method="PATCH"), timeout=_TIMEOUT).close()
