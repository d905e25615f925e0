"""Output formats. To add one, subclass `base.Format` in a new file, and list the class in `specs/formats.py`."""

import re

from tarloom.formats.base import Format
from tarloom.specs import OutputSpec
from tarloom.specs.formats import output_formats


def format_for(spec: OutputSpec) -> Format:
    return output_formats()[spec.format](spec)


def shard_name_regex() -> re.Pattern[str]:
    """Return a regex that finds the ending of a shard's name, in any format."""
    endings: list[str] = []
    for format in output_formats().values():
        endings += [re.escape(format.extension), *format.other_endings]
    return re.compile(rf"\.({'|'.join(endings)})$", re.IGNORECASE)
