"""Imports Beam without its optional packages, which take a third of that time and serve no local job."""

import gc
import importlib
import sys

# Only what Beam's own imports can do without. tarloom reaches storage through fsspec.
_OPTIONAL = ("pandas", "boto3", "azure", "bson", "pymongo", "google.cloud.storage", "apache_beam.io.gcp.bigquery")


def import_beam_for_local_job() -> None:
    """Only for tarloom's own command: the process is left without Beam's cloud I/O."""
    hidden = [name for name in _OPTIONAL if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    gc.disable()  # Imports make no garbage, and what they make stays to the end.
    try:
        importlib.import_module("apache_beam")
    finally:
        gc.freeze()
        gc.enable()
        for name in hidden:
            del sys.modules[name]
