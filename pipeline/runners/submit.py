"""Checks the options for one of Beam's other runners, hands it a graph, and waits for the end."""

import contextlib
import io
import warnings
from collections.abc import Callable, Sequence

import apache_beam as beam
import grpc
from apache_beam.options.pipeline_options import GoogleCloudOptions, PipelineOptions, StandardOptions
from apache_beam.pvalue import PBegin
from apache_beam.runners.runner import PipelineResult, PipelineState, create_runner

from tarloom.errors import ConfigError, TarloomError, TarloomWarning, require
from tarloom.pipeline.runners.beam_patches import require_dataflow_client
from tarloom.pipeline.runners.cluster import runner_name, ship_to_workers, workers_are_here
from tarloom.pipeline.runners.dataflow import report_job
from tarloom.pipeline.runners.flink import on_flink_cluster
from tarloom.wording import quote

_RUNNERS = "DataflowRunner, FlinkRunner, PrismRunner or PortableRunner, or none to run on this machine"


def check_syntax(options: PipelineOptions) -> None:
    """Raise `ConfigError` for a malformed option. Beam would print the usage of hundreds of options and exit."""
    with contextlib.redirect_stderr(io.StringIO()) as printed:
        try:
            options.get_all_options()
        except SystemExit:
            raise _refused(printed.getvalue().rpartition(": error: ")[2]) from None


def check_runner(options: PipelineOptions) -> None:
    """Check the runner before the inputs are listed. Beam's own checks come later, and ask the cloud first."""
    given, name = options.view_as(StandardOptions).runner, runner_name(options)
    if name == "dask":
        raise ConfigError("DaskRunner mixes up a step's outputs, so tarloom cannot run on it. Choose another --runner.")
    if name == "dataflow":
        if not options.view_as(GoogleCloudOptions).project:
            raise ConfigError("Dataflow needs --project. Also give --region and --temp_location=gs://BUCKET/FOLDER.")
        require("google.cloud.storage", "'apache-beam[gcp]'", "Dataflow")
        require_dataflow_client()
    if isinstance(given, str):
        try:
            create_runner(given)
        except (ImportError, AttributeError) as error:
            raise ConfigError(f"--runner: cannot load {quote(given)}: {error}") from None
        except ValueError:
            raise ConfigError(f"--runner: Beam has no runner {quote(given)}. Choose {_RUNNERS}.") from None


def writes_template(options: PipelineOptions) -> bool:
    return runner_name(options) == "dataflow" and bool(options.view_as(GoogleCloudOptions).template_location)


def submit(graph: Callable[[PBegin], object], options: PipelineOptions, modules: Sequence[str]) -> None:
    """Run the graph until the job is done or its template is written. Ship the job's `modules` to the workers."""
    with ship_to_workers(options, modules), on_flink_cluster(options) as cancel_on_flink:
        try:
            pipeline = beam.Pipeline(options=options)
        except ValueError as error:
            raise _refused(str(error).removeprefix("Pipeline has validations errors:")) from None
        graph(PBegin(pipeline))
        try:
            result = pipeline.run()
        except TarloomError:
            raise
        except (ValueError, NotImplementedError) as error:  # Such as a job server that is not where it was said to be.
            raise _refused(str(error)) from error
        if writes_template(options):
            return
        try:
            state = _wait_for_dataflow(result, options) if runner_name(options) == "dataflow" else _wait(result)
        except KeyboardInterrupt:
            _cancel(cancel_on_flink or result.cancel, options)
            raise
    if state != PipelineState.DONE:
        raise TarloomError(f"The runner ended the job in the state {state}. The same command goes on where it stopped.")


def _wait(result: PipelineResult) -> str:
    return str(result.wait_until_finish() or result.state)


def _wait_for_dataflow(result: PipelineResult, options: PipelineOptions) -> str:
    from apache_beam.runners.dataflow.dataflow_runner import DataflowRuntimeException

    with report_job(result, options):
        try:
            return _wait(result)
        except DataflowRuntimeException:
            if result.state == PipelineState.FAILED:
                raise
            return str(result.state)  # It was cancelled or drained, so there is no error to show.


def _refused(reason: str) -> ConfigError:
    return ConfigError(f"Beam refused its options: {reason.strip()}")


def _cancel(cancel: Callable[[], object], options: PipelineOptions) -> None:
    try:
        cancel()
    except (NotImplementedError, OSError, grpc.RpcError):  # At Ctrl-C, Beam first stops its own job server.
        if not workers_are_here(options):
            message = "The job could not be cancelled from here and may still run. Cancel it on the cluster."
            warnings.warn(message, TarloomWarning, stacklevel=1)
