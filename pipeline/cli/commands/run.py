"""`tarloom run`."""

import time
from collections.abc import Sequence
from typing import Any

import click

from tarloom.errors import ConfigError, DataError
from tarloom.pipeline.cli.summary import describe_contents, plan_summary, run_summary
from tarloom.pipeline.config import Config
from tarloom.pipeline.config.file import load_config
from tarloom.pipeline.config.function import allow_imports
from tarloom.pipeline.runners.beam_patches import import_beam_for_local_job
from tarloom.sources.tar import ENDS_LIKE_TAR
from tarloom.storage import urls
from tarloom.wording import plural, quote, quote_some, suggestion

_RUN_FLAGS = ("input", "output", "set", "workers", "dry-run", "max-chunks", "overwrite", "repair", "cache-dir", "debug")


def _split_arguments(arguments: Sequence[str], has_inputs: bool) -> tuple[str | None, list[str], list[str]]:
    """Return the config, the files of a glob that the shell expanded after -i, and Beam's flags."""
    words: list[str] = []
    files: list[str] = []
    flags: list[str] = []
    for previous, argument in zip(("", *arguments), arguments, strict=False):
        if argument.startswith("--") or (previous.startswith("--") and "=" not in previous):
            flags.append(argument)
        elif argument.startswith("-"):
            raise ConfigError(f"There is no option {quote(argument)}. See tarloom run --help.")
        else:
            (files if ENDS_LIKE_TAR.search(argument) else words).append(argument)
    if len(words) > 1 or (files and not has_inputs):
        unexpected = quote_some(map(urls.public, words[1:] or files))
        raise ConfigError(
            f"Unexpected argument: {unexpected}. Give inputs with -i and the output with -o, and quote a glob."
        )
    return (words[0] if words else None), files, flags


def main(
    arguments: Sequence[str], inputs: Sequence[str], output: str | None, changes: Sequence[str], **flags: Any
) -> None:
    source, files, beam_flags = _split_arguments(arguments, bool(inputs))
    run_and_print(load_config(source, [*inputs, *files], output, changes), beam_flags, **flags)


def run_and_print(config: Config, beam_flags: Sequence[str] = (), workers: int | None = None, **flags: Any) -> None:
    started = time.monotonic()
    if not config.map and not any("runner" in flag for flag in beam_flags):
        import_beam_for_local_job()
    from tarloom.pipeline.job import Flags, run_job
    from tarloom.pipeline.runners.runner import Runner

    allow_imports(config)
    with Runner(beam_flags, workers) as runner:
        if runner.unknown_flags:
            flag = runner.unknown_flags[0]
            raise ConfigError(f"Neither tarloom nor Beam has the option --{flag}.{suggestion(flag, _RUN_FLAGS)}")
        runner.start_workers(config)
        result = run_job(config, runner, Flags(progress=True, **flags))
    if result.dry_run:
        click.echo(plan_summary(result.dry_run, result.inputs))
        if result.dry_run.stop:
            raise DataError(result.dry_run.stop)
    elif result.manifest is None:
        click.echo("Wrote the template. No job was started.")
    else:
        contents = describe_contents(result.manifest)
        opening = f"Wrote {contents} in {time.monotonic() - started:.1f} s."
        if result.was_finished:
            opening = f"The job was finished already, with {contents}."
        elif result.repaired:
            shards = f"{plural(len(result.repaired), 'shard')} again ({quote_some(sorted(result.repaired))})"
            opening = f"Wrote {shards}. The dataset has {contents}."
        location = urls.public(config.output.path or "").rstrip("/")
        click.echo(run_summary(result.manifest, location, opening, result.inputs))
