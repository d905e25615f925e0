"""`tarloom info`."""

import json
import os
import sys
from collections.abc import Sequence
from typing import Any

from tarloom.errors import ConfigError
from tarloom.pipeline.config import Config
from tarloom.pipeline.config.file import load_config
from tarloom.pipeline.info import columns_of, is_output
from tarloom.pipeline.info.names import split_names
from tarloom.pipeline.info.output import Output

_encode = json.JSONEncoder(allow_nan=False).encode


def main(
    source: str | None,
    inputs: Sequence[str],
    names: str,
    changes: Sequence[str],
    workers: int | None,
    cache_dir: str | None,
) -> None:
    keys = split_names(names)
    n_jobs = workers or os.cpu_count() or 1
    columns = columns_of(_open_source(source, inputs, changes), keys, cache_dir, n_jobs, may_fork=True)
    sys.stdout.writelines(_line(dict(zip(keys, row, strict=True))) for row in zip(*columns, strict=True))
    sys.stdout.flush()


def _open_source(source: str | None, inputs: Sequence[str], changes: Sequence[str]) -> Config | Output:
    if source is None or inputs or not is_output(source):
        return load_config(source, inputs, None, changes)
    if not all(change.startswith("output.storage_options") for change in changes):
        raise ConfigError("For an output folder, --set takes only output.storage_options.")
    return Output(source, load_config(None, [source], None, changes).output.storage_options)


def _line(row: dict[str, Any]) -> str:
    try:
        return _encode(row) + "\n"
    except (ValueError, TypeError):  # JSON has no NaN, no infinity and no complex number.
        return _encode(json.loads(json.dumps(row, default=lambda _: None), parse_constant=lambda _: None)) + "\n"
