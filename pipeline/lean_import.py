"""Imports Beam without its optional packages, which take a third of that time and serve no local job."""

import importlib
import sys

# Only what Beam's own imports can do without. tarloom reaches storage through fsspec.
_OPTIONAL = ("pandas", "boto3", "azure", "bson", "pymongo", "google.cloud.storage", "apache_beam.io.gcp.bigquery")


def import_beam_for_local_job() -> None:
    """Only for tarloom's own command: the process is left without Beam's cloud I/O."""
    hidden = [name for name in _OPTIONAL if name not in sys.modules]
    sys.modules.update(dict.fromkeys(hidden))  # type: ignore[arg-type]
    try:
        importlib.import_module("apache_beam")
    finally:
        for name in hidden:
            del sys.modules[name]
