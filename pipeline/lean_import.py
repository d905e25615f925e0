"""Imports Beam without its optional packages, which take a third of that time and serve no local job."""

import gc
import importlib
import sys

# Only what Beam's own imports can do without. tarloom reaches storage through fsspec.
_OPTIONAL = ("pandas", "boto3", "azure", "bson", "pymongo", "google.cloud.storage", "apache_beam.io.gcp.bigquery")


class _Hider:
    def find_spec(self, name: str, path: object, target: object = None) -> None:
        if name in _OPTIONAL:
            raise ModuleNotFoundError(name, name=name)


def import_beam_for_local_job() -> None:
    """Only for tarloom's own command: the process is left without Beam's cloud I/O."""
    sys.meta_path.insert(0, hider := _Hider())
    gc.disable()  # Imports make no garbage, and what they make stays to the end.
    try:
        importlib.import_module("apache_beam")
        importlib.import_module("pyarrow").array([])  # It looks for pandas once, at its first array.
    finally:
        gc.freeze()
        gc.enable()
        sys.meta_path.remove(hider)
