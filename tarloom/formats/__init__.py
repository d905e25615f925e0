"""Output formats. A new one is a module with a class that implements `base.Format`, and a line here."""

import importlib

from tarloom.formats.base import Format
from tarloom.specs import OutputSpec

_CLASSES = {"webdataset": "WebDataset", "tfrecord": "TFRecord", "parquet": "Parquet"}


def format_for(spec: OutputSpec) -> Format:
    # Imported on use, since pyarrow's Parquet module is slow to load.
    format: Format = getattr(importlib.import_module(f"{__name__}.{spec.format}"), _CLASSES[spec.format])(spec)
    return format
