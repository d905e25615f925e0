"""`tarloom info`."""

import os
import sys
from collections.abc import Sequence

from tarloom.errors import ConfigError
from tarloom.pipeline.cli.commands.arguments import output_folder
from tarloom.pipeline.cli.values import as_text, json_line
from tarloom.pipeline.config import Config
from tarloom.pipeline.config.file import load_config
from tarloom.pipeline.info import columns_of, is_output
from tarloom.pipeline.info.names import split_names
from tarloom.pipeline.info.output import Output
from tarloom.pipeline.info.summary import PERCENTILES, Summary, summaries
from tarloom.wording import bullets, printable


def main(
    source: str | None,
    inputs: Sequence[str],
    names: str,
    changes: Sequence[str],
    workers: int | None,
    cache_dir: str | None,
    summary: bool = False,
    by: str | None = None,
) -> None:
    if by is not None and not summary:
        raise ConfigError("--by groups a summary. Add --summary.")
    keys = split_names(names)
    n_jobs = workers or os.cpu_count() or 1
    asked = [*keys, by] if keys and by is not None else keys
    columns = columns_of(_open_source(source, inputs, changes), asked, cache_dir, n_jobs, may_fork=True)
    if not summary:
        sys.stdout.writelines(json_line(dict(zip(keys, row, strict=True))) for row in zip(*columns, strict=True))
    else:
        found = list(summaries(dict(zip(keys, columns, strict=False)), by, columns[-1]))
        sys.stdout.writelines(map(_summary_text if sys.stdout.isatty() else json_line, found))
    sys.stdout.flush()


def _open_source(source: str | None, inputs: Sequence[str], changes: Sequence[str]) -> Config | Output:
    if source is None or inputs or not is_output(source):
        return load_config(source, inputs, None, changes)
    return Output(source, output_folder(source, changes, "an output folder").options)


def _summary_text(summary: Summary) -> str:
    title = summary["name"] + (f", where {summary['by']} is {as_text(summary['group'])}" if "by" in summary else "")
    rows = [("count", "missing", "distinct"), ("sum", "mean"), ("min", *(f"p{rank}" for rank in PERCENTILES), "max")]
    lines = ["  ".join(f"{key} {_number(summary[key])}" for key in row if key in summary) for row in rows]
    width = len(f"{summary['count']:,}")
    for entry in summary.get("top", ()):
        lines.append(f"{entry['count']:>{width},}  {entry['count'] / summary['count']:6.1%}  {as_text(entry['value'])}")
    return f"{printable(title)}{bullets(list(filter(None, lines)))}\n"


def _number(value: float) -> str:
    return f"{round(value):,}" if 1e5 <= abs(value) < 1e18 else f"{value:,.6g}"
