"""Stands in for Dataflow: loads the functions of a staged pipeline, then runs its graph in this process."""

import sys
from pathlib import Path

from apache_beam.internal import pickler
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.portability import common_urns, python_urns
from apache_beam.portability.api import beam_runner_api_pb2
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

staged = Path(sys.argv[1])
if (staged / "pickled_main_session").exists():
    pickler.load_session(str(staged / "pickled_main_session"))

pipeline = beam_runner_api_pb2.Pipeline.FromString((staged / "pipeline.pb").read_bytes())
for transform in pipeline.components.transforms.values():
    if transform.spec.urn == common_urns.primitives.PAR_DO.urn:
        function = beam_runner_api_pb2.ParDoPayload.FromString(transform.spec.payload).do_fn
        if function.urn == python_urns.PICKLED_DOFN_INFO:
            pickler.loads(function.payload)
assert Path(sys.modules["tarloom"].__file__).is_relative_to(sys.prefix)

for environment in pipeline.components.environments.values():
    environment.urn, environment.payload = python_urns.EMBEDDED_PYTHON, b""
    del environment.dependencies[:]
FnApiRunner().run_via_runner_api(pipeline, PipelineOptions([])).wait_until_finish()
