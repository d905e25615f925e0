"""Output formats. A new one is a module with a class that implements `base.Format`, and a line here."""

import importlib

from tarloom.errors import ConfigError, DataError
from tarloom.formats.base import Format
from tarloom.manifest import MANIFEST, Manifest
from tarloom.specs import OutputSpec

_CLASSES = {"webdataset": "WebDataset", "tfrecord": "TFRecord", "parquet": "Parquet"}


def format_for(spec: OutputSpec) -> Format:
    # Imported on use, since pyarrow's Parquet module is slow to load.
    format: Format = getattr(importlib.import_module(f"{__name__}.{spec.format}"), _CLASSES[spec.format])(spec)
    return format


def format_of(manifest: Manifest) -> Format:
    """The format that wrote a dataset."""
    try:
        spec = OutputSpec.of({"format": manifest.format, "compress": manifest.compress, "layout": manifest.layout})
    except ConfigError as error:
        raise DataError(f"{MANIFEST} is damaged, or needs a newer tarloom: {error}") from None
    return format_for(spec)
