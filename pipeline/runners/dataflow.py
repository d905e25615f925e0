"""Tells the user what Beam only logs of a Dataflow job."""

import logging
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from apache_beam.options.pipeline_options import GoogleCloudOptions, PipelineOptions

from tarloom.errors import TarloomWarning
from tarloom.pipeline.runners.failures import as_own_error
from tarloom.storage.urls import redact
from tarloom.wording import printable

_SERVICE_MESSAGE = re.compile(r": JOB_MESSAGE_(?:WARNING|ERROR): (.*)", re.DOTALL)


@contextmanager
def report_job(result: Any, options: PipelineOptions) -> Iterator[None]:
    """Print the job's id and console URL. Within the block, show the service's warnings even if logging is off."""
    cloud, job = options.view_as(GoogleCloudOptions), result.job_id()
    url = f"https://console.cloud.google.com/dataflow/jobs/{cloud.region}/{job}?project={cloud.project}"
    print(f"Dataflow job {job}: {url}", file=sys.stderr, flush=True)
    root = logging.getLogger()
    handlers, disabled = root.handlers, root.manager.disable
    if disabled >= logging.WARNING:  # As in the command without --debug.
        root.handlers = [_ServiceWarnings()]
        logging.disable(logging.INFO)
    try:
        yield
    finally:
        logging.disable(disabled)
        root.handlers = handlers


class _ServiceWarnings(logging.Handler):
    """Drops the rest of the log. Errors are warnings too, since the service retries what failed."""

    def emit(self, record: logging.LogRecord) -> None:
        if message := _SERVICE_MESSAGE.search(record.getMessage()):
            text = message[1]
            if "Traceback (most recent call last)" in text:
                text = "a task failed: " + str(as_own_error(RuntimeError(text))).splitlines()[0]
            warnings.warn(f"Dataflow: {printable(redact(text))}", TarloomWarning, stacklevel=1)
