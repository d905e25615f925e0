"""The table of output formats. It lies here, below the formats, since a config is checked against them."""

import functools
import pkgutil
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from tarloom.formats.base import Format

DEFAULT_FORMAT = "webdataset"
_CLASSES = (
    "tarloom.formats.webdataset:WebDataset",
    "tarloom.formats.tfrecord:TFRecord",
    "tarloom.formats.parquet:Parquet",
)


@functools.cache
def output_formats() -> dict[str, type["Format"]]:
    """Return each format's class by its name. They are imported on first use."""
    return {cls.name: cls for cls in map(pkgutil.resolve_name, _CLASSES)}
